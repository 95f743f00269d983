"""The pixels that training holds: only the blocks of the canvas that lie around the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polsweep.data.canvas import BLOCK, Canvas, blocks_under, portions
from polsweep.data.labels.fields import strips
from polsweep.data.labels.label_map import UNLABELLED
from polsweep.data.scene import NO_DATA, Window
from polsweep.support.mapped_arrays import allocate, release

_BLOCKS_AT_ONCE = 1024


@dataclass(frozen=True)
class HeldValues:
    """These are the complex64 (H, W, channels) values of a canvas, of which only some blocks are held.

    `values[rows, columns]` gives a window as a new array. What is not held reads as no data, which is NaN.

    Attributes:
        canvas: Where the scenes lie.
        blocks: The held blocks, complex64 (blocks, BLOCK, BLOCK, channels). The first has no data.
        table: For each block of the canvas its int32 index into `blocks`, which is 0 if it is not held.
    """

    canvas: Canvas
    blocks: np.ndarray
    table: np.ndarray

    @classmethod
    def empty(cls, canvas: Canvas, is_held: np.ndarray, channels: int) -> Self:
        """Return room for the blocks that a boolean table marks. The caller must `write` every scene's pixels."""
        table = np.where(is_held, np.cumsum(is_held, dtype=np.int32).reshape(is_held.shape), 0)
        blocks = allocate((int(is_held.sum()) + 1, BLOCK, BLOCK, channels), np.complex64)
        blocks[0] = NO_DATA
        return cls(canvas, blocks, table)

    @staticmethod
    def bytes_for(is_held: np.ndarray, channels: int) -> int:
        """Return the size of the blocks that a boolean table marks."""
        return int(np.count_nonzero(is_held)) * BLOCK**2 * channels * np.dtype(np.complex64).itemsize

    @classmethod
    def from_array(cls, values: np.ndarray) -> Self:
        """Return all of one scene's (H, W, channels) values."""
        canvas = Canvas.of([values.shape[:2]])
        held = cls.empty(canvas, np.ones(canvas.scene_of_block.shape, bool), values.shape[2])
        held.write(canvas.windows[0], values)
        return held

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.canvas.shape, self.blocks.shape[-1])

    def write(self, window: Window, values: np.ndarray) -> None:
        """Keep what is held of a window's values. It starts at a block, and ends at one or at its scene's edge."""
        indices = self.table[blocks_under(window)]
        if not indices.any():
            return
        padding = [(0, -length % BLOCK) for length in values.shape[:2]]
        padded = np.pad(values, [*padding, (0, 0)], constant_values=NO_DATA)
        blocks = padded.reshape(len(indices), BLOCK, -1, BLOCK, values.shape[2]).swapaxes(1, 2)
        self.blocks[indices[indices > 0]] = blocks[indices > 0]
        release(self.blocks)

    def __getitem__(self, window: Window) -> np.ndarray:
        rows, columns = (
            slice(*span.indices(length)[:2]) for span, length in zip(window, self.canvas.shape, strict=True)
        )
        blocks = self.blocks[self.table[blocks_under((rows, columns))]]
        covered = blocks.swapaxes(1, 2).reshape(len(blocks) * BLOCK, -1, blocks.shape[-1])
        inner = covered[rows.start % BLOCK :, columns.start % BLOCK :]
        return np.ascontiguousarray(inner[: rows.stop - rows.start, : columns.stop - columns.start])

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (N, channels) values of the pixels with these flat indices."""
        rows, columns = np.divmod(pixels, self.canvas.shape[1])
        return self.blocks[self.table[rows // BLOCK, columns // BLOCK], rows % BLOCK, columns % BLOCK]

    def with_channels(self, channels: Sequence[int]) -> Self:
        """Return a copy that has only these channels, in this order."""
        blocks = allocate((*self.blocks.shape[:-1], len(channels)), np.complex64)
        for part in portions(len(blocks), _BLOCKS_AT_ONCE):
            blocks[part] = self.blocks[part].take(channels, -1)
            release(blocks)
            release(self.blocks)
        return replace(self, blocks=blocks)


def labelled_blocks(labels: np.ndarray) -> np.ndarray:
    """Return a boolean table of the blocks of an (H, W) map that have a label."""
    found = np.zeros([-(-length // BLOCK) for length in labels.shape], bool)
    for rows in strips(labels.shape):
        by_row = np.logical_or.reduceat(labels[rows] != UNLABELLED, range(0, labels.shape[1], BLOCK), axis=1)
        down, across = np.nonzero(by_row)
        found[(rows.start + down) // BLOCK, across] = True
    return found


def widened(is_needed: np.ndarray, canvas: Canvas, margin: int) -> np.ndarray:
    """Return the table of blocks with all that lie within `margin` pixels of them in the same scene."""
    found = np.zeros_like(is_needed)
    for window in map(blocks_under, canvas.windows):
        part = is_needed[window].copy()
        for _ in range(-(-margin // BLOCK)):
            for view in (part, part.T):
                before = view.copy()
                view[1:] |= before[:-1]
                view[:-1] |= before[1:]
        found[window] = part
    return found
