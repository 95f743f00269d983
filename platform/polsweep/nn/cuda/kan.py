"""KAN layers. A convolution's features are written out for cuDNN; those of the 1×1 mixing layer never reach memory."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.backends import uses_tf32
from polsweep.nn.cuda import weights
from polsweep.nn.cuda.activation import normalise
from polsweep.nn.cuda.launching import Pointer, kernel, launch, only_if, piece, pieces
from polsweep.nn.cuda.splines import expand, knots, silu_slope, spline, spline_slope
from polsweep.nn.norm import Affine, BatchNorm2d
from polsweep.nn.spline import Grid

_ROWS, _COLUMNS, _OUTPUTS = tl.constexpr(64), tl.constexpr(32), tl.constexpr(32)
# The weights' gradient is a sum over rows, which is split among at most this many programs.
_MOST_GROUPS = 32


def convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """Compute `polsweep.nn.kan.operations.unchecked_convolve` as one convolution, with zeros for missing taps."""
    weight = weights.assemble(branches)
    expanded = expand(x, grid, weight.shape[1] // 2, weight.shape[2] // 2)
    # Under autocast the result is bfloat16, which the kernels after this one would refuse.
    return F.conv2d(expanded.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float()


# The mixing layer reads two (rows, columns) inputs. Along axis 1 of a grid, programs alternate between the two.
# Its weight is (outputs, 2, columns, terms).


@triton.jit
def _own_columns() -> tl.tuple:
    """Return which input the program reads, and its columns there."""
    return tl.program_id(1) % 2, piece(tl.program_id(1) // 2, _COLUMNS)


@triton.jit
def _tile(at: Pointer, rows: tl.tensor, columns: tl.tensor, row_count: tl.tensor, column_count: tl.tensor) -> tl.tuple:
    inside = (rows[:, None] < row_count) & (columns[None, :] < column_count)
    return at + rows[:, None] * column_count + columns[None, :], inside


@triton.jit
def _load_input(first: Pointer, second: Pointer, rows: tl.tensor, sizes: tl.tuple) -> tl.tensor:
    which, columns = _own_columns()
    in_first, inside = _tile(first, rows, columns, sizes[0], sizes[1])
    in_second, inside = _tile(second, rows, columns, sizes[0], sizes[1])
    return tl.load(in_first, only_if(inside, which == 0), 0.0) + tl.load(in_second, only_if(inside, which == 1), 0.0)


@triton.jit
def _weights_of_silu(weight: Pointer, output: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """Return the places and the mask of term 0's (columns, outputs) weights. Each further term lies one further on."""
    _row_count, column_count, outputs, terms = sizes
    which, columns = _own_columns()
    places = weight + ((output[None, :] * 2 + which) * column_count + columns[:, None]) * terms
    return places, (columns[:, None] < column_count) & (output[None, :] < outputs)


@kernel
def _mix(
    first: Pointer,
    second: Pointer,
    weight: Pointer,
    partial: Pointer,
    row_count: tl.int32,
    column_count: tl.int32,
    outputs: tl.int32,
    terms: tl.int32,
    origin: tl.float32,
    per_unit: tl.float32,
    PRECISION: tl.constexpr,
) -> None:
    """`partial` is (programs along axis 1, rows, outputs), and gets what each program's columns add to the result."""
    sizes = (row_count, column_count, outputs, terms)
    rows, output = piece(tl.program_id(0), _ROWS), piece(tl.program_id(2), _OUTPUTS)
    x = _load_input(first, second, rows, sizes)
    places, inside = _weights_of_silu(weight, output, sizes)
    y = tl.dot(x * tl.sigmoid(x), tl.load(places, inside, 0.0), input_precision=PRECISION)
    position = x * per_unit + origin
    for term in range(1, terms):
        y = tl.dot(spline(position - term), tl.load(places + term, inside, 0.0), y, input_precision=PRECISION)
    targets, is_output = _tile(partial + tl.program_id(1) * row_count * outputs, rows, output, row_count, outputs)
    tl.store(targets, y, is_output)


