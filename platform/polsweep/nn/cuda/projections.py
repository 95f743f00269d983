"""The modulus and PolyDec's polynomial of (..., 2) parts. The polynomial can also give just each image's mean."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda.launching import BLOCK, Pointer, kernel, launch, piece, pieces

_LEAST_POWER = tl.constexpr(torch.finfo(torch.float32).tiny)


@triton.jit
def _pairs(index: tl.tensor) -> tl.tensor:
    return 2 * index[:, None] + tl.arange(0, 2)[None, :]


@kernel
def _modulus(x: Pointer, y: Pointer, x_gradient: Pointer, count: tl.int32, backward: tl.int32) -> None:
    """Write `y` or, if `backward`, read its gradient there."""
    index = piece(tl.program_id(0), BLOCK)
    inside = index < count
    a, b = tl.split(tl.load(x + _pairs(index), inside[:, None], 0.0))
    power = a * a + b * b
    modulus = tl.sqrt_rn(tl.where(power < _LEAST_POWER, _LEAST_POWER, power))
    if backward != 0:
        factor = tl.where(power < _LEAST_POWER, 0.0, tl.load(y + index, inside, 0.0) / modulus)
        tl.store(x_gradient + _pairs(index), tl.join(a * factor, b * factor), inside[:, None])
    else:
        tl.store(y + index, modulus, inside)


class _Modulus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = x.new_empty(*x.shape[:-1], 1)
        launch(_modulus, (pieces(y.numel(), BLOCK),), x, y, y, y.numel(), 0)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,), count = ctx.saved_tensors, gradient.numel()
        to_x = torch.empty_like(x)
        launch(_modulus, (pieces(count, BLOCK),), x, gradient.contiguous(), to_x, count, 1)
        return to_x


def modulus(x: Tensor) -> Tensor:
    """Compute `polsweep.nn.projections.modulus`."""
    return _Modulus.apply(x.contiguous())


@triton.jit
def _own_elements(size: tl.tensor) -> tl.tuple:
    """Return the program's image, and the flat indices and the mask of its elements. An image has `size` of them."""
    number = tl.program_id(0) // tl.cdiv(size, BLOCK)
    index = piece(tl.program_id(0) % tl.cdiv(size, BLOCK), BLOCK)
    return number, number * size + index, index < size


@kernel
def _polynomial(x: Pointer, weight: Pointer, y: Pointer, size: tl.int32, order: tl.int32, POOLS: tl.constexpr) -> None:
    """Write each value to `y` or, if it `POOLS`, the program's float64 share of its image's mean."""
    _number, index, inside = _own_elements(size)
    a, b = tl.split(tl.load(x + _pairs(index), inside[:, None], 0.0))
    # Horner's rule in both parts, from the last weight to the first.
    value, last = tl.zeros((BLOCK,), tl.float32), weight + (order + 1) * (order + 2) // 2 - 1
    for degree in range(order + 1):
        row = tl.zeros((BLOCK,), tl.float32)
        for step in range(degree + 1):
            row = row * b + tl.load(last - (degree * (degree + 1) // 2 + step))
        value = value * a + row
    if POOLS:
        tl.store(y + tl.program_id(0), tl.sum(tl.where(inside, value, 0.0).to(tl.float64), 0) / size.to(tl.float64))
    else:
        tl.store(y + index, value, inside)


@kernel
def _polynomial_gradients(
    x: Pointer,
    weight: Pointer,
    y_gradient: Pointer,
    x_gradient: Pointer,
    partial: Pointer,
    size: tl.int32,
    order: tl.int32,
    POOLS: tl.constexpr,
) -> None:
    """`partial` is (weights, programs), and gets each program's share of the weights' gradients."""
    number, index, inside = _own_elements(size)
    a, b = tl.split(tl.load(x + _pairs(index), inside[:, None], 0.0))
    if POOLS:
        gradient = tl.where(inside, (tl.load(y_gradient + number) / size.to(tl.float64)).to(tl.float32), 0.0)
    else:
        gradient = tl.load(y_gradient + index, inside, 0.0)
    zero = tl.zeros((BLOCK,), tl.float32)
    # The powers of a and their slopes carry the gradient as a factor.
    to_a, to_b, a_power, a_slope = zero, zero, gradient, zero
    for i in range(order + 1):
        row, row_slope, b_power, b_slope = zero, zero, zero + 1, zero
        for j in range(order + 1 - i):
            term = (order + 1) * i - i * (i - 1) // 2 + j
            tl.store(partial + term * tl.num_programs(0) + tl.program_id(0), tl.sum(a_power * b_power, 0))
            coefficient = tl.load(weight + term)
            row, row_slope = row + coefficient * b_power, row_slope + coefficient * b_slope
            b_power, b_slope = b_power * b, b_slope * b + b_power
        to_a, to_b = to_a + a_slope * row, to_b + a_power * row_slope
        a_power, a_slope = a_power * a, a_slope * a + a_power
    tl.store(x_gradient + _pairs(index), tl.join(to_a, to_b), inside[:, None])


class _Polynomial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, order: int, pools: bool) -> Tensor:
        images, size = (len(x), x.shape[1:-1].numel()) if pools else (1, x.shape[:-1].numel())
        blocks = pieces(size, BLOCK)
        ctx.grid, ctx.settings = (images * blocks,), (size, order, pools)
        y = x.new_empty(images, blocks, dtype=torch.float64) if pools else x.new_empty(*x.shape[:-1], 1)
        launch(_polynomial, ctx.grid, x, weight, y, *ctx.settings)
        ctx.save_for_backward(x, weight)
        return y.sum(1, keepdim=True) if pools else y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        to_x, partial = torch.empty_like(x), x.new_empty(len(weight), *ctx.grid)
        launch(_polynomial_gradients, ctx.grid, x, weight, gradient.contiguous(), to_x, partial, *ctx.settings)
        return to_x, partial.sum(1), None, None


def polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """Compute `polsweep.nn.projections.polynomial`."""
    return _Polynomial.apply(x.contiguous(), weight.contiguous(), order, False)


def pooled_polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """Compute `polsweep.nn.projections.pooled_polynomial`."""
    return _Polynomial.apply(x.contiguous(), weight.contiguous(), order, True)
