"""Recognises a scene's pixels in a crop or a copy of it, whatever its format, basis or gain.

A landmark is a block of stored pixels. Its key has a bit for each of 8 × 8 pixels, which says whether that pixel has
more total power than the mean of its left and right neighbours. Speckle makes keys unique, and they hold no values.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from polsweep.data.preprocessing import as_matrices
from polsweep.data.scene import Scene
from polsweep.polarimetry.bases import MATRIX_SIZE

SIDE = 8
_HEIGHT, _WIDTH = SIDE, SIDE + 2
_TILE = 256, 1024
# A key with fewer bits of either value comes from a flat or empty place, which any scene may have.
_FEWEST_BITS = 16
_MOST_PLACES_OF_A_KEY = 4
_SIEVE = 2**20 - 3


def _keys(layer: Scene, rows: slice, columns: slice) -> np.ndarray:
    """Return the uint64 (h, w) keys of the blocks that start in a window, as far as they end inside the scene."""
    if layer.basis == "S2" and layer.polarisations > 1:
        layer = as_matrices(layer)
    values = layer.read(slice(rows.start, rows.stop + _HEIGHT - 1), slice(columns.start, columns.stop + _WIDTH - 1))
    height, width = values.shape[0] - _HEIGHT + 1, values.shape[1] - _WIDTH + 1
    if min(height, width) < 1:
        return np.zeros((0, 0), np.uint64)
    powers = np.abs(values) ** 2 if layer.basis == "S2" else values[..., : MATRIX_SIZE[values.shape[-1]]].real
    total = sum(np.moveaxis(powers, -1, 0))
    bits = (2 * total[:, 1:-1] > total[:, :-2] + total[:, 2:]).view(np.uint8)  # type: ignore[index]
    lines = np.bitwise_or.reduce([bits[:, place : place + width] << place for place in range(SIDE)])
    return np.stack([lines[row : row + height] for row in range(SIDE)], -1).view("<u8")[..., 0]


@dataclass(frozen=True)
class Landmarks:
    """The sorted int64 (N,) `keys` are those of the blocks at the int32 (N, 2) `corners` of a scene of this `shape`."""

    keys: np.ndarray
    corners: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, scene: Scene, is_wanted: np.ndarray, most: int) -> Self:
        """Return up to about `most` landmarks, from every layer.

        Args:
            scene: The scene as it is stored.
            is_wanted: For each square of `SIDE` pixels, whether a landmark there would be of use.
            most: Beyond this number, landmarks lie farther apart.
        """
        step = math.ceil(math.sqrt(max(is_wanted.sum(), 1) * len(scene.each_layer) / most))
        wanted = (np.argwhere(is_wanted[::step, ::step]) * step * SIDE).astype(np.int32)
        tiles = wanted // _TILE @ [scene.shape[1], 1]
        keys, corners = [np.zeros(0, np.uint64)], [wanted[:0]]
        for tile in np.unique(tiles):
            own = wanted[tiles == tile]
            first = own.min(0)
            for layer in scene.each_layer:
                found = _keys(layer, *map(slice, first.tolist(), (own.max(0) + 1).tolist()))
                corners.append(own[(own - first < found.shape).all(1)])
                keys.append(found[*(corners[-1] - first).T])
        distinct, places, counts = np.unique(np.concatenate(keys).view(np.int64), return_index=True, return_counts=True)
        bits = np.bitwise_count(distinct.view(np.uint64))
        is_telling = (counts == 1) & (bits >= _FEWEST_BITS) & (bits <= SIDE**2 - _FEWEST_BITS)
        return cls(distinct[is_telling], np.concatenate(corners)[places[is_telling]], scene.shape)

    def offsets_in(self, scene: Scene) -> list[tuple[int, int]]:
        """Return the row and column of the landmarks' scene at which `scene` starts, if the two share pixels.

        A mosaic may have several.
        """
        sieve = np.zeros(_SIEVE, bool)
        sieve[self.keys % _SIEVE] = True
        hits = [np.zeros((0, 3), np.int64)]
        for layer in scene.each_layer:
            for rows, columns in scene.tiles(_TILE):
                keys = _keys(layer, rows, columns).view(np.int64)
                places = np.argwhere(sieve[keys % _SIEVE])
                places = places[np.isin(keys[*places.T], self.keys)]
                indices = np.searchsorted(self.keys, keys[*places.T])
                hits.append(np.column_stack([indices, self.corners[indices] - places - (rows.start, columns.start)]))
        found = np.unique(np.concatenate(hits), axis=0)
        found = found[np.bincount(found[:, 0])[found[:, 0]] <= _MOST_PLACES_OF_A_KEY]
        votes = Counter(map(tuple, found[:, 1:].tolist()))
        # A small crop may hold only one landmark.
        needed = 1 if math.prod(scene.shape) < 16 * math.prod(self.shape) / max(len(self.keys), 1) else 2
        return [offset for offset, count in votes.most_common() if count >= needed]
