"""Writes a map of a scene, tile by tile, as a georeferenced GeoTIFF with a PNG beside it."""

import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetWriter
from rasterio.windows import Window as RasterWindow

from polsweep.data.geometry.crs import parse_crs
from polsweep.data.geometry.georeference import Georeference
from polsweep.data.labels import LabelClass
from polsweep.data.products.outputs import check_replaceable
from polsweep.data.products.quicklook import ClassPicture, Composite, rgba, shown_amplitudes
from polsweep.data.readers.geotiff import allowing_no_grid, bounded_cache
from polsweep.data.readers.own_files import SOFTWARE
from polsweep.data.readers.per_channel import TIFF_SUFFIXES
from polsweep.data.scene import Scene, Window
from polsweep.errors import InputError
from polsweep.support.storage import replacing

Progress = Callable[[list[Window]], Iterable[Window]]
"""Such a function wraps the tiles of a scene, to show how far the work has come."""

# Three amplitudes come as odd bounce, even bounce and the rest, and are shown in that order as:
_AMPLITUDE_COLOURS = [ColorInterp.blue, ColorInterp.red, ColorInterp.green]
_BLOCK_SIDE = 256
# GDAL writes no colour table into a GeoTIFF of more bands.
_MOST_BANDS_WITH_COLOURS = 2


@dataclass(frozen=True)
class MapLayout:
    """A layout says what a map's bands hold.

    With `classes`, the band `class_band` holds their numbers. With a `basis`, the bands are its channels. With neither,
    floats are three bands of amplitudes. A map that `is_cloud_optimised` has overviews, and is written twice for that.
    """

    bands: tuple[str, ...]
    dtype: str = "float32"
    no_data: float = np.nan
    classes: tuple[LabelClass, ...] = ()
    class_band: int = 0
    basis: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    is_cloud_optimised: bool = False


def write_map(
    path: Path,
    scene: Scene,
    layout: MapLayout,
    compute: Callable[[slice, slice], np.ndarray],
    progress: Progress = iter,
    tile_shape: tuple[int, int] | None = None,
) -> Path:
    """Write `compute`'s (bands, h, w) values for each tile of `scene`, and return the path of the PNG."""
    picture_path = path.with_suffix(".png")
    blank = 0 if np.isnan(layout.no_data) else int(layout.no_data)
    colours = {entry.value: entry.colour for entry in layout.classes}
    picture = ClassPicture(scene.shape, colours, blank) if colours else Composite(scene.shape)
    with writing_raster(path, scene, layout) as write:
        check_replaceable(picture_path, scene.files)
        for window in progress(list(scene.tiles(tile_shape))):
            values = compute(*window).astype(layout.dtype, copy=False)
            write(window, values)
            if layout.basis:
                values = shown_amplitudes(values.transpose(1, 2, 0), layout.basis).transpose(2, 0, 1)
            shown = np.nan_to_num(values[layout.class_band]) if colours else np.dstack(values[[1, 2, 0]] ** 2)
            picture.add(window, shown)
    picture.save(picture_path)
    return picture_path


