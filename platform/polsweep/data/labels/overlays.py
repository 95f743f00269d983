"""Rasters that are laid over a scene: labels, masks and the regions of a split.

One that sits on a grid of the scene is used pixel for pixel. Any other is warped, if both have a position.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.geometry.grids import grid_difference
from polsweep.data.geometry.locator import Locator
from polsweep.data.geometry.warping import covered_window, warp_nearest
from polsweep.data.labels.files import read_label_map
from polsweep.data.labels.label_map import LabelMap
from polsweep.data.scene import Scene, Window
from polsweep.errors import InputError


def read_for(file: Path, grids: Sequence[Scene], variable: str | None = None) -> LabelMap:
    """Read a raster for a scene, whose `grids` run from the whole scene to the one that is wanted.

    Of a GeoTIFF on none of them only the part around the last is read, so it may be the map of a whole country.
    """

    def needed_part(place: Georeference, shape: tuple[int, int]) -> Window | None:
        ours = grids[-1].georeference()
        if ours is None or any(_fits(place, shape, grid) for grid in grids):
            return None
        source, target = Locator(place, shape), Locator(ours, grids[-1].shape)
        if (window := covered_window(source, target)) is None:
            raise _no_overlap(file, source, target)
        return window

    return read_label_map(file, variable, needed_part)


def sits_on(stored: LabelMap, grid: Scene) -> bool:
    """Return whether a raster has the grid's size and position. If either has no position, the size decides."""
    return _fits(stored.georeference, stored.values.shape, grid)


def warped(image: np.ndarray, stored: LabelMap, grid: Scene, fill: int) -> np.ndarray | None:
    """Return `image`, which was made from `stored`, on the grid, with `fill` outside it.

    The result is None if either has no position.
    """
    if stored.georeference is None or (ours := grid.georeference()) is None:
        return None
    source, target = Locator(stored.georeference, image.shape), Locator(ours, grid.shape)
    if (result := warp_nearest(image, source, target, fill)) is None:
        raise _no_overlap(stored.file, source, target)
    return result


def wrong_size(stored: LabelMap, whole: Scene, cropped: Scene) -> InputError:
    """Return the error for a raster that neither fits the scene nor can be warped."""
    height, width = stored.values.shape
    sizes = "{} × {}".format(*whole.shape)
    if cropped.shape != whole.shape:
        sizes += " (cropped: {} × {})".format(*cropped.shape)
    unplaced = "the scene" if stored.georeference else "the map"
    advice = f"Give the map made for this scene. Another grid cannot be warped, since {unplaced} has no position."
    if (width, height) in (whole.shape, cropped.shape):
        advice = "It seems transposed: swap its axes."
    return InputError(f"{stored.file} is {height} × {width} (rows × columns), but the scene is {sizes}. {advice}")


def _fits(place: Georeference | None, shape: tuple[int, ...], grid: Scene) -> bool:
    if shape != grid.shape:
        return False
    return place is None or grid_difference(place, grid.georeference(), grid.shape) is None


def _no_overlap(file: Path | str, source: Locator, target: Locator) -> InputError:
    return InputError(
        f"{file} does not overlap the scene. It lies at {source.describe()}, and the scene at {target.describe()}. "
        "Check its coordinate system, and 'crop'. If its pixels do match the scene's, save it without a position, as "
        "PNG or .npy."
    )
