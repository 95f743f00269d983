"""GeoTIFF bands as planes: complex samples, I/Q pairs, or real matrix elements."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from polsweep.data.georeference import ControlPoint, Georeference
from polsweep.data.readers.channels import BAND_HELP, Channel, named_bands, recognise
from polsweep.data.readers.planes import Plane, reading
from polsweep.errors import InputError

_SAMPLE_SIDE = 64
_CACHE_BYTES = 256 * 2**20


def bounded_cache() -> rasterio.Env:
    """For a pass over a whole scene: by default GDAL keeps blocks until they fill 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES)


def allowing_no_grid() -> AbstractContextManager[object]:
    """Scenes in radar geometry have no map grid, which rasterio would warn of."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


def open_raster(file: Path, driver: str = "GTiff") -> DatasetReader:
    """Naming the driver keeps a file that only claims to be a TIFF from making GDAL open other files or URLs."""
    log, complaints = logging.getLogger("rasterio._env"), BufferingHandler(capacity=10**6)
    log.addHandler(complaints)
    with reading(file, "a GeoTIFF" if driver == "GTiff" else driver), allowing_no_grid():
        try:
            raster = rasterio.open(file.absolute(), driver=driver)
        finally:
            log.removeHandler(complaints)
        # Of tags cut off the end of a file, such as its map grid or no-data value, libtiff only warns.
        if any("IO error during reading" in record.getMessage() for record in complaints.buffer):
            raise EOFError("some of its tags lie beyond its end")
    return raster


def georeference_of(raster: DatasetReader) -> Georeference | None:
    points, points_crs = raster.gcps
    if not raster.transform.is_identity:
        return Georeference(raster.crs.to_wkt() if raster.crs else None, tuple(raster.transform)[:6])
    if points and points_crs:
        ground = tuple(ControlPoint(point.row, point.col, point.x, point.y, point.z or 0.0) for point in points)
        return Georeference(points_crs.to_wkt(), points=ground)
    return None


def geotiff_planes(file: Path, bands: Sequence[str] | None) -> tuple[list[tuple[Channel, Plane]], Georeference | None]:
    """Bands are named by `bands`, by their descriptions, or else by the file's name."""
    raster = open_raster(file)
    planes = [_plane(raster, file, index) for index in raster.indexes]
    described = [recognise(description or "") for description in raster.descriptions]
    of_file = recognise(file.stem)
    if bands:
        named = list(zip(named_bands(bands, raster.count, file), planes, strict=True))
    elif of_file and raster.count == 1:
        named = [(of_file, planes[0])]
    elif any(described):
        named = [(channel, plane) for channel, plane in zip(described, planes, strict=True) if channel]
    elif of_file and raster.count == 2 and not planes[0].is_complex:
        for plane in planes:
            _check_signed(plane)
        named = [(of_file._replace(part=part), plane) for part, plane in zip(("real", "imag"), planes, strict=True)]
    else:
        raise InputError(f"{file} has {raster.count} {raster.dtypes[0]} band(s) without names. {BAND_HELP}")
    return named, georeference_of(raster)


def _plane(raster: DatasetReader, file: Path, index: int) -> Plane:
    has_mask = MaskFlags.per_dataset in raster.mask_flag_enums[index - 1]

    def read(rows: slice, columns: slice) -> np.ndarray:
        window = Window.from_slices(rows, columns)
        with reading(file, "a GeoTIFF"):
            values = raster.read(index, window=window)  # In its own type: asking for floats would drop the phase.
            return np.where(raster.read_masks(index, window=window), values, np.nan) if has_mask else values

    plane = Plane(file, raster.shape, raster.dtypes[index - 1].startswith("complex"), read)
    return plane.without(raster.nodatavals[index - 1]).scaled(raster.scales[index - 1], raster.offsets[index - 1])


def _check_signed(plane: Plane) -> None:
    """Two unnamed bands could also be amplitude and phase, or decibels; I and Q each take both signs."""
    height, width = plane.shape
    sample = plane.read(slice(height // 2, min(height // 2 + _SAMPLE_SIDE, height)), slice(0, width))
    if (sample > 0).any() != (sample < 0).any():
        raise InputError(
            f"The two bands of {plane.file} do not look like I and Q: one never changes sign. "
            "If they are amplitude and phase, export complex samples instead."
        )
