"""Batch norm's affine map, modReLU and the residual sum in one pass over the data, and their gradients in another."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import flat, in_parallel, padded
from polsweep.nn.cpu.simd import load, load_complex, sqrt, store, store_complex, zero_unless_above

_LANES = 8
_FLOATS = 2 * _LANES
# Sums stay in float32 for this many rows, then join the float64 totals.
_RUN = 128
_NOTHING = np.empty(0, np.float32)


@njit(forceinline=True)
def _entry(table: Any, index: int) -> Any:
    """One of the six matrix entries of a group of channels, from a (groups, 6, lanes) table."""
    return load(table, index * _LANES, _LANES)


@njit(forceinline=True)
def _evaluate(real: Any, imag: Any, table: Any, entry: int, offset: Any, floor: Any) -> Any:
    """Both parts of the mapped value u, then 1/|u|, and the factor ReLU(1 + offset/|u|)."""
    a = _entry(table, entry) * real + (_entry(table, entry + 1) * imag + _entry(table, entry + 2))
    b = _entry(table, entry + 3) * real + (_entry(table, entry + 4) * imag + _entry(table, entry + 5))
    power = a * a + b * b
    inverse = 1 / sqrt(power)
    scale = 1 + offset * inverse
    return a, b, inverse, zero_unless_above(zero_unless_above(scale, scale, 0.0), power, floor)


@njit(nogil=True, cache=True)
def _forward(x: Any, table: Any, offset: Any, floor: Any, residual: Any, y: Any, start: int, stop: int) -> None:
    groups, adds = len(table), len(residual) > 0
    for row in range(start, stop):
        for group in range(groups):
            here = _FLOATS * (row * groups + group)
            real, imag = load_complex(x, here, _LANES)
            a, b, _, scale = _evaluate(real, imag, table, 6 * group, offset, floor)
            store_complex(y, here, a * scale, b * scale)
            if adds:
                store(y, here, load(y, here, _FLOATS) + load(residual, here, _FLOATS))


@njit(forceinline=True)
def _add(sums: Any, entry: int, value: Any) -> None:
    store(sums, entry, load(sums, entry, _LANES) + value)


@njit(nogil=True, cache=True)
def _backward(
    x: Any,
    table: Any,
    offset: Any,
    floor: Any,
    y_gradient: Any,
    x_gradient: Any,
    sums: Any,
    totals: Any,
    start: int,
    stop: int,
) -> None:
    """`totals` (groups, 7, lanes) receives the gradients of the six matrix entries, then that of the offset."""
    groups = len(table)
    for first in range(start, stop, _RUN):
        for row in range(first, min(first + _RUN, stop)):
            for group in range(groups):
                here, entry, slot = _FLOATS * (row * groups + group), 6 * group, 7 * _LANES * group
                real, imag = load_complex(x, here, _LANES)
                a, b, inverse, scale = _evaluate(real, imag, table, entry, offset, floor)
                inverse = zero_unless_above(inverse, scale, 0.0)
                da, db = load_complex(y_gradient, here, _LANES)
                radial = (da * a + db * b) * inverse
                bend = radial * (offset * inverse) * inverse
                da, db = da * scale - a * bend, db * scale - b * bend
                store_complex(
                    x_gradient,
                    here,
                    _entry(table, entry) * da + _entry(table, entry + 3) * db,
                    _entry(table, entry + 1) * da + _entry(table, entry + 4) * db,
                )
                for index, value in enumerate((da * real, da * imag, da, db * real, db * imag, db, radial)):
                    _add(sums, slot + _LANES * index, value)
        for index in range(len(sums)):
            totals[index] += sums[index]
            sums[index] = 0


class _Rectify(torch.autograd.Function):
    """The kernels see rows of whole vectors: as many of the tensor's rows side by side as that takes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, offset: Tensor, residual: Tensor | None, floor: float) -> Tensor:
        channels = x.shape[1]
        ctx.row = row = 2 * math.lcm(channels, _LANES)
        entries = np.tile(matrix.detach().numpy().reshape(channels, 6), (row // (2 * channels), 1))
        table = np.ascontiguousarray(entries.reshape(-1, _LANES, 6).swapaxes(1, 2), np.float32)
        ctx.constants = constants = (table, np.float32(offset.item()), np.float32(floor))
        ctx.save_for_backward(x)
        source, added = padded(x, row), _NOTHING if residual is None else padded(residual, row)
        y = x.new_empty(len(source))
        in_parallel(lambda *share: _forward(source, *constants, added, flat(y), *share), len(source) // row)
        return y[: x.numel()].view(x.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (table, offset, floor) = ctx.saved_tensors, ctx.constants
        source, slopes = padded(x, ctx.row), padded(y_gradient, ctx.row)
        x_gradient = x.new_empty(len(source))

        def work(start: int, stop: int) -> np.ndarray:
            sums, totals = np.zeros(7 * ctx.row // 2, np.float32), np.zeros(7 * ctx.row // 2)
            _backward(source, table, offset, floor, slopes, flat(x_gradient), sums, totals, start, stop)
            return totals

        totals = np.sum(in_parallel(work, len(source) // ctx.row), axis=0)
        totals = torch.from_numpy(totals.reshape(-1, 7, _LANES).swapaxes(1, 2).reshape(-1, x.shape[1], 7).sum(0))
        return (
            x_gradient[: x.numel()].view(x.shape),
            totals[:, :6].view(-1, 2, 3),
            totals[:, 6].sum().float(),
            y_gradient if ctx.needs_input_grad[3] else None,
            None,
        )


def rectify(x: Tensor, matrix: Tensor | None, offset: Tensor, residual: Tensor | None, floor: float) -> Tensor:
    """`polsweep.nn.activation.rectify` for two parts. A squared modulus up to `floor` counts as zero."""
    matrix = torch.eye(2, 3).expand(x.shape[1], 2, 3) if matrix is None else matrix
    return _Rectify.apply(x, matrix, offset, residual, floor)
