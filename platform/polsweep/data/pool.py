"""A bounded pool of pixels from anywhere in the scenes, for learning from ground that has no label.

It depends on the scenes' sizes alone. So it tells a model nothing of where the labels are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from polsweep.data.canvas import BLOCK, Canvas

# Squares of several blocks share their margins, and so cost less memory than as many scattered pixels.
_SIDE = 4 * BLOCK


@dataclass(frozen=True)
class Pool:
    """A pool is a random choice among the squares that cover each scene.

    Each row of the int64 (N, 5) `squares` has a scene's number, then a top, left, height and width within that scene.
    """

    canvas: Canvas
    squares: np.ndarray

    @classmethod
    def spread_over(cls, canvas: Canvas, pixels: int) -> Self:
        """Return a pool of about so many `pixels`, or of all if the scenes have no more."""
        every = []
        for number, (height, width) in enumerate(canvas.bounds[:, 2:]):
            tops, lefts = np.mgrid[:height:_SIDE, :width:_SIDE].reshape(2, -1)
            sizes = (height - tops).clip(max=_SIDE), (width - lefts).clip(max=_SIDE)
            every.append(np.column_stack([np.full(len(tops), number), tops, lefts, *sizes]))
        shuffled = np.random.default_rng(0).permutation(np.concatenate(every))
        count = np.searchsorted(np.cumsum(shuffled[:, 3] * shuffled[:, 4]), pixels) + 1
        return cls(canvas, shuffled[:count])

    def blocks(self) -> np.ndarray:
        """Return a boolean table of the canvas's blocks that the pool covers."""
        found = np.zeros(self.canvas.scene_of_block.shape, bool)
        for number, top, left, height, width in self.squares:
            down, across = (self.canvas.bounds[number, :2] + (top, left)) // BLOCK
            found[down : down - (-height // BLOCK), across : across - (-width // BLOCK)] = True
        return found

    def draw(self, count: int, entropy: Sequence[int], without: str | None = None) -> np.ndarray:
        """Return the sorted flat indices of up to `count` of the pool's pixels, none in the scene named `without`."""
        squares = self.squares
        if without is not None:
            squares = squares[squares[:, 0] != self.canvas.names.index(without)]
        scenes, tops, lefts, heights, widths = squares.T
        starts = np.concatenate([[0], np.cumsum(heights * widths)])
        chosen = np.random.default_rng(entropy).choice(starts[-1], min(count, starts[-1]), replace=False)
        square = np.searchsorted(starts, chosen, side="right") - 1
        rows, columns = np.divmod(chosen - starts[square], widths[square])
        return np.sort(self.canvas.pixels_at(scenes[square], tops[square] + rows, lefts[square] + columns))
