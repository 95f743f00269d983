"""A kernel for batches of small matrix products, which the Fourier convolution and the linear layer share."""

from typing import Any

from polsweep.nn.cpu import matrices
from polsweep.nn.cpu.matrices import Block
from polsweep.nn.cpu.tracing import HAS_AVX512, Index, Value, Variable, at_least, at_most, kernel, loop

# In floats. Strides of a power of two would crowd a few cache sets, so arrays are padded by this much.
CACHE_LINE = 16
# The block of a product, for each width that a panel of columns may have.
_BLOCKS = {
    vectors * lanes: Block(rows, vectors, lanes, row_multiple=2)
    for rows, vectors, lanes in [(8, 1, 8), *([(8, 1, 16), (8, 2, 16), (6, 4, 16)] if HAS_AVX512 else [(6, 2, 8)])]
}
WIDEST_BLOCK = _BLOCKS[max(_BLOCKS)]


def panel_width(columns: int) -> int:
    return max(width for width in _BLOCKS if columns % width == 0)


@kernel
def multiply(count: Value, rows: Value, depth: Value, columns: Value, add: Value, *operands: Any, panel: int) -> None:
    """`count` products c = a·b, or c += a·b, where `rows` is even and `columns` a multiple of the `panel`'s width.

    Each of the three is an array, and its matrix, row and column strides. The columns of b and c are adjacent within
    a panel: their last stride only places the panels.
    """
    a, b, c, block = operands[:4], operands[4:8], operands[8:], _BLOCKS[panel]
    all_turns = at_least(rows // block.rows * (columns // panel) * depth, 1)
    steps = [at_most(x[1] // all_turns + 1, CACHE_LINE) for x in (a, b, c)]
    cursors = [Variable(step) for step in steps]

    def fetch_next_matrices(turns: Index) -> None:
        # Spectra and weights outgrow the cache, and a product reads them in an order that no processor foresees.
        for x, cursor, step in zip((a, b, c), cursors, steps, strict=True):
            for offset in loop(0, step * turns, CACHE_LINE) if isinstance(turns, Value) else range(turns):
                x[0].prefetch(cursor + offset)
            cursor += step * turns

    for matrix in loop(0, count):
        for x, cursor in zip((a, b, c), cursors, strict=True):
            cursor.set((matrix + 1) * x[1])
        for column in loop(0, columns, panel):
            right, result = ((x[0] + matrix * x[1] + column * x[3], x[2]) for x in (b, c))
            left, shape = (a[0] + matrix * a[1], a[2], a[3]), (rows, depth, block.vectors)
            matrices.multiply(left, right, result, shape, block, add, fetch_next_matrices)
