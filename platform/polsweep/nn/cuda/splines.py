"""The terms of a KAN edge, and the weights of those terms. Term 0 is the SiLU, and term t > 0 is spline t − 1."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda.launching import BLOCK, Pointer, kernel, launch, piece, pieces, unravel
from polsweep.nn.spline import Grid

_SMALL_BLOCK = tl.constexpr(256)


def knots(grid: Grid) -> tuple[int, float, float]:
    """Return the number of terms, and the `origin` and the `per_unit` that kernels take."""
    return 1 + grid.coefficients, -grid.first_knot / grid.spacing - 1, 1 / grid.spacing


@triton.jit
def spline(position: tl.tensor) -> tl.tensor:
    """Return the cubic B-spline with unit spacing and its peak at 0. Term t lies at x·per_unit + origin − t."""
    outer, inner = tl.maximum(2 - tl.abs(position), 0.0), tl.maximum(1 - tl.abs(position), 0.0)
    return outer * outer * outer * (1 / 6) - inner * inner * inner * (2 / 3)


@triton.jit
def spline_slope(position: tl.tensor) -> tl.tensor:
    outer, inner = tl.maximum(2 - tl.abs(position), 0.0), tl.maximum(1 - tl.abs(position), 0.0)
    falling = 0.5 * outer * outer - 2 * inner * inner
    return tl.where(position < 0, falling, -falling)


@triton.jit
def silu_slope(x: tl.tensor) -> tl.tensor:
    gate = tl.sigmoid(x)
    return gate + x * gate * (1 - gate)


@kernel
def _expand(
    x: Pointer,
    y: Pointer,
    count: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.int32,
    down: tl.int32,
    across: tl.int32,
    terms: tl.int32,
    origin: tl.float32,
    per_unit: tl.float32,
) -> None:
    index = piece(tl.program_id(0), BLOCK)
    number, row, column, c = unravel(index // terms, height + 2 * down, width + 2 * across, channels)
    row, column, term = row - down, column - across, index % terms
    inside = (index < count) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
    value = tl.load(x + ((number * height + row) * width + column) * channels + c, inside, 0.0)
    feature = tl.where(term == 0, value * tl.sigmoid(value), spline(value * per_unit + origin - term))
    tl.store(y + index, feature, index < count)


@kernel
def _expand_gradient(
    x: Pointer,
    y_gradient: Pointer,
    x_gradient: Pointer,
    count: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.int32,
    down: tl.int32,
    across: tl.int32,
    terms: tl.int32,
    origin: tl.float32,
    per_unit: tl.float32,
) -> None:
    index = piece(tl.program_id(0), _SMALL_BLOCK)
    number, row, column, c = unravel(index, height, width, channels)
    pixel = (number * (height + 2 * down) + row + down) * (width + 2 * across) + column + across
    inside, own = index < count, y_gradient + (pixel * channels + c) * terms
    value = tl.load(x + index, inside, 0.0)
    total = silu_slope(value) * tl.load(own, inside, 0.0)
    for term in range(1, terms):
        total += spline_slope(value * per_unit + origin - term) * per_unit * tl.load(own + term, inside, 0.0)
    tl.store(x_gradient + index, total, inside)


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, grid: Grid, down: int, across: int) -> Tensor:
        images, height, width, channels = x.shape
        ctx.settings = height, width, channels, down, across, *knots(grid)
        y = x.new_empty(images, height + 2 * down, width + 2 * across, channels * (1 + grid.coefficients))
        launch(_expand, (pieces(y.numel(), BLOCK),), x, y, y.numel(), *ctx.settings)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        to_x, grid = torch.empty_like(x), (pieces(x.numel(), _SMALL_BLOCK),)
        launch(_expand_gradient, grid, x, gradient.contiguous(), to_x, x.numel(), *ctx.settings)
        return to_x, None, None, None


def expand(x: Tensor, grid: Grid, down: int, across: int) -> Tensor:
    """Pad (N, H, W, C) with so many rows and columns of zeros, and replace each channel by its terms."""
    return _Expand.apply(x.contiguous(), grid, down, across)


@kernel
def _functions(
    silu_weight: Pointer,
    spline_scale: Pointer,
    coefficients: Pointer,
    functions: Pointer,
    count: tl.int32,
    terms: tl.int32,
    outputs: tl.int32,
) -> None:
    index = piece(tl.program_id(0), BLOCK)
    inside, edge, term, output = index < count, index // outputs // terms, index // outputs % terms, index % outputs
    silu = tl.load(silu_weight + edge * outputs + output, inside & (term == 0), 0.0)
    scale = tl.load(spline_scale + edge * outputs + output, inside & (term > 0), 0.0)
    coefficient = tl.load(coefficients + index - (edge + 1) * outputs, inside & (term > 0), 0.0)
    tl.store(functions + index, silu + scale * coefficient, inside)


@kernel
def _functions_gradient(
    gradient: Pointer,
    spline_scale: Pointer,
    coefficients: Pointer,
    to_silu: Pointer,
    to_scale: Pointer,
    to_coefficients: Pointer,
    count: tl.int32,
    terms: tl.int32,
    outputs: tl.int32,
) -> None:
    index = piece(tl.program_id(0), _SMALL_BLOCK)
    inside, edge, output = index < count, index // outputs, index % outputs
    own, scale = gradient + edge * terms * outputs + output, tl.load(spline_scale + index, inside, 0.0)
    tl.store(to_silu + index, tl.load(own, inside, 0.0), inside)
    total = tl.zeros((_SMALL_BLOCK,), tl.float32)
    for term in range(1, terms):
        place = (edge * (terms - 1) + term - 1) * outputs + output
        to_product = tl.load(own + term * outputs, inside, 0.0)
        total += to_product * tl.load(coefficients + place, inside, 0.0)
        tl.store(to_coefficients + place, to_product * scale, inside)
    tl.store(to_scale + index, total, inside)


class _Functions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, silu_weight: Tensor, spline_scale: Tensor, coefficients: Tensor) -> Tensor:
        *edges, splines, outputs = coefficients.shape
        functions = coefficients.new_empty(*edges, 1 + splines, outputs)
        tensors, count = (silu_weight, spline_scale, coefficients, functions), functions.numel()
        launch(_functions, (pieces(count, BLOCK),), *tensors, count, 1 + splines, outputs)
        ctx.save_for_backward(spline_scale, coefficients)
        return functions

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        scale, coefficients = ctx.saved_tensors
        gradients, count = tuple(map(torch.empty_like, (scale, scale, coefficients))), scale.numel()
        tensors = gradient.contiguous(), scale, coefficients, *gradients
        launch(_functions_gradient, (pieces(count, _SMALL_BLOCK),), *tensors, count, *gradient.shape[-2:])
        return gradients


def edge_functions(x: Tensor, spline_scale: Tensor, coefficients: Tensor) -> Tensor:
    """Compute `polsweep.nn.kan.operations.edge_functions`."""
    return _Functions.apply(x.contiguous(), spline_scale.contiguous(), coefficients.contiguous())
