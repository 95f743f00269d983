"""Converts between a raster's pixels and the ground, by its map grid or by its control points."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from polsweep.data.geometry.crs import converted, describe_extent, earthly_crs, near_longitude, parse_crs
from polsweep.data.geometry.georeference import Georeference
from polsweep.errors import InputError

if TYPE_CHECKING:
    from rasterio.crs import CRS

Mapping = Callable[[np.ndarray], np.ndarray]
"""Such a function takes (n, 2) positions to (n, 2) others."""

_MOST_CONTROL_POINTS = 1000
_LATTICE_SIDE = 33


class Locator:
    """A locator places a raster of `shape`. Pixel positions are (column, row), from its outer corner at (0, 0).

    Between control points it follows a thin-plate spline, which passes through each of them.
    """

    def __init__(self, place: Georeference, shape: tuple[int, int]) -> None:
        self.shape, self.crs = shape, earthly_crs(place.crs)
        self._working_crs = self.crs
        if place.transform:
            self._to_ground, self._to_pixels = self._by_grid(place.transform)
        else:
            self._to_ground, self._to_pixels = self._by_points(place)

    def to_pixels(self, ground: np.ndarray, crs: "CRS | None") -> np.ndarray:
        """Return the (n, 2) pixel positions of (n, 2) coordinates in `crs`. None stands for the raster's own."""
        return self._to_pixels(converted(ground, crs or self.crs, self._working_crs))

    def to_ground(self, pixels: np.ndarray, crs: "CRS | None") -> np.ndarray:
        """Return the (n, 2) coordinates in `crs` of (n, 2) pixel positions."""
        return converted(self._to_ground(pixels), self._working_crs, crs or self.crs)

    def footprint(self, crs: "CRS | None") -> np.ndarray:
        """Return the coordinates in `crs` of a lattice of points over the raster, as far as `crs` reaches."""
        across, down = (np.linspace(0, length, _LATTICE_SIDE) for length in self.shape[::-1])
        ground = self.to_ground(lattice(down, across), crs)
        ground = ground[np.isfinite(ground).all(axis=1)]
        crs = crs or self.crs
        if crs and crs.is_geographic and len(ground):
            return near_longitude(ground, ground[len(ground) // 2, 0])
        return ground

    def describe(self) -> str:
        """Return in words where the raster lies."""
        return describe_extent(self.footprint(self.crs), self.crs)

    def _by_grid(self, transform: tuple[float, ...]) -> tuple[Mapping, Mapping]:
        matrix, origin = np.reshape(transform, (2, 3))[:, :2].T, np.array(transform[2::3])
        if not np.isfinite(transform).all() or np.linalg.matrix_rank(matrix) < 2:
            raise InputError(f"The map grid {transform} gives its pixels no size. Export the raster again.")
        centre = np.array(self.shape[::-1]) / 2 @ matrix + origin

        def to_pixels(ground: np.ndarray) -> np.ndarray:
            if self.crs and self.crs.is_geographic:
                ground = near_longitude(ground, centre[0])
            return (ground - origin) @ np.linalg.inv(matrix)

        return lambda pixels: pixels @ matrix + origin, to_pixels

    def _by_points(self, place: Georeference) -> tuple[Mapping, Mapping]:
        from scipy.interpolate import RBFInterpolator

        points = np.array([(point.column, point.row, point.x, point.y) for point in place.points]).reshape(-1, 4)
        points = points[np.isfinite(points).all(axis=1)]
        for part in (slice(0, 2), slice(2, 4)):  # A spline cannot take a position twice.
            points = points[np.unique(points[:, part], axis=0, return_index=True)[1]]
        points = points[:: len(points) // _MOST_CONTROL_POINTS + 1]
        pixels, ground = points[:, :2], points[:, 2:]
        if len(points) < 3 or np.linalg.matrix_rank(pixels - pixels[0]) < 2:
            raise InputError(
                f"{len(points)} control point(s) on one line cannot locate a raster. Geocode it, or give labels and "
                "masks of the scene's size."
            )
        if self.crs and self.crs.is_geographic:
            # In metres about one of the points, the date line and the poles are like any other place.
            longitude, latitude = ground[len(ground) // 2]
            self._working_crs = parse_crs(f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84")
            ground = converted(ground, self.crs, self._working_crs)
        # Radar pixels are far from square, so the spline from pixels starts at their best affine place on the ground.
        stretch = np.linalg.lstsq(pixels - pixels.mean(axis=0), ground - ground.mean(axis=0))[0]
        to_ground = RBFInterpolator(pixels @ stretch, ground)
        return lambda positions: to_ground(positions @ stretch), RBFInterpolator(ground, pixels)


def lattice(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the (len(rows) · len(columns), 2) pixel positions at which these rows and columns cross, row by row."""
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def snapped(pixels: np.ndarray) -> np.ndarray:
    """Return pixel positions without their rounding errors, which would decide on which side of an edge they fall."""
    return pixels.round(4)