@kernel
def _mix_input_gradient(
    first: Pointer,
    second: Pointer,
    weight: Pointer,
    y_gradient: Pointer,
    to_first: Pointer,
    to_second: Pointer,
    row_count: tl.int32,
    column_count: tl.int32,
    outputs: tl.int32,
    terms: tl.int32,
    origin: tl.float32,
    per_unit: tl.float32,
    PRECISION: tl.constexpr,
) -> None:
    sizes, rows = (row_count, column_count, outputs, terms), piece(tl.program_id(0), _ROWS)
    x = _load_input(first, second, rows, sizes)
    position, total = x * per_unit + origin, tl.zeros((_ROWS, _COLUMNS), tl.float32)
    for start in range(0, outputs, _OUTPUTS):
        output = start + tl.arange(0, _OUTPUTS)
        sources, is_output = _tile(y_gradient, rows, output, row_count, outputs)
        gradient = tl.load(sources, is_output, 0.0)
        places, inside = _weights_of_silu(weight, output, sizes)
        total += silu_slope(x) * tl.dot(gradient, tl.trans(tl.load(places, inside, 0.0)), input_precision=PRECISION)
        for term in range(1, terms):
            to_term = tl.dot(gradient, tl.trans(tl.load(places + term, inside, 0.0)), input_precision=PRECISION)
            total += spline_slope(position - term) * per_unit * to_term
    which, columns = _own_columns()
    in_first, is_input = _tile(to_first, rows, columns, row_count, column_count)
    in_second, is_input = _tile(to_second, rows, columns, row_count, column_count)
    tl.store(in_first, total, only_if(is_input, which == 0))
    tl.store(in_second, total, only_if(is_input, which == 1))


@kernel
def _mix_weight_gradient(
    first: Pointer,
    second: Pointer,
    y_gradient: Pointer,
    partial: Pointer,
    row_count: tl.int32,
    column_count: tl.int32,
    outputs: tl.int32,
    terms: tl.int32,
    origin: tl.float32,
    per_unit: tl.float32,
    PRECISION: tl.constexpr,
) -> None:
    """`partial` has a weight's shape for each program along axis 0. Axis 2 runs over terms, and then over outputs."""
    sizes = (row_count, column_count, outputs, terms)
    term, output = tl.program_id(2) % terms, piece(tl.program_id(2) // terms, _OUTPUTS)
    total = tl.zeros((_COLUMNS, _OUTPUTS), tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(row_count, _ROWS), tl.num_programs(0)):
        rows = piece(tile, _ROWS)
        x = _load_input(first, second, rows, sizes)
        feature = tl.where(term == 0, x * tl.sigmoid(x), spline(x * per_unit + origin - term))
        sources, is_output = _tile(y_gradient, rows, output, row_count, outputs)
        total = tl.dot(tl.trans(feature), tl.load(sources, is_output, 0.0), total, input_precision=PRECISION)
    places, inside = _weights_of_silu(partial + tl.program_id(0) * outputs * 2 * column_count * terms, output, sizes)
    tl.store(places + term, total, inside)


def largest_mixing_tensor(x: Tensor, functions: Tensor) -> int:
    """Return the most elements that `mix` indexes in one tensor."""
    partial = 2 * pieces(x.shape[1:].numel(), _COLUMNS) * len(x) * len(functions) * functions.shape[-1]
    return max(partial, 2 * _MOST_GROUPS * functions.numel())


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, weight: Tensor, grid: Grid) -> Tensor:
        (rows, columns), outputs = first.shape, len(weight)
        # The products are as precise as the convolutions beside them.
        ctx.settings = rows, columns, outputs, *knots(grid), "tf32" if uses_tf32() else "ieee"
        ctx.grid = pieces(rows, _ROWS), 2 * pieces(columns, _COLUMNS), pieces(outputs, _OUTPUTS)
        partial = first.new_empty(ctx.grid[1], rows, outputs)
        launch(_mix, ctx.grid, first, second, weight, partial, *ctx.settings)
        ctx.save_for_backward(first, second, weight)
        return partial.sum(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (first, second, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        (down, across, deep), terms = ctx.grid, ctx.settings[3]
        to_inputs = torch.empty_like(first), torch.empty_like(second)
        partial = first.new_empty(min(down, _MOST_GROUPS), *weight.shape)
        launch(_mix_input_gradient, (down, across), first, second, weight, gradient, *to_inputs, *ctx.settings)
        grid = len(partial), across, deep * terms
        launch(_mix_weight_gradient, grid, first, second, gradient, partial, *ctx.settings)
        return *to_inputs, partial.sum(0), None


def _mix_both(x: Tensor, mapped: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    return _Mix.apply(x.flatten(1).contiguous(), mapped.flatten(1).contiguous(), weights.assemble([functions]), grid)


def mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `polsweep.nn.kan.operations.unchecked_mix`."""
    return _mix_both(x, Affine.apply(x, matrix), functions, grid)


def normalise_and_mix(x: Tensor, norm: BatchNorm2d, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `polsweep.nn.kan.operations.unchecked_normalise_and_mix`."""
    return _mix_both(x, normalise(x, norm), functions, grid)