@contextmanager
def writing_raster(path: Path, scene: Scene, layout: MapLayout) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Yield a function that writes a window's (bands, h, w) values. The GeoTIFF appears when the block has ended."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path} must end in .tif, since the map is a GeoTIFF.")
    check_replaceable(path, scene.files)
    with bounded_cache(), replacing(path) as file:
        file.close()  # GDAL opens it by name.
        draft = Path(file.name)
        try:
            with _create(draft, scene, layout) as raster:
                yield lambda window, values: raster.write(values, window=RasterWindow.from_slices(*window))
                if layout.is_cloud_optimised:
                    raster.build_overviews(_overview_factors(scene.shape), Resampling.nearest)
            _check_complete(draft)
            if layout.is_cloud_optimised:
                _optimise_for_the_cloud(draft, layout)
        except (RasterioIOError, CPLE_BaseError) as error:
            raise InputError(f"Cannot write {path}: {error.__cause__ or error}. Is the disk full?") from error
    # QGIS keeps statistics and overviews of the replaced map in these, and would go on showing them.
    for suffix in (".aux.xml", ".ovr"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _overview_factors(shape: tuple[int, int]) -> list[int]:
    """Return the halvings of a scene, down to one that fits in a block."""
    return [2**level for level in range(1, math.ceil(math.log2(max(shape) / _BLOCK_SIDE)) + 1)]


def _optimise_for_the_cloud(path: Path, layout: MapLayout) -> None:
    """Rewrite a GeoTIFF with its headers first, then its overviews from the smallest, and then its blocks in order."""
    with replacing(path) as file, rasterio.Env(GDAL_PAM_ENABLED=False), allowing_no_grid():
        file.close()
        copy = Path(file.name)
        # GDAL's COG driver does just this, but would move the colours of a map of three bands to a side file.
        rasterio.shutil.copy(path.absolute(), copy.absolute(), copy_src_overviews=True, **_storage(layout))
        _check_complete(copy)
        if layout.classes and len(layout.bands) > _MOST_BANDS_WITH_COLOURS:
            _paint(copy, layout)


def _paint(path: Path, layout: MapLayout) -> None:
    """Put the classes' colours in place of each grey colour table. GDAL reads them beside any number of bands."""
    entries = np.iinfo(layout.dtype).max + 1
    grey = np.tile(np.arange(entries) * (2**16 - 1) // (entries - 1), 3)
    table = np.zeros((3, entries), int)
    for entry in layout.classes:
        table[:, entry.value] = np.array(rgba(entry.colour)[:3]) * 257
    before, after = (values.astype(np.uint16).tobytes() for values in (grey, table))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        while (start := content.find(before)) >= 0:
            content[start : start + len(after)] = after


def _check_complete(path: Path) -> None:
    """Raise if a block is missing. GDAL writes its last blocks on closing, and does not raise if that fails."""
    size = path.stat().st_size
    with allowing_no_grid(), rasterio.open(path.absolute()) as raster:
        for (row, column), _ in raster.block_windows(1):
            start, length = (
                raster.get_tag_item(f"BLOCK_{key}_{column}_{row}", "TIFF", 1) for key in ("OFFSET", "SIZE")
            )
            if not (start and length) or int(start) + int(length) > size:
                raise RasterioIOError("it was cut short")


def _storage(layout: MapLayout) -> dict[str, Any]:
    """Return GDAL's options for how the file stores its pixels."""
    options = {"driver": "GTiff", "tiled": True, "blockxsize": _BLOCK_SIDE, "blockysize": _BLOCK_SIDE}
    options["bigtiff"] = "if_safer"
    # Speckled floats hardly compress, and trying takes longer than computing them.
    if np.issubdtype(layout.dtype, np.integer):
        options |= {"compress": "deflate", "photometric": "palette" if layout.classes else "minisblack"}
    return options


def _create(path: Path, scene: Scene, layout: MapLayout) -> DatasetWriter:
    is_whole = np.issubdtype(layout.dtype, np.integer)
    with allowing_no_grid():
        raster = rasterio.open(
            path.absolute(),
            "w",
            height=scene.shape[0],
            width=scene.shape[1],
            count=len(layout.bands),
            dtype=layout.dtype,
            nodata=layout.no_data,
            **_storage(layout),
            **_placement(scene.georeference()),
        )
    raster.descriptions = layout.bands
    names = {f"CLASS_{entry.value}": entry.name for entry in layout.classes}
    raster.update_tags(TIFFTAG_SOFTWARE=SOFTWARE, **layout.tags, **names)
    if not (layout.classes or layout.basis or is_whole):
        raster.colorinterp = _AMPLITUDE_COLOURS
    elif layout.classes and is_whole and len(layout.bands) <= _MOST_BANDS_WITH_COLOURS:
        table = {entry.value: rgba(entry.colour) for entry in layout.classes}
        raster.write_colormap(1, table | {int(layout.no_data): (0, 0, 0, 0)})
    return raster


def _placement(place: Georeference | None) -> dict[str, Any]:
    if place is None:
        return {}
    if place.transform:
        return {"crs": parse_crs(place.crs), "transform": rasterio.Affine(*place.transform)}
    return {"crs": parse_crs(place.crs), "gcps": [GroundControlPoint(*point) for point in place.points]}
