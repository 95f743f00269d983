"""The canvas: one grid on which all the scenes of a job lie side by side, so that one number names any pixel.

A pixel's flat index is row · width + column on the canvas. The canvas of one scene is that scene.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from polsweep.data.scene import Window

BLOCK = 16
"""Scenes start at multiples of this many pixels, so that no block of this side holds two of them."""
SCENE_SPACING = 2**20
"""Along the third axis of `places`, scenes lie this far apart, which is more than any scene's side."""

_GAP = 8
_PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Canvas:
    """Each scene has one of the `windows`, and one of the `names`. A lone scene's name is empty."""

    shape: tuple[int, int]
    windows: tuple[Window, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, shapes: Sequence[tuple[int, ...]], names: Sequence[str] = ("",)) -> Self:
        """Lay scenes of these shapes out in rows, which make about a square. Stored runs depend on the layout.

        Example:
            >>> Canvas.of([(30, 20), (10, 20)], ["east", "west"]).windows[1]
            (slice(0, 10, None), slice(32, 52, None))
        """
        side = math.sqrt(sum(height * width for height, width in shapes))
        windows: list[Window] = []
        top = left = 0
        for height, width in shapes:
            if left > 1.25 * side:
                top, left = _next_start(max(rows.stop for rows, _ in windows)), 0
            windows.append((slice(top, top + height), slice(left, left + width)))
            left = _next_start(left + width)
        shape = max(rows.stop for rows, _ in windows), max(columns.stop for _, columns in windows)
        return cls(shape, tuple(windows), tuple(names))

    @cached_property
    def bounds(self) -> np.ndarray:
        """Return each scene's top, left, height and width, as int64 (scenes, 4)."""
        spans = [(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in self.windows]
        return np.array([(top, left, bottom - top, right - left) for top, left, bottom, right in spans])

    @property
    def area(self) -> int:
        """Return the number of pixels in all scenes."""
        return int(self.bounds[:, 2:].prod(1).sum())

    @cached_property
    def scene_of_block(self) -> np.ndarray:
        """Return the number of the scene that each block belongs to, as int16 (H / BLOCK, W / BLOCK)."""
        numbers = np.zeros([-(-length // BLOCK) for length in self.shape], np.int16)
        for number, window in enumerate(self.windows):
            numbers[blocks_under(window)] = number
        return numbers

    def scene_of(self, pixels: np.ndarray) -> np.ndarray:
        """Return the number of each pixel's scene, as int16."""
        numbers = np.zeros(len(pixels), np.int16)
        if len(self.windows) == 1:
            return numbers
        for part in portions(len(pixels)):
            rows, columns = np.divmod(pixels[part], self.shape[1])
            numbers[part] = self.scene_of_block[rows // BLOCK, columns // BLOCK]
        return numbers

    def places(self, pixels: np.ndarray) -> np.ndarray:
        """Return each pixel's row and column within its scene, as int32 (N, 2).

        With several scenes there is a third coordinate, which keeps them far apart.
        """
        places = np.empty((len(pixels), 2 if len(self.windows) == 1 else 3), np.int32)
        for part in portions(len(pixels)):
            places[part, 0], places[part, 1] = np.divmod(pixels[part], self.shape[1])
            if len(self.windows) > 1:
                numbers = self.scene_of(pixels[part]).astype(np.int32)
                places[part, :2] -= self.bounds[numbers, :2]
                places[part, 2] = numbers * SCENE_SPACING
        return places

    def pixels_at(self, scene: int | np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the int64 flat indices of rows and columns within a scene, or each within its own."""
        top, left = self.bounds[scene, :2].T
        return (top + rows.astype(np.int64)) * self.shape[1] + left + columns

    def clusters(self, pixels: np.ndarray, side: int, margin: int) -> Iterator[tuple[np.ndarray, Window]]:
        """Group pixels by the squares of a `side` that cover each scene, for work that goes a window at a time.

        Yield the indices within `pixels` of each group, and the window of the canvas that holds them with as much of
        the `margin` as their scene has.
        """
        for part in portions(len(pixels)):
            places, numbers = self.places(pixels[part]), self.scene_of(pixels[part])
            corners = self.pixels_at(numbers, *(places[:, :2] // side).T)
            order = np.argsort(corners, kind="stable")
            for members in np.split(order, np.flatnonzero(np.diff(corners[order])) + 1):
                scene = self.windows[numbers[members[0]]]
                rows, columns = (_around(places[members, axis], margin, scene[axis]) for axis in (0, 1))
                yield members + part.start, (rows, columns)

    def within(self, pixels: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of pixels, counted from the top left of a window."""
        rows, columns = np.divmod(pixels, self.shape[1])
        return rows - window[0].start, columns - window[1].start


def blocks_under(window: Window) -> Window:
    """Return the rows and columns of the blocks that a window of pixels touches."""
    rows, columns = (slice(span.start // BLOCK, -(-span.stop // BLOCK)) for span in window)
    return rows, columns


def portions(count: int, size: int = _PIXELS_AT_ONCE) -> Iterator[slice]:
    """Yield slices that cover so many pixels, each few enough that its temporaries do not matter."""
    for start in range(0, count, size):
        yield slice(start, min(start + size, count))


def _next_start(end: int) -> int:
    return -(-(end + _GAP) // BLOCK) * BLOCK


def _around(positions: np.ndarray, margin: int, scene: slice) -> slice:
    first, last = scene.start + int(positions.min()), scene.start + int(positions.max())
    return slice(max(first - margin, scene.start), min(last + margin + 1, scene.stop))
