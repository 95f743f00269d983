"""The explicit projections, each in one pass over the data. Powers and hidden layers never leave the cache.

Every kernel takes (x, weights, sizes, layers, scratch, y, x_gradient, sums, start, stop) and works on blocks `start`
to `stop`. It writes the values to `y`. If `backward`, it reads their gradient from `y` instead, and adds the weights'
gradients to `sums`, which holds `LANES` partial sums for each weight.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import flat, in_parallel, padded
from polsweep.nn.cpu.tracing import (
    LANES,
    Index,
    Pointer,
    Value,
    Variable,
    kernel,
    loop,
    repeating,
    select,
    when,
    zero_unless_above,
)

# Eight AVX2 registers: enough independent work to hide the latency of a multiply-add.
_BLOCK = 64
# Sums stay in float32 for this many blocks, then join the float64 totals.
_FLOAT32_BLOCKS = 1024


def _row(scratch: Pointer, row: Index) -> Value:
    return scratch.load(row * _BLOCK, lanes=_BLOCK)


def _filled(number: Value | float) -> Value:
    return (repeating(0) + number).pick([0] * _BLOCK)


def _split(x: Pointer, block: Value, scratch: Pointer) -> None:
    """Copy a block's real parts to row 0 of `scratch`, and its imaginary parts to row 1."""
    for lane in range(0, _BLOCK, LANES):
        for row, part in enumerate(x.load_parts(2 * (block * _BLOCK + lane), 2)):
            scratch.store(row * _BLOCK + lane, part)


def _join(scratch: Pointer, row: int, x: Pointer, block: Value) -> None:
    """Undo `_split`, from rows `row` and `row` + 1."""
    for lane in range(0, _BLOCK, LANES):
        x.store_parts(2 * (block * _BLOCK + lane), [scratch.load((row + part) * _BLOCK + lane) for part in range(2)])


def _add_product(sums: Pointer, weight: Value, scratch: Pointer, first: Value, second: Value) -> None:
    """Add the products of two rows of `scratch` to one weight's partial sums."""
    terms = (
        scratch.load(first * _BLOCK + lane) * scratch.load(second * _BLOCK + lane) for lane in range(0, _BLOCK, LANES)
    )
    sums.store(weight * LANES, sum(terms, sums.load(weight * LANES)))


@kernel
def _modulus(*arguments: Any, backward: bool) -> None:
    x, *_, y, x_gradient, _, start, stop = arguments
    for here in loop(start * _BLOCK, stop * _BLOCK, LANES):
        real, imag = x.load_parts(2 * here, 2)
        modulus = (real * real + imag * imag).sqrt()
        if backward:
            scale = zero_unless_above(y.load(here) / modulus, modulus, 0)
            x_gradient.store_parts(2 * here, [real * scale, imag * scale])
        else:
            y.store(here, modulus)


