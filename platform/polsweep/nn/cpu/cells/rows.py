"""Products of matrices whose rows hold one grid of cells each. Vectors run along the cells.

A grid of up to 15×15 cells is copied into such rows first, so that all further work stays in the nearest caches.
"""

from collections.abc import Callable, Iterator

from polsweep.nn.cpu import matrices
from polsweep.nn.cpu.tracing import HAS_AVX512, LANES, Index, Pointer, Value, loop, zeros

LARGEST_SIDE, PADDED_SIDE = 15, 16
ROW = LARGEST_SIDE * PADDED_SIDE
# Rows are taken this many at a time, so matrices are padded with rows of zeros to a multiple of it.
GROUP = 4
_BLOCK = matrices.Block(rows=GROUP, vectors=5 if HAS_AVX512 else 3, row_multiple=GROUP)


def whole_groups(count: int) -> int:
    """Return `count`, rounded up to a multiple of `GROUP`."""
    return -(-count // GROUP) * GROUP


def combine(factors: tuple[Pointer, Index, Index], rows: Pointer, result: Pointer, shape: tuple[Index, Index]) -> None:
    """Emit result = factors·rows. The factors come with their two strides, and have this `shape`."""
    matrices.multiply(factors, (rows, ROW), (result, ROW), (*shape, ROW // LANES), _BLOCK, add=False)


def dot_products(
    left: Pointer, count: Index, right: Pointer, read: Callable[[Value], Value] = lambda vector: vector
) -> Iterator[tuple[Value, Value]]:
    """Emit a loop over the (count, GROUP) dot products of `count` rows of `left` with `GROUP` rows of `right`.

    It yields the flat position of a vector of them, and that vector. Each vector of `left` goes through `read`.
    """
    height = LANES // GROUP
    for first in loop(0, count, height):
        sums = zeros(LANES)
        for cell in loop(0, ROW, LANES):
            others = [right.load(n * ROW + cell) for n in range(GROUP)]
            for m in range(height):
                own = read(left.load((first + m) * ROW + cell))
                for n, other in enumerate(others):
                    sums[m * GROUP + n] += own * other
        yield first * GROUP, _totals(list(sums))


def _totals(vectors: list[Value]) -> Value:
    """Return the vector that holds the sum of the lanes of each of `LANES` vectors."""
    even, odd = range(0, 2 * LANES, 2), range(1, 2 * LANES, 2)
    while len(vectors) > 1:
        vectors = [a.pick(even, b) + a.pick(odd, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]
