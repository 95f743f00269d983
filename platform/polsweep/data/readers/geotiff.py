"""GeoTIFF bands as planes: complex samples, I/Q pairs, amplitudes and phases, or real matrix elements."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from polsweep.data.geometry.georeference import ControlPoint, Georeference
from polsweep.data.readers.channels import BAND_HELP, Channel, named_bands, part_of, recognise
from polsweep.data.readers.planes import Plane, reading
from polsweep.data.readers.snap import Band, bands_of, embedded_document
from polsweep.errors import InputError

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SAMPLE_SIDE = 64
_CACHE_BYTES = 256 * 2**20


def bounded_cache() -> rasterio.Env:
    """Return a context for a pass over a whole scene. By default GDAL caches up to 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES)


def allowing_no_grid() -> AbstractContextManager[object]:
    """Return a context in which rasterio does not warn of scenes in radar geometry, which have no map grid."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


def open_raster(file: Path, driver: str = "GTiff") -> DatasetReader:
    """Open a raster with one driver, so that a file that only claims to be a TIFF opens no other files or URLs."""
    _check_side_files(file)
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


def _check_side_files(file: Path) -> None:
    """Refuse a mask or overviews beside the file that are no TIFF, since GDAL would open them with any driver."""
    for suffix in (".msk", ".MSK", ".ovr", ".OVR"):
        if (side := file.with_name(file.name + suffix)).is_file():
            with side.open("rb") as stream:
                if stream.read(4) not in _TIFF_SIGNATURES:
                    raise InputError(f"{side} belongs to {file.name}, but is not a TIFF. Move it away.")


def georeference_of(raster: DatasetReader) -> Georeference | None:
    points, points_crs = raster.gcps
    if not raster.transform.is_identity:
        return Georeference(raster.crs.to_wkt() if raster.crs else None, tuple(raster.transform)[:6])
    if points and points_crs:
        ground = tuple(ControlPoint(point.row, point.col, point.x, point.y, point.z or 0.0) for point in points)
        return Georeference(points_crs.to_wkt(), points=ground)
    return None


@dataclass(frozen=True)
class GeoTiff:
    planes: list[tuple[Channel, Plane]]
    place: Georeference | None
    snap_document: Element | None


def holds_several_channels(file: Path) -> bool:
    """Return whether a file has more than the one complex band, or the two real ones, that a channel takes."""
    with open_raster(file) as raster:
        described = {channel.element for text in raster.descriptions if (channel := recognise(text or ""))}
        if described:
            return len(described) > 1
        return raster.count > (1 if raster.dtypes[0].startswith("complex") else 2)


def read_geotiff(file: Path, bands: Sequence[str] | None) -> GeoTiff:
    """Return a file's planes, named by `bands`, their descriptions, SNAP's document, or else the file's name."""
    raster, document = open_raster(file), embedded_document(file)
    planes = [_plane(raster, file, index) for index in raster.indexes]
    described = [recognise(description or "") for description in raster.descriptions]
    if document is not None and (snap_bands := _snap_bands(document, raster.count, file)):
        planes = [plane.without(band.no_data) for plane, band in zip(planes, snap_bands, strict=True)]
        if not any(described):
            described = [band.channel for band in snap_bands]
    of_file = recognise(file.stem)
    if bands:
        named = list(zip(named_bands(bands, raster.count, file), planes, strict=True))
    elif of_file and raster.count == 1:
        named = [(of_file, planes[0])]
    elif any(described):
        named = [(channel, plane) for channel, plane in zip(described, planes, strict=True) if channel]
    elif of_file and raster.count == 2 and not planes[0].is_complex:
        parts = [part_of(description or "") for description in raster.descriptions]
        if not all(parts):
            parts = ["real", "imag"]
            for plane in planes:
                _check_signed(plane)
        named = [(of_file._replace(part=part), plane) for part, plane in zip(parts, planes, strict=True)]
    else:
        raise InputError(f"{file} has {raster.count} {raster.dtypes[0]} band(s) without names. {BAND_HELP}")
    return GeoTiff(named, georeference_of(raster), document)


def _snap_bands(document: Element, count: int, file: Path) -> list[Band]:
    """Return SNAP's entry for each of the `count` bands, if it has them. Only some writers store virtual bands."""
    with reading(file, "a GeoTIFF of SNAP's"):
        listed = bands_of(document)
    stored = listed if len(listed) == count else [band for band in listed if not band.is_virtual]
    return stored if len(stored) == count else []


def _plane(raster: DatasetReader, file: Path, index: int) -> Plane:
    with rasterio.Env():  # Outside one, GDAL prints what it thinks of SNAP's tags.
        has_mask = MaskFlags.per_dataset in raster.mask_flag_enums[index - 1]

    def read(rows: slice, columns: slice) -> np.ndarray:
        window = Window.from_slices(rows, columns)
        with reading(file, "a GeoTIFF"):
            values = raster.read(index, window=window)  # In its own type: asking for floats would drop the phase.
            return np.where(raster.read_masks(index, window=window), values, np.nan) if has_mask else values

    band = f"band {index} '{text}'" if (text := raster.descriptions[index - 1]) else f"band {index}"
    plane = Plane(file, raster.shape, raster.dtypes[index - 1].startswith("complex"), read, band)
    return plane.without(raster.nodatavals[index - 1]).scaled(raster.scales[index - 1], raster.offsets[index - 1])


def _check_signed(plane: Plane) -> None:
    """Refuse a band that has one sign only, and so is an amplitude or in decibels. I and Q take both signs."""
    height, width = plane.shape
    sample = plane.read(slice(height // 2, min(height // 2 + _SAMPLE_SIDE, height)), slice(0, width))
    if (sample > 0).any() != (sample < 0).any():
        raise InputError(
            f"The two bands of {plane.file} do not look like I and Q: one never changes sign. "
            "If they are amplitude and phase, give the bands these descriptions, or export complex samples."
        )
