"""Label maps: .mat, .npy, GeoTIFF, and grey, palette or RGB images."""

from collections.abc import Iterable, Mapping
from colorsys import hsv_to_rgb
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from polsweep.data.georeference import Georeference
from polsweep.data.readers.planes import reading, require_file
from polsweep.data.source import ClassStyle
from polsweep.errors import InputError

MAX_CLASSES = 254
MAX_LABEL_PIXELS = 500_000_000
UNLABELLED = -1

_IMAGE_FORMATS = {".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".pgm": "PPM", ".ppm": "PPM"}
_BLANK = np.iinfo(np.int32).min  # Stands for NaN and for transparent pixels.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class LabelClass:
    """`value` is the user's own class number, and `colour` is '#rrggbb'."""

    value: int
    name: str
    colour: str


@dataclass(frozen=True)
class LabelMap:
    """A label file as stored. `values` is int32 (H, W): class numbers, or 0xRRGGBB where `is_colour`."""

    file: Path
    values: np.ndarray
    is_colour: bool = False
    palette: Mapping[int, str] = field(default_factory=dict)
    no_data: int | None = None
    georeference: Georeference | None = None


def read_integer_map(path: Path) -> np.ndarray:
    """int32 (H, W): the numbers in an image or array, with 0 for NaN, transparent and no-data pixels."""
    stored = read_label_map(Path(path))
    if stored.is_colour:
        raise InputError(f"{path} is a colour image, but numbers are needed. Save it as a grey image, .npy or GeoTIFF.")
    return np.where((stored.values == _BLANK) | (stored.values == stored.no_data), 0, stored.values)


def read_label_map(file: Path, variable: str | None = None) -> LabelMap:
    require_file(file)
    suffix = file.suffix.lower()
    if suffix in _IMAGE_FORMATS:
        return _read_image(file)
    if suffix in (".tif", ".tiff"):
        return _read_geotiff(file)
    if suffix in (".mat", ".npy"):
        return _read_array(file, variable)
    raise InputError(
        f"Cannot read labels from {file}. Save them as PNG, BMP, GeoTIFF, .mat or .npy "
        "(JPEG would blur the classes; rasterise polygons onto the scene's grid first)."
    )


def index_classes(
    stored: LabelMap, unlabelled: Iterable[int | str] | None = None, styles: Mapping[int, ClassStyle] | None = None
) -> tuple[np.ndarray, tuple[LabelClass, ...]]:
    """Each pixel's class index, int16 (H, W) with -1 for unlabelled, and the classes in order of their numbers."""
    styles = styles or {}
    present = np.unique(stored.values)
    found = [code for code in present.tolist() if code != _BLANK]
    if len(found) > MAX_CLASSES + 1:
        raise InputError(
            f"{stored.file} holds {len(found):,} different values, but at most {MAX_CLASSES} classes are read. "
            "If it was resized or smoothed, export it again with nearest-neighbour resampling."
        )
    if unlabelled is None:
        ignored = _background(stored, found, styles)
    else:
        ignored = {code for mark in unlabelled for code in _codes_of(mark, stored, styles)}
    codes = [code for code in found if code not in ignored]
    numbers = _number_colours(stored, codes, styles) if stored.is_colour else {code: code for code in codes}
    codes.sort(key=numbers.__getitem__)

    classes = []
    for index, code in enumerate(codes):
        style = styles.get(numbers[code], ClassStyle())
        own_colour = _hex(code) if stored.is_colour else stored.palette.get(code)
        name = style.name or f"class {numbers[code]}"
        classes.append(LabelClass(numbers[code], name, style.colour or own_colour or default_colour(index)))
    indices = np.array([codes.index(code) if code in codes else UNLABELLED for code in present.tolist()], np.int16)
    return indices[np.searchsorted(present, stored.values)], tuple(classes)


def default_colour(index: int) -> str:
    """Hues a golden angle apart, so that any number of classes stay distinct."""
    shade = hsv_to_rgb((0.6 + index * _GOLDEN_RATIO) % 1, (0.75, 0.5, 0.9)[index % 3], (0.85, 0.95, 0.6)[index % 3])
    return "#" + bytes(round(255 * part) for part in shade).hex()


def _background(stored: LabelMap, found: list[int], styles: Mapping[int, ClassStyle]) -> set[int]:
    """The value that marks unlabelled pixels: 0 or black, unless the file or the named classes point to another."""
    if stored.is_colour:
        named = {int(style.colour[1:], 16) for style in styles.values() if style.colour}
        likely = {code for code in found if code in (0x000000, 0xFFFFFF)} - named
    else:
        likely = {
            code for code in found if code <= 0 or code == stored.no_data or stored.palette.get(code) == "#000000"
        }
        likely -= set(styles)
    if len(likely) > 1:
        marks = [f"'{_hex(code)}'" if stored.is_colour else str(code) for code in sorted(likely)]
        raise InputError(
            f"In {stored.file}, {' or '.join(marks)} could mark unlabelled pixels. "
            f"Say which with 'unlabelled' (--unlabelled), such as unlabelled: [{marks[0]}]."
        )
    return likely


def _codes_of(mark: int | str, stored: LabelMap, styles: Mapping[int, ClassStyle]) -> list[int]:
    if isinstance(mark, str):
        painted = [code for code, colour in stored.palette.items() if colour == mark]
        # A black and white RGB image is read as grey.
        grey = [int(mark[1:3], 16)] if not stored.palette and mark[1:] == mark[1:3] * 3 else []
        return [int(mark[1:], 16)] if stored.is_colour else painted + grey
    if not stored.is_colour or mark == 0:
        return [mark]
    if mark in styles and (colour := styles[mark].colour):
        return [int(colour[1:], 16)]
    raise InputError(f"{stored.file} is a colour image, so give 'unlabelled' as colours such as '#ffffff', not {mark}.")


def _number_colours(stored: LabelMap, codes: list[int], styles: Mapping[int, ClassStyle]) -> dict[int, int]:
    """A colour's class number is the one that `styles` gives it; without styles, colours are numbered from 1."""
    if not styles:
        return {code: number for number, code in enumerate(codes, start=1)}
    numbers = {int(style.colour[1:], 16): number for number, style in styles.items() if style.colour}
    if unknown := [_hex(code) for code in codes if code not in numbers]:
        raise InputError(
            f"{stored.file} is a colour image, and no class has the colour {', '.join(unknown[:8])}. Give each class "
            f"its colour, as in classes: {{1: {{name: water, colour: '{unknown[0]}'}}}}, or list it under 'unlabelled'."
        )
    return numbers


def _hex(code: int) -> str:
    return f"#{code:06x}"


def _read_image(file: Path) -> LabelMap:
    from PIL import Image

    with reading(file, "a label image"), Image.open(file, formats=sorted(set(_IMAGE_FORMATS.values()))) as image:
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            values = np.array(image, np.int32)
            if image.has_transparency_data:
                values[np.asarray(image.convert("RGBA"))[..., 3] == 0] = _BLANK
            return LabelMap(file, values, palette=_palette(dict(enumerate(colours.tolist()))))
        return _from_samples(file, np.asarray(image))


def _read_geotiff(file: Path) -> LabelMap:
    from rasterio.enums import ColorInterp

    from polsweep.data.readers.geotiff import georeference_of, open_raster

    with open_raster(file) as raster, reading(file, "a label raster"):
        _check_size(file, raster.shape)
        has_palette = raster.colorinterp[0] == ColorInterp.palette
        # A class map from `predict` has its confidence in a second band.
        samples = raster.read(1) if has_palette else np.moveaxis(raster.read(), 0, -1)
        no_data = raster.nodata
        if no_data is not None and not (abs(no_data) < 2**31 and no_data == int(no_data)):
            samples, no_data = np.where(samples == no_data, np.nan, samples), None
        return replace(
            _from_samples(file, samples),
            palette=_palette(raster.colormap(1)) if has_palette else {},
            no_data=None if no_data is None else int(no_data),
            georeference=georeference_of(raster),
        )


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


def _palette(entries: Mapping[int, Iterable[int]]) -> dict[int, str]:
    """Empty for a ramp of greys, whose colours say nothing."""
    palette = {index: "#" + bytes(entry)[:3].hex() for index, entry in entries.items()}
    return {} if all(colour[1:] == colour[1:3] * 3 for colour in palette.values()) else palette


def _from_samples(file: Path, samples: np.ndarray) -> LabelMap:
    """From (H, W) numbers, or (H, W, n) grey or RGB samples with or without alpha."""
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
    first, depth = samples[..., 0], samples.shape[2]
    blank = samples[..., -1] == 0 if depth in (2, 4) else np.isnan(first)
    numbers = np.where(blank, 0, first)
    with np.errstate(invalid="ignore"):
        values = numbers.astype(np.int32)
    if (values != numbers).any():
        raise InputError(f"{file} holds values such as {numbers[values != numbers][0]}. Labels must be whole numbers.")
    is_colour = depth >= 3 and bool((samples[..., 1:3] != samples[..., :1])[~blank].any())
    if is_colour:
        values = values << 16 | samples[..., 1].astype(np.int32) << 8 | samples[..., 2]
    values[blank] = _BLANK
    return LabelMap(file, values, is_colour)
