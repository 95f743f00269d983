"""Batch norm's affine map, modReLU and the residual sum in one pass over the data, and their gradients in another."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.activation import SMALLEST_MODULUS
from polsweep.nn.cpu import in_parallel, padded
from polsweep.nn.cpu.tracing import LANES, Pointer, Value, kernel, loop, spans, when, zero_unless_above, zeros

# The kernels take this many rows through one group of channels at a time. Sums over them then join float64 totals.
_TILE_ROWS = 16


def _evaluate(real: Value, imag: Value, matrix: list[Value], offset: Value, floor: Value) -> tuple[Value, ...]:
    """Return both parts of the mapped value u, then 1/|u|, and the factor ReLU(1 + offset/|u|)."""
    a = matrix[0] * real + (matrix[1] * imag + matrix[2])
    b = matrix[3] * real + (matrix[4] * imag + matrix[5])
    power = a * a + b * b
    inverse = 1 / power.sqrt()
    scale = 1 + offset * inverse
    return a, b, inverse, zero_unless_above(zero_unless_above(scale, scale, 0), power, floor)


def _tiles(
    table: Pointer, groups: Value, start: Value, stop: Value
) -> Iterator[tuple[Value, list[Value], Iterator[Value]]]:
    """For each tile of rows and group of channels, yield the group, its matrix entries and the offsets of its values.

    The entries come from a (groups, 6, LANES) `table`.
    """
    for first, last in spans(stop, _TILE_ROWS, start):
        for group in loop(0, groups):
            offsets = (2 * LANES * (row * groups + group) for row in loop(first, last))
            yield group, [table.load((6 * group + n) * LANES) for n in range(6)], offsets


@kernel
def _forward(x: Pointer, y: Pointer, residual: Pointer, adds: Value, offset: Value, floor: Value, *rows: Any) -> None:
    for _, matrix, offsets in _tiles(*rows):
        for here in offsets:
            real, imag = x.load_parts(here, 2)
            a, b, _, scale = _evaluate(real, imag, matrix, offset, floor)
            y.store_parts(here, [a * scale, b * scale])
            with when(adds):
                for lane in (here, here + LANES):
                    y.add(lane, residual.load(lane))


@kernel
def _backward(
    x: Pointer, y_gradient: Pointer, x_gradient: Pointer, totals: Pointer, offset: Value, floor: Value, *rows: Any
) -> None:
    """`totals` (groups, 7, LANES) receives the gradients of the six matrix entries, then that of the offset."""
    for group, matrix, offsets in _tiles(*rows):
        sums = zeros(7)
        for here in offsets:
            (real, imag), (da, db) = x.load_parts(here, 2), y_gradient.load_parts(here, 2)
            a, b, inverse, scale = _evaluate(real, imag, matrix, offset, floor)
            inverse = zero_unless_above(inverse, scale, 0)
            radial = (da * a + db * b) * inverse
            along_value = radial * (offset * inverse) * inverse
            da, db = da * scale - a * along_value, db * scale - b * along_value
            x_gradient.store_parts(here, [matrix[0] * da + matrix[3] * db, matrix[1] * da + matrix[4] * db])
            for n, term in enumerate((da * real, da * imag, da, db * real, db * imag, db, radial)):
                sums[n] += term
        for n, total in enumerate(sums):
            totals.add((7 * group + n) * LANES, total)


class _Rectify(torch.autograd.Function):
    """The kernels see rows of whole vectors: as many of the tensor's rows side by side as that takes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, offset: Tensor, residual: Tensor | None, floor: float) -> Tensor:
        channels = x.shape[1]
        ctx.row = row = 2 * math.lcm(channels, LANES)
        entries = np.tile(matrix.detach().numpy().reshape(channels, 6), (row // (2 * channels), 1))
        table = torch.from_numpy(np.ascontiguousarray(entries.reshape(-1, LANES, 6).swapaxes(1, 2), np.float32))
        ctx.constants = constants = (float(offset.item()), floor, table, len(table))
        ctx.save_for_backward(x)
        source = padded(x, row)
        y, added = torch.empty_like(source), source if residual is None else padded(residual, row)
        in_parallel(lambda *share: _forward(source, y, added, residual is not None, *constants, *share), len(y) // row)
        return y[: x.numel()].view(x.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        source, gradients = padded(x, ctx.row), padded(y_gradient, ctx.row)
        x_gradient = torch.empty_like(source)

        def work(start: int, stop: int) -> np.ndarray:
            totals = np.zeros((ctx.row // (2 * LANES), 7, LANES))
            _backward(source, gradients, x_gradient, torch.from_numpy(totals), *ctx.constants, start, stop)
            return totals

        totals = np.sum(in_parallel(work, len(source) // ctx.row), axis=0)
        by_channel = torch.from_numpy(totals.swapaxes(1, 2).reshape(-1, x.shape[1], 7).sum(0))
        return (
            x_gradient[: x.numel()].view(x.shape),
            by_channel[:, :6].view(-1, 2, 3),
            by_channel[:, 6].sum().float(),
            y_gradient if ctx.needs_input_grad[3] else None,
            None,
        )


def rectify(x: Tensor, matrix: Tensor | None, offset: Tensor, residual: Tensor | None) -> Tensor:
    """Compute `polsweep.nn.activation.rectify` for complex values."""
    if matrix is None:
        matrix = torch.eye(2, 3).expand(x.shape[1], 2, 3)
    return _Rectify.apply(x, matrix, offset, residual, SMALLEST_MODULUS**2)
