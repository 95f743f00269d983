"""Moves features from their coordinate system onto the pixels of a scene."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from shapely import GeometryType

from polsweep.data.geometry.crs import crs_name, describe_extent, earthly_crs
from polsweep.data.geometry.georeference import Georeference
from polsweep.data.geometry.locator import Locator, snapped
from polsweep.data.labels.vectors.features import Features
from polsweep.data.scene import Scene
from polsweep.data.source import PIXELS, SceneSource
from polsweep.errors import InputError

if TYPE_CHECKING:
    from rasterio.crs import CRS

# A straight edge bends in another coordinate system, so it is cut into pieces of at most this share of the scene.
_LONGEST_EDGE = 1 / 200
_MARGIN = 0.05


@dataclass(frozen=True)
class Shapes:
    """These polygons and points touch the scene, and are in its pixels (column, row). Each is one field."""

    geometries: np.ndarray
    features: np.ndarray
    """Each shape has the index of the feature that it is a part of."""


def place_features(features: Features, grid: Scene, source: SceneSource) -> Shapes:
    """Return the parts of the features that touch the `grid`, which is the source's scene after crop and multilook."""
    parts, owners = _single_parts(features.geometries)
    _check_parts(parts, owners, features.file)
    locator, crs = _locate(features, parts, grid, source)
    near, kept = _near_footprint(parts, locator.footprint(crs), bool(crs and crs.is_geographic))
    coordinates, part_of = shapely.get_coordinates(near, return_index=True)
    pixels = snapped(locator.to_pixels(coordinates, crs)) if len(near) else coordinates
    is_placed = np.bincount(part_of, ~np.isfinite(pixels).all(axis=1), len(near)) == 0
    placed = shapely.set_coordinates(near, np.nan_to_num(pixels))
    is_on = is_placed & _touches(placed, grid.shape)
    if not is_on.any():
        raise _no_overlap(features.file, shapely.get_coordinates(parts), crs, locator)
    return Shapes(placed[is_on], owners[kept[is_on]])


def _single_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons, lines and points inside the geometries, and the index of the one that each came from."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    while (shapely.get_type_id(parts) >= GeometryType.MULTIPOINT).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        owners = owners[inner]
    is_kept = ~shapely.is_empty(parts)
    return parts[is_kept], owners[is_kept]


def _check_parts(parts: np.ndarray, owners: np.ndarray, file: Path) -> None:
    if len(parts) == 0:
        raise InputError(f"{file} holds no polygons or points. If it is open in a GIS, save the layer's edits.")
    if (is_line := shapely.get_dimensions(parts) == 1).any():
        raise InputError(
            f"Feature {owners[is_line][0] + 1} of {file} is a line, which has no inside. Remove the lines, or close or "
            "buffer them into polygons."
        )
    coordinates, part_of = shapely.get_coordinates(parts, return_index=True)
    if (is_broken := ~(np.abs(coordinates) < 1e12).all(axis=1)).any():
        raise InputError(f"Feature {owners[part_of[is_broken][0]] + 1} of {file} has impossible coordinates. Mend it.")


def _locate(features: Features, parts: np.ndarray, grid: Scene, source: SceneSource) -> tuple[Locator, "CRS | None"]:
    """Return the locator of the grid, and the system that the features' coordinates are in."""
    if source.label_crs == PIXELS:
        # A GIS draws an image without a position below its x axis.
        down = -1 if np.median(shapely.get_coordinates(parts)[:, 1]) < 0 else 1
        stored = Georeference(None, (1, 0, 0, 0, down, 0))
        return Locator(stored.regridded(*source.corner, *source.multilook), grid.shape), None
    if (place := grid.georeference()) is None:
        raise InputError(
            f"The scene has no position, so {features.file} cannot be placed on it. Geocode the scene, or, if the "
            "labels count its columns and rows, set 'label_crs: pixels' (--label-crs pixels)."
        )
    locator, crs = Locator(place, grid.shape), earthly_crs(source.label_crs or features.crs)
    if crs is None and source.label_crs:
        raise InputError(
            f"'label_crs' is {source.label_crs!r:.80}, which is no coordinate system that polsweep knows. Give a code "
            "such as EPSG:32631, WKT, a PROJ string, or the word pixels."
        )
    if crs is None and locator.crs:
        raise InputError(
            f"{features.file} does not say which coordinate system it is in. Name it with 'label_crs' (--label-crs): "
            f"the scene is in {crs_name(locator.crs)}, and a GPS gives EPSG:4326."
        )
    return locator, crs


