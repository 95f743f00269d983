"""Matrix products for traced kernels, in blocks that stay in registers."""

from collections.abc import Callable
from typing import NamedTuple

from polsweep.nn.cpu.tracing import HAS_AVX512, LANES, Index, Pointer, Value, blocks, loop, when, zeros


class Block(NamedTuple):
    """The part of a result that stays in registers. The result's rows are a multiple of `row_multiple`."""

    rows: int
    vectors: int
    lanes: int = LANES
    row_multiple: int = 1


def multiply(
    a: tuple[Pointer, Index, Index],
    b: tuple[Pointer, Index],
    c: tuple[Pointer, Index],
    shape: tuple[Index, Index, Index],
    block: Block,
    add: Value | bool,
    prefetch: Callable[[Index], None] = lambda _: None,
) -> None:
    """Emit c = a·b, or c += a·b. Each matrix comes with its row stride, and `a` with its column stride too.

    `shape` is (rows, depth, vectors in a row of c). Every row is rounded alike. `prefetch` emits what should be
    fetched during a given number of iterations of the innermost loop.
    """
    left, left_row, left_column = a
    right, right_row = b
    result, result_row = c
    rows, depth, vectors = shape
    lanes = block.lanes
    for vector, width in blocks(vectors, block.vectors):
        for row, height in blocks(rows, block.rows, block.row_multiple):
            sums = [zeros(width, lanes) for _ in range(height)]
            # Prefetches are best spread over the loop, but only a wide block's iterations have time for them.
            spreads_prefetches = HAS_AVX512 and lanes == LANES
            if not spreads_prefetches:
                prefetch(depth)
            for k in loop(0, depth):
                if spreads_prefetches:
                    prefetch(1)
                factors = [(right + k * right_row + vector * lanes).load(n * lanes, lanes=lanes) for n in range(width)]
                for m, totals in enumerate(sums):
                    weight = (left + k * left_column + row * left_row)[m * left_row]
                    for n, factor in enumerate(factors):
                        totals[n] += weight * factor
            targets = [result + (row + m) * result_row + vector * lanes for m in range(height)]
            entries = [(targets[m], n * lanes, sums[m][n]) for m in range(height) for n in range(width)]
            with when(add):
                for target, offset, total in entries:
                    total += target.load(offset, lanes=lanes)
            for target, offset, total in entries:
                target.store(offset, total)
