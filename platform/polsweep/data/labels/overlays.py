"""Rasters that are laid over a scene: labels, masks and the regions of a split. Their size and position must fit."""

import numpy as np

from polsweep.data.geometry.grids import grid_difference
from polsweep.data.labels.label_map import LabelMap
from polsweep.data.scene import Scene, Window
from polsweep.errors import InputError


def check_position(stored: LabelMap, scene: Scene) -> None:
    """Refuse a raster of the scene's size that was made for other ground. One without a position passes."""
    if stored.georeference is None:
        return
    if difference := grid_difference(stored.georeference, scene.georeference(), scene.shape):
        raise InputError(
            f"{stored.file} has the scene's size but lies on another map grid: it is {difference}. Rasterise it with "
            "the scene's extent and coordinate system. If its pixels do match the scene's, save it without a "
            "position, as PNG or .npy."
        )


def part_under_crop(image: np.ndarray, stored: LabelMap, whole: Scene, window: Window) -> np.ndarray:
    """Return the part of `image` under the crop. It was made from `stored`, which covers the scene or just the crop."""
    cropped = whole.cropped(*window)
    if image.shape == whole.shape:
        check_position(stored, whole)
        return image[window]
    if image.shape == cropped.shape:
        check_position(stored, cropped)
        return image
    sizes = "{} × {}".format(*whole.shape)
    if cropped.shape != whole.shape:
        sizes += " (cropped: {} × {})".format(*cropped.shape)
    advice = "Give the map made for this scene."
    if image.shape[::-1] in (whole.shape, cropped.shape):
        advice = "It seems transposed: swap its axes."
    raise InputError(
        f"{stored.file} is {image.shape[0]} × {image.shape[1]} (rows × columns), but the scene is {sizes}. {advice}"
    )
