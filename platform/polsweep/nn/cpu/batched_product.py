"""A kernel for batches of small matrix products, which the Fourier convolution and the linear layer share."""

from typing import Any

from polsweep.nn.cpu import matrices
from polsweep.nn.cpu.matrices import Block
from polsweep.nn.cpu.tracing import HAS_AVX512, Index, Value, Variable, at_least, at_most, kernel, loop

# In floats. Strides of a power of two would crowd a few cache sets, so arrays are padded by this much.
CACHE_LINE = 16
# The block of a product, for each width that a panel of columns may have.
_BLOCKS = {8: Block(rows=8, vectors=1, lanes=8, row_multiple=2)}
if HAS_AVX512:
    _BLOCKS[16] = Block(rows=8, vectors=1, lanes=16, row_multiple=2)
    _BLOCKS[32] = Block(rows=8, vectors=2, lanes=16, row_multiple=2)
    _BLOCKS[64] = Block(rows=6, vectors=4, lanes=16, row_multiple=2)
else:
    _BLOCKS[16] = Block(rows=6, vectors=2, lanes=8, row_multiple=2)
WIDEST_BLOCK = _BLOCKS[max(_BLOCKS)]


def panel_width(columns: int) -> int:
    """Return the width of the panels, or strips of columns, into which a matrix with so many `columns` is cut."""
    return max(width for width in _BLOCKS if columns % width == 0)


@kernel
def multiply(count: Value, rows: Value, depth: Value, columns: Value, add: Value, *operands: Any, panel: int) -> None:
    """Compute `count` products c = a·b, or c += a·b. `rows` is even, and `columns` a multiple of the `panel`'s width.

    Each of the three operands is an array, then its matrix, row and column strides. The columns of b and c are
    adjacent within a panel: their last stride only places the panels.
    """
    a, b, c, block = operands[:4], operands[4:8], operands[8:], _BLOCKS[panel]
    all_iterations = at_least(rows // block.rows * (columns // panel) * depth, 1)
    steps = [at_most(x[1] // all_iterations + 1, CACHE_LINE) for x in (a, b, c)]
    cursors = [Variable(step) for step in steps]

    def fetch_next_matrices(iterations: Index) -> None:
        # Spectra and weights outgrow the cache, and a product reads them in an order that no processor foresees.
        for x, cursor, step in zip((a, b, c), cursors, steps, strict=True):
            for offset in (
                loop(0, step * iterations, CACHE_LINE) if isinstance(iterations, Value) else range(iterations)
            ):
                x[0].prefetch(cursor + offset)
            cursor += step * iterations

    for matrix in loop(0, count):
        for x, cursor in zip((a, b, c), cursors, strict=True):
            cursor.set((matrix + 1) * x[1])
        for column in loop(0, columns, panel):
            right, result = ((x[0] + matrix * x[1] + column * x[3], x[2]) for x in (b, c))
            left, shape = (a[0] + matrix * a[1], a[2], a[3]), (rows, depth, block.vectors)
            matrices.multiply(left, right, result, shape, block, add, fetch_next_matrices)
