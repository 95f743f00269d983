"""The explicit projections, each in one pass over the data. Powers and hidden layers never leave the cache.

Every kernel takes (x, weights, sizes, room, y, x_gradient, sums, start, stop) and works on blocks `start` to `stop`.
Without `x_gradient` it writes the values to `y`. With it, it reads their gradient from `y`, and adds the weights'
gradients to `sums`, which holds `_LANES` partial sums for each weight.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import flat, in_parallel, padded
from polsweep.nn.cpu.simd import at, load, load_complex, sqrt, store, store_complex, zero_unless_above

# A block is eight AVX2 registers, enough independent work to hide the latency of a multiply-add.
_LANES, _BLOCK = 8, 64
# Sums stay in float32 for this many blocks, then join the float64 totals.
_RUN = 1024
_NOTHING = np.empty(0, np.float32)


@njit(nogil=True, cache=True)
def _split(x: Any, block: int, room: Any) -> None:
    """Copy a block's real parts to row 0 of `room`, and its imaginary parts to row 1."""
    for lane in range(0, _BLOCK, _LANES):
        real, imag = load_complex(x, 2 * (block * _BLOCK + lane), _LANES)
        store(room, lane, real)
        store(room, _BLOCK + lane, imag)


@njit(nogil=True, cache=True)
def _join(room: Any, row: int, x: Any, block: int) -> None:
    """The inverse of `_split`, from rows `row` and `row` + 1."""
    for lane in range(0, _BLOCK, _LANES):
        here = row * _BLOCK + lane
        store_complex(x, 2 * (block * _BLOCK + lane), load(room, here, _LANES), load(room, here + _BLOCK, _LANES))


@njit(forceinline=True)
def _add_product(sums: Any, weight: int, room: Any, first: int, second: int) -> None:
    """Add the products of two rows of `room` to one weight's partial sums."""
    total = load(sums, weight * _LANES, _LANES)
    for lane in range(0, _BLOCK, _LANES):
        total = total + load(room, first * _BLOCK + lane, _LANES) * load(room, second * _BLOCK + lane, _LANES)
    store(sums, weight * _LANES, total)


@njit(nogil=True, cache=True)
def _modulus(
    x: Any, weights: Any, sizes: Any, room: Any, y: Any, x_gradient: Any, sums: Any, start: int, stop: int
) -> None:
    for here in range(start * _BLOCK, stop * _BLOCK, _LANES):
        real, imag = load_complex(x, 2 * here, _LANES)
        modulus = sqrt(real * real + imag * imag)
        if len(x_gradient) == 0:
            store(y, here, modulus)
        else:
            scale = zero_unless_above(load(y, here, _LANES) / modulus, modulus, 0.0)
            store_complex(x_gradient, 2 * here, real * scale, imag * scale)


@njit(nogil=True, cache=True)
def _polynomial(
    x: Any, weights: Any, sizes: Any, room: Any, y: Any, x_gradient: Any, sums: Any, start: int, stop: int
) -> None:
    """Rows of `room`: a, b, the slopes along a and b, then gradient·aⁱ for each i, then bʲ for each j."""
    order = sizes[0]
    a_powers, b_powers = 4, 5 + order
    for block in range(start, stop):
        _split(x, block, room)
        if len(x_gradient) == 0:
            store(y, block * _BLOCK, _horner(weights, 0, order, room))
            continue
        # `weights` goes on with the coefficients of both partial derivatives.
        count = (order + 1) * (order + 2) // 2
        slope = load(y, block * _BLOCK, _BLOCK)
        for part in range(2):
            derivative = _horner(weights, count + part * (count - order - 1), order - 1, room)
            store(room, (2 + part) * _BLOCK, derivative * slope)
        _join(room, 2, x_gradient, block)
        store(room, a_powers * _BLOCK, slope)
        store(room, b_powers * _BLOCK, slope * 0 + 1)
        for power in range(order):
            for part, row in enumerate((a_powers + power, b_powers + power)):
                store(room, (row + 1) * _BLOCK, load(room, row * _BLOCK, _BLOCK) * load(room, part * _BLOCK, _BLOCK))
        weight = 0
        for i in range(order + 1):
            for j in range(order + 1 - i):
                _add_product(sums, weight, room, a_powers + i, b_powers + j)
                weight += 1


@njit(forceinline=True)
def _horner(weights: Any, first: int, order: int, room: Any) -> Any:
    """The polynomial whose coefficients start at `first`, at the parts in rows 0 and 1 of `room`."""
    weight = first + (order + 1) * (order + 2) // 2 - 1
    value = load(room, 0, _BLOCK) * 0 + at(weights, weight)
    for degree in range(1, order + 1):
        inner = at(weights, weight - 1) * load(room, _BLOCK, _BLOCK) + at(weights, weight - 2)
        for step in range(3, degree + 2):
            inner = inner * load(room, _BLOCK, _BLOCK) + at(weights, weight - step)
        weight -= degree + 1
        value = value * load(room, 0, _BLOCK) + inner
    return value