def _near_footprint(parts: np.ndarray, footprint: np.ndarray, in_degrees: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the parts in a box round the footprint, cut to it and with short edges, and the index of each.

    Distant coordinates must not be converted: outside its zone, a projection can put them anywhere.
    """
    if len(footprint) == 0:
        return parts[:0], np.zeros(0, int)
    size = np.ptp(footprint, axis=0)
    low, high = footprint.min(axis=0) - _MARGIN * size, footprint.max(axis=0) + _MARGIN * size
    if in_degrees:
        low[1], high[1] = max(low[1], -90), min(high[1], 90)
    bounds = shapely.bounds(parts)
    found: dict[int, shapely.Geometry] = {}
    for turn in (0, -360, 360) if in_degrees else (0,):
        start, stop = low + np.array([turn, 0]), high + np.array([turn, 0])
        is_inside = (bounds[:, :2] >= start).all(axis=1) & (bounds[:, 2:] <= stop).all(axis=1)
        is_near = (bounds[:, :2] <= stop).all(axis=1) & (bounds[:, 2:] >= start).all(axis=1)
        for index in np.flatnonzero(is_near & ~is_inside).tolist():
            clipped = shapely.intersection(_repaired(parts[index]), shapely.box(*start, *stop))
            pieces, _ = _single_parts(np.array([clipped, found.get(index)], object))
            found[index] = shapely.multipolygons(pieces[shapely.get_dimensions(pieces) == 2])
        found |= {index: parts[index] for index in np.flatnonzero(is_inside).tolist()}
    near, kept = np.array(list(found.values()), object), np.array(list(found), int)
    is_kept = ~(shapely.is_missing(near) | shapely.is_empty(near))
    near, longest = near[is_kept], _LONGEST_EDGE * size.max()
    is_long = shapely.length(near) > 2 * longest
    near[is_long] = shapely.segmentize(_repaired(near[is_long]), longest)
    return near, kept[is_kept]


def _repaired(polygons: Any) -> Any:
    """Return valid polygons. Of one that crosses itself, GEOS would otherwise drop a lobe as it adds vertices."""
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def _touches(shapes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return which shapes, in pixels, reach into a scene of `shape`. Its last edges belong to the next pixels."""
    height, width = shape
    left, top, right, bottom = shapely.bounds(shapes).T
    touches = (left >= 0) & (top >= 0) & (right < width) & (bottom < height)
    may_cross = ~touches & (shapely.get_dimensions(shapes) == 2)
    inside = shapely.box(1e-3, 1e-3, width - 1e-3, height - 1e-3)
    shapely.prepare(inside)
    touches[may_cross] = shapely.intersects(inside, shapes[may_cross])
    return touches


def _no_overlap(file: Path, coordinates: np.ndarray, crs: "CRS | None", locator: Locator) -> InputError:
    advice = "Check 'label_crs' and 'crop', and that the labels are those of this scene."
    footprint, middle = locator.footprint(crs), np.median(coordinates, axis=0)
    if len(footprint) and ((footprint.min(axis=0) <= middle[::-1]) & (middle[::-1] <= footprint.max(axis=0))).all():
        advice = "Its x and y seem swapped: x is the longitude or easting. In a CSV, 'label_xy' chooses the columns."
    elif crs and crs.is_geographic and np.abs(middle).max() > 360:
        advice = "Those are not degrees: name their coordinate system with 'label_crs' (--label-crs)."
    return InputError(
        f"No feature of {file} overlaps the scene. They lie at {describe_extent(coordinates, crs)}, and the scene at "
        f"{locator.describe()}. {advice}"
    )
