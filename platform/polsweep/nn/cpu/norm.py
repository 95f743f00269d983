"""The two passes over the data that batch norm needs. Vectors run along a row, in which parts alternate."""

import torch
from torch import Tensor

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.tracing import LANES, Pointer, Value, Variable, kernel, loop, repeating, spans

_TILE_ROWS = 16


@kernel
def _moments(a: Pointer, b: Pointer, sums: Pointer, rows: Value, columns: Value, stride: Value) -> None:
    """Add to `sums` (3, stride), for each column: a·b, a times the neighbouring column of b, and a."""
    for start, stop in spans(rows, _TILE_ROWS):
        for column in loop(0, columns, LANES):
            totals = [Variable(repeating(0).double()) for _ in range(3)]
            for row in loop(start, stop):
                left, right = (x.load(row * columns + column, columns - column).double() for x in (a, b))
                for n, term in enumerate([left * right, left * right.swapped(), left]):
                    totals[n] += term
            for n, total in enumerate(totals):
                sums.add(n * stride + column, total)


@kernel
def _affine(x: Pointer, factors: Pointer, y: Pointer, rows: Value, columns: Value, *, parts: int) -> None:
    """`factors` (parts + 1, columns) multiply a column itself, the other part if there is one, and 1."""
    for start, stop in spans(rows, _TILE_ROWS):
        for column in loop(0, columns, LANES):
            own, *other, bias = (factors.load(n * columns + column, columns - column) for n in range(parts + 1))
            for row in loop(start, stop):
                value = x.load(row * columns + column, columns - column)
                result = own * value + (other[0] * value.swapped() + bias if other else bias)
                y.store(row * columns + column, result, columns - column)


def _own_part_first(matrix: Tensor) -> Tensor:
    """Exchange the first two entries in the second row of (C, 2, 3) matrices. It is its own inverse."""
    return matrix.flatten(1)[:, [0, 1, 2, 4, 3, 5]].view(-1, 2, 3) if matrix.shape[1] == 2 else matrix


def moments(a: Tensor, b: Tensor) -> Tensor:
    """`polsweep.nn.norm.moments`."""
    (rows, channels, parts), left, right = a.shape, a.detach().contiguous(), b.detach().contiguous()
    columns = channels * parts

    def work(start: int, stop: int) -> Tensor:
        sums = left.new_zeros(3, columns + LANES, dtype=torch.float64)
        _moments(left[start:], right[start:], sums, stop - start, columns, columns + LANES)
        return sums

    first, *others = in_parallel(work, rows)
    return _own_part_first(sum(others, first)[:: 3 - parts, :columns].T.reshape(channels, parts, parts + 1))


def affine(x: Tensor, matrix: Tensor) -> Tensor:
    """`polsweep.nn.norm.affine`."""
    (rows, channels, parts), source, y = x.shape, x.detach().contiguous(), x.new_empty(x.shape)
    factors = _own_part_first(matrix.detach().to(x.dtype)).flatten(0, 1).T.contiguous()
    in_parallel(lambda a, b: _affine(source[a:], factors, y[a:], b - a, channels * parts, parts=parts), rows)
    return y
