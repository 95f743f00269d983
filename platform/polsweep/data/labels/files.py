"""Reads label maps: .mat, .npy, GeoTIFF, ENVI, and grey, palette or RGB images."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.labels.envi_classes import class_colours, class_names, envi_files
from polsweep.data.labels.fields import strips
from polsweep.data.labels.label_map import BLANK, LabelMap
from polsweep.data.readers.envi import Header
from polsweep.data.readers.planes import files_in, reading, require_file
from polsweep.data.scene import Window
from polsweep.errors import InputError

MAX_LABEL_PIXELS = 500_000_000

NeededPart = Callable[[Georeference, tuple[int, int]], Window | None]
"""Such a function takes a raster's position and size, and returns the window to read, or None for all of it."""

_IMAGE_FORMATS = {".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".pgm": "PPM", ".ppm": "PPM"}


def read_integer_map(path: Path) -> np.ndarray:
    """Return the int32 (H, W) numbers in an image or array, with 0 for NaN, transparent and no-data pixels."""
    return read_label_map(Path(path)).numbers()


def read_label_map(file: Path, variable: str | None = None, needed_part: NeededPart | None = None) -> LabelMap:
    """Read a raster of labels, or the `needed_part` of a GeoTIFF that has a position."""
    require_file(file)
    suffix = file.suffix.lower()
    if suffix in _IMAGE_FORMATS:
        return _read_image(file)
    if suffix in (".tif", ".tiff"):
        return _read_geotiff(file, needed_part)
    if suffix in (".mat", ".npy"):
        return _read_array(file, variable)
    if found := envi_files(file):
        return _read_envi(*found)
    raise InputError(
        f"Cannot read labels from {file}. Save them as PNG, BMP, GeoTIFF, ENVI with its .hdr, .mat or .npy "
        "(JPEG would blur the classes). 'labels' also takes polygons or points in a .gpkg, .shp, .geojson or .csv "
        "file; unpack archives first."
    )


def _read_image(file: Path) -> LabelMap:
    from PIL import Image

    with (
        reading(file, "a label image"),
        # Pillow warns from half its limit on, which the labels of a real scene reach.
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(file, formats=sorted(set(_IMAGE_FORMATS.values()))) as image,
    ):
        place = _place_beside(file, str(image.format))
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            values = np.array(image, np.int32)
            if image.has_transparency_data:
                values[np.asarray(image.convert("RGBA"))[..., 3] == 0] = BLANK
            palette = _palette(dict(enumerate(colours.tolist())), values)
            return LabelMap(file, values, palette=palette, georeference=place)
        return replace(_from_samples(file, np.asarray(image)), georeference=place)


def _place_beside(file: Path, format: str) -> Georeference | None:
    """Return the position that a world file (.pgw, .wld) or GDAL's .aux.xml gives an image."""
    suffix = file.suffix.lower()
    endings = (f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld", f"{suffix}.aux.xml")
    beside = {path.name.lower() for path in files_in(file.parent)}
    if not any(file.stem.lower() + ending in beside for ending in endings):
        return None
    from polsweep.data.readers.geotiff import georeference_of, open_raster

    with open_raster(file, "PNM" if format == "PPM" else format) as raster:
        return _real_place(georeference_of(raster))


def _real_place(place: Georeference | None) -> Georeference | None:
    """Return the position, or None for the grid that merely counts pixels, which a GIS gives to unplaced images."""
    if place and place.transform and not place.crs:
        across, _, west, _, down, _ = place.transform
        if across == 1 and abs(down) == 1 and abs(west) <= 1:
            return None
    return place


def _read_envi(header: Header, file: Path) -> LabelMap:
    _check_size(file, header.shape)
    fields = header.fields
    samples = header.stored_plane(file).read(slice(None), slice(None))
    no_data = fields.number("data ignore value") if "data ignore value" in fields else None
    stored = _from_raster(file, samples, no_data, _real_place(header.georeference()))
    return replace(stored, palette=_palette(class_colours(fields), stored.values), names=class_names(fields))


def _read_geotiff(file: Path, needed_part: NeededPart | None) -> LabelMap:
    from rasterio.enums import ColorInterp

    from polsweep.data.readers.geotiff import georeference_of, open_raster

    with open_raster(file) as raster, reading(file, "a label raster"):
        place, window = _real_place(georeference_of(raster)), (slice(0, raster.height), slice(0, raster.width))
        if place and needed_part and (part := needed_part(place, raster.shape)):
            place, window = place.regridded(part[0].start, part[1].start), part
        spans = tuple((span.start, span.stop) for span in window)
        _check_size(file, tuple(stop - start for start, stop in spans))
        has_palette = raster.colorinterp[0] == ColorInterp.palette
        # A class map from `predict` has its confidence in a second band.
        samples = raster.read(1, window=spans) if has_palette else np.moveaxis(raster.read(window=spans), 0, -1)
        stored = _from_raster(file, samples, raster.nodata, place)
        return replace(stored, palette=_palette(raster.colormap(1), stored.values)) if has_palette else stored


def _from_raster(file: Path, samples: np.ndarray, no_data: float | None, place: Georeference | None) -> LabelMap:
    if no_data is not None and not (abs(no_data) < 2**31 and no_data == int(no_data)):
        samples, no_data = np.where(samples == no_data, np.nan, samples), None
    stored = _from_samples(file, samples)
    return replace(stored, no_data=None if no_data is None else int(no_data), georeference=place)


def _read_array(file: Path, variable: str | None) -> LabelMap:
    from polsweep.data.readers.stored_arrays import choose_array, stored_arrays

    arrays = stored_arrays(file)
    maps = {name: array for name, array in arrays.items() if sum(length > 1 for length in array.shape) >= 2}
    flat = {name: array for name, array in maps.items() if len(array.shape) == 2}
    _, array = choose_array(arrays if variable else flat or maps or arrays, variable, file, "labels_variable")
    _check_size(file, array.shape)
    samples = array.read(())
    return _from_samples(file, samples[0] if samples.ndim == 3 and len(samples) == 1 else samples)


def _check_size(file: Path, shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_LABEL_PIXELS:
        raise InputError(f"{file} has more than {MAX_LABEL_PIXELS:,} pixels. Crop it to the labelled part.")


def _palette(entries: Mapping[int, Iterable[int]], values: np.ndarray) -> dict[int, str]:
    """Return colours by index, or none for a ramp of greys from black upwards, which only repeats the indices."""
    palette = {index: "#" + bytes(entry)[:3].hex() for index, entry in entries.items()}
    highest = values.max(initial=0)
    used = [colour for index, colour in palette.items() if index <= highest]
    is_grey = all(colour[1:] == colour[1:3] * 3 for colour in palette.values())
    return {} if is_grey and used[:1] == ["#000000"] and used == sorted(used) else palette


def _is_fill(numbers: np.ndarray) -> np.ndarray:
    """Return where numbers are NaN, or fills too large for a class: the ends of a wide type, 1e20 or -3.4e38."""
    if numbers.dtype.itemsize < 4:
        return np.isnan(numbers)
    sizes = np.abs(numbers, dtype=np.float32 if numbers.dtype.kind != "f" else None)
    return ~(sizes < 9e18) | (numbers == 2**32 - 1)


def _from_samples(file: Path, samples: np.ndarray) -> LabelMap:
    """Return the label map of (H, W) numbers, or of (H, W, n) grey or RGB samples with or without alpha."""
    if samples.ndim == 2:
        samples = samples[..., None]
    if (
        samples.ndim != 3
        or samples.dtype.kind not in "biuf"
        or samples.shape[2] > (4 if samples.dtype == np.uint8 else 1)
    ):
        raise InputError(
            f"{file} holds {samples.dtype} values of shape {samples.shape}. "
            "Labels are one whole number per pixel, or an 8-bit RGB image."
        )
    values, is_colour = np.empty(samples.shape[:2], np.int32), False
    if samples.shape[2] >= 3:
        is_colour = any(_has_colour(samples[rows]) for rows in strips(samples.shape))
    for rows in strips(samples.shape):
        values[rows] = _codes(file, samples[rows], is_colour)
    return LabelMap(file, values, is_colour)


def _is_blank(samples: np.ndarray) -> np.ndarray:
    has_alpha = samples.shape[2] in (2, 4)
    return samples[..., -1] == 0 if has_alpha else _is_fill(samples[..., 0])


def _has_colour(samples: np.ndarray) -> bool:
    return bool((samples[..., 1:3] != samples[..., :1])[~_is_blank(samples)].any())


def _codes(file: Path, samples: np.ndarray, is_colour: bool) -> np.ndarray:
    blank = _is_blank(samples)
    numbers = np.where(blank, 0, samples[..., 0])
    with np.errstate(invalid="ignore"):
        values = numbers.astype(np.int32)
    if (values != numbers).any():
        raise InputError(f"{file} holds values such as {numbers[values != numbers][0]}. Labels must be whole numbers.")
    if is_colour:
        values = values << 16 | samples[..., 1].astype(np.int32) << 8 | samples[..., 2]
    values[blank] = BLANK
    return values
