"""Whether two rasters of one size lie on the same ground."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from polsweep.data.geometry.crs import converted, crs_name, earthly_crs
from polsweep.data.geometry.georeference import Georeference
from polsweep.errors import InputError

# Programs disagree by half a pixel on whether a grid starts at a pixel's corner or at its centre.
TOLERANCE_PIXELS = 0.75


def grid_difference(
    theirs: Georeference | None, ours: Georeference | None, shape: tuple[int, int], tolerance: float = TOLERANCE_PIXELS
) -> str | None:
    """Return in words how a raster of `shape` on the grid `theirs` misses the grid `ours`.

    The result is None if they agree within `tolerance` pixels, or if either has no position. Positions are compared
    on the ground, so it does not matter how a coordinate system is spelled.
    """
    if theirs is None or ours is None or theirs == ours:
        return None
    their_fit, our_fit = _affine_fit(theirs), _affine_fit(ours)
    if their_fit is None or our_fit is None:
        return None
    (their_matrix, their_error), (our_matrix, our_error) = their_fit, our_fit
    corners = np.array([[0, shape[1], 0, shape[1]], [0, 0, shape[0], shape[0]], [1, 1, 1, 1]], float)
    their_crs, our_crs = earthly_crs(theirs.crs), earthly_crs(ours.crs)
    ground, expected = converted((their_matrix @ corners).T, their_crs, our_crs).T, our_matrix @ corners
    offsets = ground - expected
    if our_crs and our_crs.is_geographic:
        offsets[0] = (offsets[0] + 180) % 360 - 180
    apart = np.abs(np.linalg.solve(our_matrix[:, :2], offsets)).max()

    if _share_points(theirs, ours):
        tolerance += 2
    elif theirs.points or ours.points:
        # Control points follow the relief, which no affine map does.
        tolerance += 3 * (their_error + our_error) + 0.01 * max(shape)
    if apart <= tolerance:
        return None
    distance = f"up to {apart:,.1f} pixels away" if np.isfinite(apart) else "elsewhere"
    if their_crs and our_crs and their_crs != our_crs:
        return f"{distance}, in {crs_name(their_crs)} and not {crs_name(our_crs)}"
    return distance


def require_one_grid(
    places: Mapping[Path, Georeference], shape: tuple[int, int], tolerance: float = TOLERANCE_PIXELS
) -> None:
    """Refuse the files of a scene if any lies on another grid than the first."""
    files = list(places)
    for file in files[1:]:
        if difference := grid_difference(places[file], places[files[0]], shape, tolerance):
            raise InputError(
                f"In {file.parent}, {files[0].name} and {file.name} lie on different map grids: the second is "
                f"{difference}. Export all files of the scene on one grid."
            )


def _affine_fit(place: Georeference) -> tuple[np.ndarray, float] | None:
    """Return the (2, 3) matrix from (column, row, 1) to (x, y), and how many pixels control points stray from it."""
    if place.transform:
        matrix, misses = np.reshape(place.transform, (2, 3)), np.zeros((2, 1))
    else:
        pixels = np.array([(point.column, point.row, 1) for point in place.points]).reshape(-1, 3)
        ground = np.array([(point.x, point.y) for point in place.points])
        if len(pixels) < 3 or not np.isfinite(ground).all() or np.linalg.matrix_rank(pixels) < 3:
            return None
        if (crs := earthly_crs(place.crs)) and crs.is_geographic:
            ground[:, 0] = np.unwrap(ground[:, 0], period=360)
        matrix = np.linalg.lstsq(pixels, ground)[0].T
        misses = matrix @ pixels.T - ground.T
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:, :2]) < 2:
        return None
    return matrix, float(np.abs(np.linalg.solve(matrix[:, :2], misses)).max())


def _share_points(theirs: Georeference, ours: Georeference) -> bool:
    """Return whether both have control points at the same pixels or coordinates, so that their fits err alike."""
    if not theirs.points or len(theirs.points) != len(ours.points):
        return False
    is_same = np.isclose(np.array(theirs.points), np.array(ours.points), rtol=1e-9)
    return bool(is_same[:, :2].all() or is_same[:, 2:4].all())
