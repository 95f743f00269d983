"""Coordinate systems: reading their names, and converting positions between them."""

import re
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rasterio.crs import CRS

_CODE = re.compile(r"(?:(?P<authority>[A-Z]\w*)\s*:\s*)?(?P<code>\d{1,9}|CRS\d\d)", re.IGNORECASE)


def parse_crs(text: str | None) -> "CRS | None":
    """Return the system of a code such as EPSG:32631, of WKT or of a PROJ string, or None if the text is none.

    GDAL's own parser is not used, because it would fetch a URL or open a file that the text names.
    """
    from rasterio import Env
    from rasterio.crs import CRS

    text = (text or "").strip()
    try:
        with Env():
            if match := _CODE.fullmatch(text):
                return CRS.from_authority((match["authority"] or "EPSG").upper(), match["code"].upper())
            return CRS.from_proj4(text) if text.startswith("+") else CRS.from_wkt(text)
    except ValueError:
        return None


def earthly_crs(text: str | None) -> "CRS | None":
    """Return the coordinate system, or None if it is missing, unreadable or not tied to the Earth."""
    crs = parse_crs(text)
    return crs if crs and (crs.is_geographic or crs.is_projected) else None


def crs_name(crs: "CRS") -> str:
    """Return a system's code, or else its PROJ string."""
    return ":".join(authority) if (authority := crs.to_authority()) else crs.to_proj4()


def converted(positions: np.ndarray, source: "CRS | None", target: "CRS | None") -> np.ndarray:
    """Return (n, 2) positions in the `target` system, or NaN if they lie outside its domain.

    Longitude comes before latitude. If either system is unknown, it is taken to be the other.
    """
    if not (source and target) or source == target or len(positions) == 0:
        return positions
    from rasterio._err import CPLE_BaseError
    from rasterio.warp import transform

    try:
        moved = np.array(transform(source, target, *positions.T)).T
    except CPLE_BaseError:
        return np.full(positions.shape, np.nan)
    return np.where(np.isfinite(moved), moved, np.nan)


def near_longitude(positions: np.ndarray, longitude: float) -> np.ndarray:
    """Return (n, 2) positions in degrees, each turned round the Earth to within 180° of `longitude`."""
    turns = np.round((positions[:, 0] - longitude) / 360)
    return np.column_stack([positions[:, 0] - 360 * turns, positions[:, 1]])


def describe_extent(positions: np.ndarray, crs: "CRS | None") -> str:
    """Return in words where (n, 2) positions lie, in their own coordinates and, if it differs, on the globe."""
    low, high = np.nanmin(positions, axis=0), np.nanmax(positions, axis=0)
    digits = 4 if crs and crs.is_geographic else 0
    words = f"x {low[0]:.{digits}f} to {high[0]:.{digits}f}, y {low[1]:.{digits}f} to {high[1]:.{digits}f}"
    if crs is None:
        return words
    words += f" in {crs_name(crs)}"
    longitude, latitude = converted(np.array([(low + high) / 2]), crs, parse_crs("EPSG:4326"))[0]
    if crs.is_projected and np.isfinite(longitude):
        words += f" (around longitude {longitude:.2f}, latitude {latitude:.2f})"
    return words