@njit(forceinline=True)
def _weighted_sum(weights: Any, first: int, stride: int, room: Any, row: int, count: int) -> Any:
    total = at(weights, first) * load(room, row * _BLOCK, _BLOCK)
    for index in range(1, count):
        total = total + at(weights, first + index * stride) * load(room, (row + index) * _BLOCK, _BLOCK)
    return total


@njit(nogil=True, cache=True)
def _perceptron(
    x: Any, weights: Any, sizes: Any, room: Any, y: Any, x_gradient: Any, sums: Any, start: int, stop: int
) -> None:
    """`weights` holds each layer's (outputs, inputs + 1) matrix, biases last.

    Rows of `room`: each layer's inputs and a row of ones, then the output. The backward pass overwrites each layer's
    inputs with their gradients.
    """
    layers = len(sizes) - 1
    row = 0
    for layer in range(layers):
        row += sizes[layer] + 1
        for lane in range((row - 1) * _BLOCK, row * _BLOCK):
            room[lane] = 1
    for block in range(start, stop):
        _split(x, block, room)
        row = weight = 0
        for layer in range(layers):
            columns = sizes[layer] + 1
            for unit in range(sizes[layer + 1]):
                value = _weighted_sum(weights, weight + unit * columns, 1, room, row, columns)
                if layer < layers - 1:
                    value = zero_unless_above(value, value, 0.0)
                store(room, (row + columns + unit) * _BLOCK, value)
            row, weight = row + columns, weight + columns * sizes[layer + 1]
        if len(x_gradient) == 0:
            store(y, block * _BLOCK, load(room, row * _BLOCK, _BLOCK))
            continue
        store(room, row * _BLOCK, load(y, block * _BLOCK, _BLOCK))
        for layer in range(layers - 1, -1, -1):
            columns, units = sizes[layer] + 1, sizes[layer + 1]
            row, weight = row - columns, weight - columns * units
            for column in range(columns):
                for unit in range(units):
                    _add_product(sums, weight + unit * columns + column, room, row + column, row + columns + unit)
                if column < columns - 1:
                    value = _weighted_sum(weights, weight + column, columns, room, row + columns, units)
                    if layer > 0:
                        value = zero_unless_above(value, load(room, (row + column) * _BLOCK, _BLOCK), 0.0)
                    store(room, (row + column) * _BLOCK, value)
        _join(room, 0, x_gradient, block)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, kernel: Callable[..., None], sizes: list[int]) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.kernel, ctx.sizes = kernel, sizes
        y = x.new_empty(-(-x.numel() // (2 * _BLOCK)) * _BLOCK)
        _run(kernel, x, weights, sizes, flat(y), _NOTHING)
        return y[: x.numel() // 2].view(*x.shape[:-1], 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        slopes = padded(y_gradient, _BLOCK)
        x_gradient = x.new_empty(2 * len(slopes))
        totals = _run(ctx.kernel, x, weights, ctx.sizes, slopes, flat(x_gradient))
        return x_gradient[: x.numel()].view(x.shape), torch.from_numpy(totals).float(), None, None


def _run(
    kernel: Callable[..., None], x: Tensor, weights: Tensor, sizes: list[int], y: np.ndarray, x_gradient: np.ndarray
) -> np.ndarray:
    source, constants = padded(x, 2 * _BLOCK), (flat(weights.float()), np.array(sizes, np.int64))

    def work(start: int, stop: int) -> np.ndarray:
        room, totals = flat(x.new_empty(2 * (sum(sizes) + 3) * _BLOCK)), np.zeros(len(weights))
        for first in range(start, stop, _RUN):
            sums = np.zeros((len(weights), _LANES), np.float32)
            kernel(source, *constants, room, y, x_gradient, sums, first, min(first + _RUN, stop))
            totals += sums.sum(1)
        return totals

    return np.sum(in_parallel(work, len(y) // _BLOCK), axis=0)


def modulus(x: Tensor) -> Tensor:
    """`Norm.values`."""
    return _Project.apply(x, x.new_empty(0), _modulus, [])


def polynomial(x: Tensor, weight: Tensor, order: int) -> Tensor:
    """`PolyDec.values`."""
    powers = torch.tensor([(i, j) for i in range(order + 1) for j in range(order + 1 - i)]).T
    derivatives = (weight.detach() * powers)[powers > 0]
    return _Project.apply(x, torch.cat([weight, derivatives]), _polynomial, [order])


def perceptron(x: Tensor, parameters: list[Tensor]) -> Tensor:
    """`Mlp.values` for the weight and the bias of each layer in turn."""
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    weights = torch.cat([torch.cat([weight, bias[:, None]], dim=1).flatten() for weight, bias in layers])
    return _Project.apply(x, weights, _perceptron, [2, *(len(bias) for _, bias in layers)])
