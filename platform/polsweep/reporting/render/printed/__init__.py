"""The tables as papers print them: text cells, made from the typed tables."""

from collections.abc import Sequence
from dataclasses import dataclass

Cell = tuple[int, int]
"""A row and a column."""


@dataclass(frozen=True)
class Printed:
    """A printed table. `source` names the parquet table that holds its figures.

    Columns in `text` are set flush left and may wrap. Cells in `best` are set in bold. Rows in `ruled` start
    a group, and have a rule above them.
    """

    name: str
    source: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text: tuple[int, ...] = (0,)
    best: frozenset[Cell] = frozenset()
    ruled: tuple[int, ...] = ()


def protocol_starts(protocols: Sequence[str]) -> tuple[int, ...]:
    """Return the rows at which another protocol starts, given the protocol of each row."""
    return tuple(row for row in range(1, len(protocols)) if protocols[row] != protocols[row - 1])