def _horner(weights: Pointer, order: Value, scratch: Pointer) -> Value:
    """Return the polynomial with these coefficients, at the parts in rows 0 and 1 of `scratch`."""
    weight = Variable((order + 1) * (order + 2) // 2 - 1)
    value = Variable(_filled(weights[weight]))
    for degree in loop(1, order + 1):
        inner = Variable(_filled(weights[weight - 1]))
        for step in loop(2, degree + 2):
            inner.set(inner * _row(scratch, 1) + weights[weight - step])
        weight.set(weight - (degree + 1))
        value.set(value * _row(scratch, 0) + inner)
    return value


@kernel
def _polynomial(*arguments: Any, backward: bool) -> None:
    """The rows of `scratch` are a, b, the derivatives along a and b, gradient·aⁱ for each i, then bʲ for each j."""
    x, weights, sizes, _, scratch, y, x_gradient, sums, start, stop = arguments
    order = sizes[0]
    a_powers, b_powers, count = 4, 5 + order, (order + 1) * (order + 2) // 2
    for block in loop(start, stop):
        _split(x, block, scratch)
        if not backward:
            y.store(block * _BLOCK, _horner(weights, order, scratch))
            continue
        # `weights` goes on with the coefficients of both partial derivatives.
        for part in range(2):
            derivative = _horner(weights + count + part * (count - order - 1), order - 1, scratch)
            scratch.store((2 + part) * _BLOCK, derivative * _row(y, block))
        _join(scratch, 2, x_gradient, block)
        scratch.store(a_powers * _BLOCK, _row(y, block))
        scratch.store(b_powers * _BLOCK, _filled(1))
        for power in loop(0, order):
            for part, row in enumerate((a_powers + power, b_powers + power)):
                scratch.store((row + 1) * _BLOCK, _row(scratch, row) * _row(scratch, part))
        weight = Variable(0 * order)
        for i in loop(0, order + 1):
            for j in loop(0, order + 1 - i):
                _add_product(sums, weight, scratch, a_powers + i, b_powers + j)
                weight += 1


def _weighted_sum(weights: Pointer, stride: Index, scratch: Pointer, row: Value, count: Value) -> Value:
    total = Variable(_filled(0))
    for index in loop(0, count):
        total += weights[index * stride] * _row(scratch, row + index)
    return total


@kernel
def _perceptron(*arguments: Any, backward: bool) -> None:
    """`weights` holds each layer's (outputs, inputs + 1) matrix, biases last.

    The rows of `scratch` are each layer's inputs and a row of ones, then the output. The backward pass overwrites each
    layer's inputs with their gradients.
    """
    x, weights, sizes, layers, scratch, y, x_gradient, sums, start, stop = arguments
    for block in loop(start, stop):
        _split(x, block, scratch)
        row, weight = Variable(0 * block), Variable(0 * block)
        for layer in loop(0, layers):
            columns, units = sizes[layer] + 1, sizes[layer + 1]
            scratch.store((row + columns - 1) * _BLOCK, _filled(1))
            for unit in loop(0, units):
                value = _weighted_sum(weights + weight + unit * columns, 1, scratch, row, columns)
                value = select(layer < layers - 1, zero_unless_above(value, value, 0), value)
                scratch.store((row + columns + unit) * _BLOCK, value)
            row += columns
            weight += columns * units
        if not backward:
            y.store(block * _BLOCK, _row(scratch, row))
            continue
        scratch.store(row * _BLOCK, _row(y, block))
        for done in loop(0, layers):
            columns, units = sizes[layers - done - 1] + 1, sizes[layers - done]
            row.set(row - columns)
            weight.set(weight - columns * units)
            for column in loop(0, columns):
                for unit in loop(0, units):
                    _add_product(sums, weight + unit * columns + column, scratch, row + column, row + columns + unit)
                with when(column < columns - 1):
                    value = _weighted_sum(weights + weight + column, columns, scratch, row + columns, units)
                    value = select(row > 0, zero_unless_above(value, _row(scratch, row + column), 0), value)
                    scratch.store((row + column) * _BLOCK, value)
        _join(scratch, 0, x_gradient, block)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, loops: Callable[..., None], sizes: list[int]) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.loops, ctx.sizes = loops, sizes
        y = x.new_empty(-(-x.numel() // (2 * _BLOCK)) * _BLOCK)
        _run(loops, x, weights, sizes, y, None)
        return y[: x.numel() // 2].view(*x.shape[:-1], 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        gradients = padded(y_gradient, _BLOCK)
        x_gradient = x.new_empty(2 * len(gradients))
        totals = _run(ctx.loops, x, weights, ctx.sizes, gradients, x_gradient)
        return x_gradient[: x.numel()].view(x.shape), totals.float(), None, None


def _run(
    loops: Callable[..., None], x: Tensor, weights: Tensor, sizes: Sequence[int], y: Tensor, x_gradient: Tensor | None
) -> Tensor:
    source = padded(x, 2 * _BLOCK)
    constants = (flat(weights.float()), source.new_tensor(sizes, dtype=torch.int64), len(sizes) - 1)
    backward, results = x_gradient is not None, (y, y if x_gradient is None else x_gradient)

    def work(start: int, stop: int) -> Tensor:
        scratch, totals = source.new_empty(2 * (sum(sizes) + 3) * _BLOCK), source.new_zeros(len(weights)).double()
        for first in range(start, stop, _FLOAT32_BLOCKS):
            sums = source.new_zeros(len(weights), LANES)
            loops(
                source,
                *constants,
                scratch,
                *results,
                sums,
                first,
                min(first + _FLOAT32_BLOCKS, stop),
                backward=backward,
            )
            totals += sums.sum(1)
        return totals

    first, *others = in_parallel(work, len(y) // _BLOCK)
    return sum(others, first)


def modulus(x: Tensor) -> Tensor:
    """Compute `polsweep.nn.projections.modulus`."""
    return _Project.apply(x, x.new_empty(0), _modulus, [])


def polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """Compute `polsweep.nn.projections.polynomial`."""
    powers = torch.tensor([(i, j) for i in range(order + 1) for j in range(order + 1 - i)]).T
    derivatives = (weight.detach() * powers)[powers > 0]
    return _Project.apply(x, torch.cat([weight, derivatives]), _polynomial, [order])


def perceptron(x: Tensor, parameters: list[Tensor]) -> Tensor:
    """Compute `polsweep.nn.projections.perceptron`."""
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    weights = torch.cat([torch.cat([weight, bias[:, None]], dim=1).flatten() for weight, bias in layers])
    return _Project.apply(x, weights, _perceptron, [2, *(len(bias) for _, bias in layers)])
