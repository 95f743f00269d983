"""Turns polygons and points into a map of fields, in six bytes a pixel."""

import numpy as np
import shapely

from polsweep.data.labels.fields import strips
from polsweep.data.labels.label_map import UNLABELLED
from polsweep.data.readers.geotiff import allowing_no_grid


def rasterise(shapes: np.ndarray, classes: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, int]:
    """Return each pixel's index into `shapes`, int32 with -1 for none, and how many pixels two classes claim.

    A polygon claims the pixels whose centres it holds, and a point the pixel that it lies in. A pixel that two classes
    claim goes to neither. Within a class the largest shape wins, so a point or polygon inside another joins it.

    Args:
        shapes: Polygons and points that touch the scene, in pixels (column, row).
        classes: The int16 class of each shape.
        shape: The scene's rows and columns.
    """
    # With shapes ranked by class, a pixel is contested if its highest and its lowest claim differ in class.
    order = np.lexsort((*shapely.bounds(shapes).T, shapely.area(shapes).round(2), classes))
    shapes, classes = shapes[order], classes[order]
    highest, lowest_class = np.full(shape, UNLABELLED, np.int32), np.full(shape, classes.max(), np.int16)
    is_point = shapely.get_dimensions(shapes) == 0
    columns, rows = np.floor(shapely.get_coordinates(shapes[is_point])).astype(int).T
    np.maximum.at(highest, (rows, columns), np.flatnonzero(is_point))
    np.minimum.at(lowest_class, (rows, columns), classes[is_point])

    polygons, contested = shapely.STRtree(np.where(is_point, None, shapes)), 0  # type: ignore[call-overload]
    for strip in strips(shape, least_rows=128):
        top = highest[strip]
        if len(ranks := np.sort(polygons.query(shapely.box(0, strip.start, shape[1], strip.stop)))):
            last, first = _last_and_first(shapes, ranks, strip, shape[1])
            np.maximum(top, last, out=top)
            np.minimum(lowest_class[strip], classes[first], out=lowest_class[strip], where=first != UNLABELLED)
        is_claimed = top != UNLABELLED
        is_contested = is_claimed & (classes[top] != lowest_class[strip])
        contested += int(is_contested.sum())
        top[:] = np.where(is_claimed & ~is_contested, order[top], UNLABELLED)
    return highest, contested


def _last_and_first(shapes: np.ndarray, ranks: np.ndarray, rows: slice, width: int) -> list[np.ndarray]:
    """Return for some rows of pixels the last and the first of the polygons at `ranks` that holds each, or -1."""
    from rasterio import Affine
    from rasterio.features import rasterize

    polygons = [(shapes[rank].__geo_interface__, rank) for rank in ranks.tolist()]
    # GDAL gives a centre that lies exactly on a level edge to both neighbours, so no centre may.
    grid = Affine.translation(2e-5, rows.start + 3e-5)
    with allowing_no_grid():
        return [
            rasterize(ordered, (rows.stop - rows.start, width), fill=UNLABELLED, transform=grid, dtype="int32")
            for ordered in (polygons, polygons[::-1])
        ]
