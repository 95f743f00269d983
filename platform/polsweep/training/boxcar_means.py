"""Boxcar means of a scene at chosen pixels, computed a window at a time, for the controls."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from polsweep.data.canvas import portions
from polsweep.data.labelled import LabelledScene
from polsweep.data.scene import Window
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.stacks import split_layers

_WINDOW_SIDE, _VALUES_AT_ONCE = 256, 2**20


class BoxcarMeans:
    """Gives the means over squares of several `sides`. No mean leaves its scene, or its `tile` if there are tiles."""

    def __init__(self, scene: LabelledScene, sides: list[int], tile: int | None) -> None:
        self._scene, self._sides, self._tile = scene, sides, tile

    def batches(self, pixels: np.ndarray) -> Iterator[tuple[slice, list[Tensor]]]:
        """Yield parts of `pixels` that are small enough for any scene, each with what `at` gives for it."""
        for part in portions(len(pixels), _VALUES_AT_ONCE // len(self._scene.channels)):
            yield part, self.at(pixels[part])

    def at(self, pixels: np.ndarray) -> list[Tensor]:
        """Return for each layer the complex64 (N, sides, channels) means at the flat int64 (N,) `pixels`."""
        scene, tile = self._scene, self._tile
        means = [torch.empty(len(pixels), len(self._sides), size, dtype=torch.complex64) for size in scene.layer_sizes]
        side, margin = (tile * -(-_WINDOW_SIDE // tile), 0) if tile else (_WINDOW_SIDE, max(self._sides) // 2)
        for members, window in scene.canvas.clusters(pixels, side, margin):
            if tile:
                window = self._whole_tiles(window, pixels[members[:1]], tile)
            rows, columns = scene.canvas.within(pixels[members], window)
            layers = split_layers(torch.from_numpy(scene.values[window]), scene.layer_sizes)
            for found, values in zip(means, layers, strict=True):
                found[members] = torch.stack([self._means(values, each, rows, columns) for each in self._sides], 1)
        return means

    def _whole_tiles(self, window: Window, pixel: np.ndarray, tile: int) -> Window:
        """Widen a window to the edges of the tiles, which start at the corner of the scene that holds the `pixel`."""
        canvas = self._scene.canvas
        rows, columns = (
            slice(span.start - (span.start - scene.start) % tile, span.stop + (scene.start - span.stop) % tile)
            for span, scene in zip(window, canvas.windows[canvas.scene_of(pixel)[0]], strict=True)
        )
        return rows, columns

    def _means(self, values: Tensor, side: int, rows: np.ndarray, columns: np.ndarray) -> Tensor:
        if not (tile := self._tile):
            return boxcar(values, side)[rows, columns]
        tiles = values.unflatten(1, (-1, tile)).unflatten(0, (-1, tile)).transpose(1, 2).contiguous()
        return boxcar(tiles, side)[rows // tile, columns // tile, rows % tile, columns % tile]
