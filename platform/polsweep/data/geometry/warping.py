"""Resamples a raster of whole numbers onto another grid by nearest neighbour, a tile at a time."""

from itertools import product

import numpy as np

from polsweep.data.geometry.locator import Locator, lattice, snapped

_TILE_SIDE = 256
# Positions are converted at every 16th pixel, and interpolated between where that misses by less than this.
_STEP, _TOLERANCE_PIXELS = 16, 0.01


def covered_window(source: Locator, target: Locator) -> tuple[slice, slice] | None:
    """Return the rows and columns of `source` that hold all of it under `target`, or None if there are none."""
    pixels = source.to_pixels(target.footprint(source.crs), source.crs)
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if len(pixels) == 0:
        return None
    margin = 0.02 * np.ptp(pixels, axis=0) + 1
    left, top = np.floor(pixels.min(axis=0) - margin).clip(0, source.shape[::-1]).astype(int).tolist()
    right, bottom = np.ceil(pixels.max(axis=0) + margin).clip(0, source.shape[::-1]).astype(int).tolist()
    return (slice(top, bottom), slice(left, right)) if top < bottom and left < right else None


def warp_nearest(image: np.ndarray, source: Locator, target: Locator, fill: int) -> np.ndarray | None:
    """Return the value of `image` under the centre of each pixel of `target`, and `fill` where it does not reach.

    The result is None if it reaches no pixel.
    """
    result, is_reached = np.full(target.shape, fill, image.dtype), False
    for top, left in product(*(range(0, length, _TILE_SIDE) for length in target.shape)):
        tile = result[top : top + _TILE_SIDE, left : left + _TILE_SIDE]
        columns, rows = np.floor(snapped(_source_positions(source, target, top, left, tile.shape)))
        inside = (rows >= 0) & (rows < image.shape[0]) & (columns >= 0) & (columns < image.shape[1])
        tile[inside] = image[rows[inside].astype(int), columns[inside].astype(int)]
        is_reached |= bool(inside.any())
    return result if is_reached else None


def _source_positions(source: Locator, target: Locator, top: int, left: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (2, h, w) column and row in `source` of the centres of a tile's pixels."""

    def exact(pixels: np.ndarray) -> np.ndarray:
        centres = pixels + np.array([left, top]) + 0.5
        return source.to_pixels(target.to_ground(centres, source.crs), source.crs).T

    def exact_on(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return exact(lattice(rows, columns)).reshape(2, len(rows), len(columns))

    rows, columns = (np.arange(0, length + _STEP, _STEP) for length in shape)
    corners = exact_on(rows, columns)
    positions = _weights(shape[0], rows) @ np.nan_to_num(corners) @ _weights(shape[1], columns).T
    guessed = (corners[:, :-1, :-1] + corners[:, 1:, :-1] + corners[:, :-1, 1:] + corners[:, 1:, 1:]) / 4
    misses = np.abs(guessed - exact_on(rows[:-1] + _STEP / 2, columns[:-1] + _STEP / 2)).max(axis=0)
    is_curved = ~(misses < _TOLERANCE_PIXELS)
    if is_curved.any():
        redone = is_curved.repeat(_STEP, axis=0).repeat(_STEP, axis=1)[: shape[0], : shape[1]]
        positions[:, redone] = exact(np.argwhere(redone)[:, ::-1])
    return positions


def _weights(length: int, knots: np.ndarray) -> np.ndarray:
    """Return the (length, knots) matrix that interpolates linearly between evenly spaced knots."""
    return (1 - np.abs(np.arange(length)[:, None] - knots) / _STEP).clip(min=0)
