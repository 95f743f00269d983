"""The true areas of a scene's pixels, on the WGS 84 ellipsoid."""

from collections.abc import Callable

import numpy as np

from polsweep.data.geometry.crs import parse_crs
from polsweep.data.geometry.georeference import WGS84
from polsweep.data.geometry.locator import Locator, lattice
from polsweep.data.scene import Scene

_KNOTS = 33
_SQUARE_METRES_PER_HECTARE = 1e4


def pixel_hectares(scene: Scene) -> Callable[[slice, slice], np.ndarray] | None:
    """Return a function from a window to the float (h, w) areas of its pixels, or None if the scene has no position.

    A pixel's area varies over a grid in degrees, in most projections and in radar geometry. It is measured at a lattice
    of places, in an equal-area projection about the scene's centre, and interpolated between them.
    """
    from scipy.interpolate import RectBivariateSpline

    place = scene.georeference()
    if place is None or (locator := Locator(place, scene.shape)).crs is None:
        return None
    longitude, latitude = locator.to_ground(np.array([scene.shape[::-1]]) / 2, parse_crs(WGS84))[0]
    equal_area = parse_crs(f"+proj=laea +lon_0={longitude} +lat_0={latitude} +datum=WGS84")
    if equal_area is None:
        return None
    rows, columns = (np.linspace(0.5, max(length - 0.5, 1), _KNOTS) for length in scene.shape)
    across, down = (
        locator.to_ground(lattice(rows, columns) + half, equal_area)
        - locator.to_ground(lattice(rows, columns) - half, equal_area)
        for half in np.eye(2) / 2
    )
    areas = np.abs(across[:, 0] * down[:, 1] - across[:, 1] * down[:, 0]) / _SQUARE_METRES_PER_HECTARE
    if not np.isfinite(areas).all():
        return None
    spline = RectBivariateSpline(rows, columns, areas.reshape(_KNOTS, _KNOTS))
    return lambda *window: spline(*(np.arange(span.start, span.stop) + 0.5 for span in window))
