"""Assembling the real weights that cuDNN reads from those that layers store, and the way back for gradients.

A layer stores (P, height, width, inputs, terms, outputs); an ordinary convolution has one term. cuDNN reads
(outputs·P, HEIGHT, WIDTH, inputs·P·terms) without a copy. The layer's taps lie in the middle of those, among zeros.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda.launching import Pointer, kernel, launch, only_if, piece, pieces

_TILE = tl.constexpr(32)


@triton.jit
def assemble_tile(stored: Pointer, real: Pointer, number: tl.tensor, shape: tl.tuple) -> None:
    """Fill one tile of one tap of `real`. `shape` is what `weight_shape` returns."""
    parts, height, width, inputs, terms, outputs, full_height, full_width = shape
    row_count, column_count, taps = outputs * parts, inputs * parts * terms, full_height * full_width
    tap, tile, across = number % taps, number // taps, tl.cdiv(column_count, _TILE)
    row, column = piece(tile // across, _TILE)[:, None], piece(tile % across, _TILE)[None, :]
    y, x = tap // full_width - (full_height - height) // 2, tap % full_width - (full_width - width) // 2
    inside = (row < row_count) & (column < column_count)
    is_tap = only_if(inside, (y >= 0) & (y < height) & (x >= 0) & (x < width))
    out_part, in_part = row % parts, column // terms % parts
    edge = (((out_part ^ in_part) * height + y) * width + x) * inputs + column // (terms * parts)
    value = tl.load(stored + (edge * terms + column % terms) * outputs + row // parts, is_tap, 0.0)
    tl.store(real + (row * taps + tap) * column_count + column, tl.where(in_part > out_part, -value, value), inside)


@triton.jit
def gather_tile(stored: Pointer, real: Pointer, number: tl.tensor, shape: tl.tuple) -> None:
    """Fill one tile of one tap of the gradient `stored`, from the gradient `real`."""
    parts, height, width, inputs, terms, outputs, full_height, full_width = shape
    taps, across = height * width, tl.cdiv(outputs, _TILE)
    tap, tile = number % taps, number // taps
    row, output = piece(tile // across, _TILE)[:, None], piece(tile % across, _TILE)[None, :]
    y, x = tap // width + (full_height - height) // 2, tap % width + (full_width - width) // 2
    inside, column_count = (row < inputs * terms) & (output < outputs), inputs * parts * terms
    paired = only_if(inside, parts == 2)
    to_real = real + ((output * parts * full_height + y) * full_width + x) * column_count
    to_real += row // terms * parts * terms + row % terms
    to_imag = to_real + full_height * full_width * column_count
    own = stored + (tap * inputs * terms + row) * outputs + output
    tl.store(own, tl.load(to_real, inside, 0.0) + tl.load(to_imag + terms, paired, 0.0), inside)
    across_parts = tl.load(to_imag, paired, 0.0) - tl.load(to_real + terms, paired, 0.0)
    tl.store(own + taps * inputs * terms * outputs, across_parts, paired)


@kernel
def _convert(
    stored: Pointer,
    real: Pointer,
    start: tl.int32,
    backward: tl.int32,
    parts: tl.int32,
    height: tl.int32,
    width: tl.int32,
    inputs: tl.int32,
    terms: tl.int32,
    outputs: tl.int32,
    full_height: tl.int32,
    full_width: tl.int32,
) -> None:
    shape = (parts, height, width, inputs, terms, outputs, full_height, full_width)
    if backward != 0:
        gather_tile(stored, real + start, tl.program_id(0), shape)
    else:
        assemble_tile(stored, real + start, tl.program_id(0), shape)


def weight_shape(stored: Tensor, full_size: Sequence[int]) -> tuple[int, ...]:
    """Return the six sizes of a stored weight, with its terms even if it has no such axis, and then `full_size`."""
    return *stored.shape[:4], stored.shape[4:-1].numel(), stored.shape[-1], *full_size


def tile_count(shape: tuple[int, ...], backward: bool) -> int:
    """Return the number of programs that convert a weight of this `weight_shape`."""
    parts, height, width, inputs, terms, outputs, full_height, full_width = shape
    if backward:
        return height * width * pieces(inputs * terms, _TILE) * pieces(outputs, _TILE)
    return full_height * full_width * pieces(outputs * parts, _TILE) * pieces(inputs * parts * terms, _TILE)


def _convert_each(layers: Sequence[Tensor], real: Tensor, backward: bool) -> None:
    for number, layer in enumerate(layers):
        shape, start = weight_shape(layer, real.shape[1:3]), number * real.numel() // len(layers)
        launch(_convert, (tile_count(shape, backward),), layer, real, start, int(backward), *shape)


class _Assemble(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *layers: Tensor) -> Tensor:
        full_size = [max(layer.shape[axis] for layer in layers) for axis in (1, 2)]
        ctx.stored_shapes = [layer.shape for layer in layers]
        parts, _, _, inputs, terms, outputs, *_ = weight_shape(layers[0], full_size)
        real = layers[0].new_empty(len(layers) * outputs * parts, *full_size, inputs * parts * terms)
        _convert_each(layers, real, backward=False)
        return real

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        layers = tuple(gradient.new_empty(shape) for shape in ctx.stored_shapes)
        _convert_each(layers, gradient.contiguous(), backward=True)
        return layers


def assemble(layers: Sequence[Tensor]) -> Tensor:
    """Return one real weight, with channels last, for layers that differ only in the odd sides of their kernels."""
    return _Assemble.apply(*(layer.contiguous() for layer in layers))


def conv_weight(x: Tensor) -> Tensor:
    """Compute `polsweep.nn.parts.conv_weight`."""
    return assemble([x]).permute(0, 3, 1, 2)
