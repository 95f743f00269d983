"""Writes a map of a scene, tile by tile, as a georeferenced GeoTIFF with a PNG beside it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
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


@dataclass(frozen=True)
class MapLayout:
    """A layout says what a map's bands hold.

    With `classes`, the band `class_band` holds their numbers. With a `basis`, the bands are its channels. With neither,
    there are three bands of amplitudes.
    """

    bands: tuple[str, ...]
    dtype: str = "float32"
    no_data: float = np.nan
    classes: tuple[LabelClass, ...] = ()
    class_band: int = 0
    basis: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


def write_map(
    path: Path,
    scene: Scene,
    layout: MapLayout,
    compute: Callable[[slice, slice], np.ndarray],
    progress: Progress = iter,
    tile_shape: tuple[int, int] | None = None,
) -> Path:
    """Write `compute`'s (bands, h, w) values for each tile of `scene`, and return the path of the PNG."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path} must end in .tif: the map is a GeoTIFF, and a PNG is written beside it.")
    picture_path = path.with_suffix(".png")
    check_replaceable(path, scene.files)
    check_replaceable(picture_path, scene.files)
    blank = 0 if np.isnan(layout.no_data) else int(layout.no_data)
    colours = {entry.value: entry.colour for entry in layout.classes}
    picture = ClassPicture(scene.shape, colours, blank) if colours else Composite(scene.shape)

    with bounded_cache(), replacing(path) as draft:
        draft.close()  # GDAL opens it by name.
        try:
            with _create(Path(draft.name), scene, layout) as raster:
                for window in progress(list(scene.tiles(tile_shape))):
                    values = compute(*window).astype(layout.dtype, copy=False)
                    raster.write(values, window=RasterWindow.from_slices(*window))
                    if layout.basis:
                        values = shown_amplitudes(values.transpose(1, 2, 0), layout.basis).transpose(2, 0, 1)
                    shown = np.nan_to_num(values[layout.class_band]) if colours else np.dstack(values[[1, 2, 0]] ** 2)
                    picture.add(window, shown)
            _check_complete(Path(draft.name))
        except RasterioIOError as error:
            raise InputError(f"Cannot write {path}: {error.__cause__ or error}. Is the disk full?") from error
        picture.save(picture_path)
    # QGIS keeps statistics and overviews of the replaced map in these, and would go on showing them.
    for suffix in (".aux.xml", ".ovr"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    return picture_path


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


def _create(path: Path, scene: Scene, layout: MapLayout) -> DatasetWriter:
    is_whole = np.issubdtype(layout.dtype, np.integer)
    with allowing_no_grid():
        raster = rasterio.open(
            path.absolute(),
            "w",
            driver="GTiff",
            height=scene.shape[0],
            width=scene.shape[1],
            count=len(layout.bands),
            dtype=layout.dtype,
            nodata=layout.no_data,
            tiled=True,
            bigtiff="if_safer",
            # Speckled floats hardly compress, and trying takes longer than computing them.
            compress="deflate" if is_whole else None,
            **({"photometric": "palette"} if is_whole else {}),
            **_placement(scene.georeference()),
        )
    raster.descriptions = layout.bands
    names = {f"CLASS_{entry.value}": entry.name for entry in layout.classes}
    raster.update_tags(TIFFTAG_SOFTWARE=SOFTWARE, **layout.tags, **names)
    if not (layout.classes or layout.basis):
        raster.colorinterp = _AMPLITUDE_COLOURS
    elif is_whole:
        table = {entry.value: rgba(entry.colour) for entry in layout.classes}
        raster.write_colormap(1, table | {int(layout.no_data): (0, 0, 0, 0)})
    return raster


def _placement(place: Georeference | None) -> dict[str, Any]:
    if place is None:
        return {}
    if place.transform:
        return {"crs": parse_crs(place.crs), "transform": rasterio.Affine(*place.transform)}
    return {"crs": parse_crs(place.crs), "gcps": [GroundControlPoint(*point) for point in place.points]}
