"""The two passes over the data that batch norm needs. Vectors run along a row, in which parts alternate."""

import math

import numpy as np
import torch
from torch import Tensor

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.tracing import LANES, Pointer, Value, Variable, kernel, loop, repeating, spans

_TILE_ROWS = 16


@kernel
def _moments(a: Pointer, b: Pointer, sums: Pointer, first: Value, last: Value, columns: Value, stride: Value) -> None:
    """Add to `sums` (3, stride), for each column: a·b, a times the neighbouring column of b, and a."""
    for start, stop in spans(last, _TILE_ROWS, first):
        for column in loop(0, columns, LANES):
            totals = [Variable(repeating(0).double()) for _ in range(3)]
            for row in loop(start, stop):
                left, right = (x.load(row * columns + column, columns - column).double() for x in (a, b))
                for n, term in enumerate([left * right, left * right.swapped(), left]):
                    totals[n] += term
            for n, total in enumerate(totals):
                sums.add(n * stride + column, total)


@kernel
def _affine(x: Pointer, factors: Pointer, y: Pointer, first: Value, last: Value, columns: Value, *, parts: int) -> None:
    """Fill `y`. The `factors` (parts + 1, columns) multiply a column itself, the other part if there is one, and 1."""
    for start, stop in spans(last, _TILE_ROWS, first):
        for column in loop(0, columns, LANES):
            own, *other, bias = (factors.load(n * columns + column, columns - column) for n in range(parts + 1))
            for row in loop(start, stop):
                value = x.load(row * columns + column, columns - column)
                result = own * value + (other[0] * value.swapped() + bias if other else bias)
                y.store(row * columns + column, result, columns - column)


def _own_part_first(matrix: np.ndarray) -> np.ndarray:
    """Exchange the first two entries in the second row of (C, 2, 3) matrices. It is its own inverse."""
    return matrix.reshape(-1, 6).take([0, 1, 2, 4, 3, 5], 1).reshape(-1, 2, 3) if matrix.shape[1] == 2 else matrix


def _side_by_side(rows: int, columns: int) -> int:
    """Return how many short rows the kernels take as one, so that they fill their vectors."""
    return math.gcd(rows, LANES // math.gcd(columns, LANES))


def moments(x: Tensor, other: Tensor) -> Tensor:
    """Compute `polsweep.nn.norm.moments`."""
    rows, channels, parts = x.shape
    left, right = x.contiguous(), other.contiguous()
    joined = _side_by_side(rows, channels * parts)
    columns = joined * channels * parts

    def work(start: int, stop: int) -> np.ndarray:
        sums = np.zeros((3, columns + LANES))
        _moments(left, right, torch.from_numpy(sums), start, stop, columns, columns + LANES)
        return sums[:: 3 - parts, :columns].reshape(parts + 1, joined, channels, parts).sum(1)

    return torch.from_numpy(_own_part_first(np.sum(in_parallel(work, rows // joined), axis=0).transpose(1, 2, 0)))


def affine(x: Tensor, matrix: Tensor) -> Tensor:
    """Compute `polsweep.nn.norm.affine`."""
    (rows, channels, parts), source, y = x.shape, x.contiguous(), x.new_empty(x.shape)
    joined = _side_by_side(rows, channels * parts)
    entries = _own_part_first(matrix.detach().numpy()).reshape(channels * parts, parts + 1).T
    factors = torch.from_numpy(np.ascontiguousarray(np.tile(entries, joined), np.float32))
    in_parallel(lambda *share: _affine(source, factors, y, *share, factors.shape[1], parts=parts), rows // joined)
    return y
