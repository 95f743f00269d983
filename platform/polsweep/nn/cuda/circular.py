"""Circular convolutions and the low-pass. cuDNN convolves, after one launch pads the image and builds the weight."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda import weights
from polsweep.nn.cuda.activation import shift_and_activate
from polsweep.nn.cuda.launching import BLOCK, Pointer, kernel, launch, piece, pieces, unravel
from polsweep.nn.cuda.weights import assemble_tile, gather_tile
from polsweep.nn.norm import BatchNorm2d


@triton.jit
def _wrap(image: Pointer, padded: Pointer, count: tl.tensor, sizes: tl.tuple) -> None:
    height, width, channels, reach = sizes
    index = piece(tl.program_id(0), BLOCK)
    number, y, x, c = unravel(index, height + 2 * reach, width + 2 * reach, channels)
    # Whole periods keep the dividends positive, even if the reach exceeds a side.
    y, x = (y + reach * (height - 1)) % height, (x + reach * (width - 1)) % width
    value = tl.load(image + ((number * height + y) * width + x) * channels + c, index < count, 0.0)
    tl.store(padded + index, value, index < count)


@triton.jit
def _unwrap(image: Pointer, padded: Pointer, count: tl.tensor, sizes: tl.tuple) -> None:
    """Give each pixel of `image` the sum of its copies in `padded`."""
    height, width, channels, reach = sizes
    index, full_height, full_width = piece(tl.program_id(0), BLOCK), height + 2 * reach, width + 2 * reach
    number, y, x, c = unravel(index, height, width, channels)
    y, x, total = (y + reach) % height, (x + reach) % width, tl.zeros((BLOCK,), tl.float32)
    for down in range(0, full_height, height):
        for across in range(0, full_width, width):
            inside = (index < count) & (y + down < full_height) & (x + across < full_width)
            pixel = (number * full_height + y + down) * full_width + x + across
            total += tl.load(padded + pixel * channels + c, inside, 0.0)
    tl.store(image + index, total, index < count)


@kernel
def _prepare(
    image: Pointer,
    padded: Pointer,
    stored: Pointer,
    real: Pointer,
    count: tl.int32,
    height: tl.int32,
    width: tl.int32,
    parts: tl.int32,
    side: tl.int32,
    inputs: tl.int32,
    outputs: tl.int32,
    BACKWARD: tl.constexpr,
) -> None:
    """The first programs write `count` elements of an image, and the others convert the weight."""
    sizes, tile = (height, width, inputs * parts, side // 2), tl.program_id(0) - tl.cdiv(count, BLOCK)
    shape = (parts, side, side, inputs, side * 0 + 1, outputs, side, side)
    if BACKWARD:
        if tile < 0:
            _unwrap(image, padded, count, sizes)
        else:
            gather_tile(stored, real, tile, shape)
    elif tile < 0:
        _wrap(image, padded, count, sizes)
    else:
        assemble_tile(stored, real, tile, shape)


def _launch_prepare(image: Tensor, padded: Tensor, stored: Tensor, real: Tensor, count: int, backward: bool) -> None:
    parts, side, _, inputs, outputs = stored.shape
    programs = pieces(count, BLOCK) + weights.tile_count(weights.weight_shape(stored, (side, side)), backward)
    sizes = count, *image.shape[1:3], parts, side, inputs, outputs
    launch(_prepare, (programs,), image, padded, stored, real, *sizes, backward)


class _Prepare(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        (images, height, width, channels), (parts, side, *_, outputs) = ctx.shapes = x.shape, weight.shape
        padded = x.new_empty(images, height + side - 1, width + side - 1, channels)
        real = x.new_empty(outputs * parts, side, side, channels)
        _launch_prepare(x, padded, weight, real, padded.numel(), backward=False)
        # Otherwise cuDNN would compute a gradient for the network's input.
        ctx.mark_non_differentiable(*([] if ctx.needs_input_grad[0] else [padded]))
        ctx.set_materialize_grads(False)
        return padded, real

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_padded: Tensor | None, to_real: Tensor) -> tuple[Tensor | None, Tensor]:
        to_real = to_real.contiguous()
        to_x, to_weight = (to_real.new_empty(shape) for shape in ctx.shapes)
        if to_padded is None:
            _launch_prepare(to_x, to_x, to_weight, to_real, 0, backward=True)
            return None, to_weight
        _launch_prepare(to_x, to_padded.contiguous(), to_weight, to_real, to_x.numel(), backward=True)
        return to_x, to_weight


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> Tensor:
    """Compute `polsweep.nn.circular.convolve`."""
    if weight.shape[1] == 1:
        real = weights.assemble([weight])
    else:
        x, real = _Prepare.apply(x.contiguous(), weight.contiguous())
    return F.conv2d(x.permute(0, 3, 1, 2), real.permute(0, 3, 1, 2), bias).permute(0, 2, 3, 1)


def convolve_and_activate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    exact_shifts: bool,
    norm: BatchNorm2d | None,
    offset: Tensor | None,
    residual: Tensor | None,
) -> Tensor:
    """Compute `polsweep.nn.activation.convolve_and_activate`. The bias and its gradient cost no launch of their own."""
    y = convolve(x, weight, None, exact_shifts).float()
    rows = y.reshape(-1, weight.shape[-1], len(weight))
    added = None if residual is None else residual.reshape(rows.shape)
    return shift_and_activate(rows, bias, norm, offset, added).view(y.shape)


@kernel
def _low_pass(
    x: Pointer, y: Pointer, count: tl.int32, height: tl.int32, width: tl.int32, channels: tl.int32, scale: tl.float32
) -> None:
    index = piece(tl.program_id(0), BLOCK)
    number, row, column, c = unravel(index, height, width, channels)
    inside, total = index < count, tl.zeros((BLOCK,), tl.float32)
    left, right = (column + width - 1) % width, (column + 1) % width
    for step in tl.static_range(3):
        line = x + (number * height + (row + height + (step - 1)) % height) * width * channels + c
        sides = tl.load(line + left * channels, inside, 0.0) + tl.load(line + right * channels, inside, 0.0)
        total += (sides + 2 * tl.load(line + column * channels, inside, 0.0)) * (1 + step % 2)
    tl.store(y + index, total * scale, inside)


class _LowPass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: float) -> Tensor:
        y, ctx.gain = torch.empty_like(x), gain
        launch(_low_pass, (pieces(x.numel(), BLOCK),), x, y, x.numel(), *x.shape[1:], gain / 16)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return low_pass(gradient, ctx.gain), None


def low_pass(x: Tensor, gain: float = 1.0) -> Tensor:
    """Compute `polsweep.nn.circular.low_pass`. The filter is symmetric, and so is its own gradient."""
    return _LowPass.apply(x.contiguous(), gain)
