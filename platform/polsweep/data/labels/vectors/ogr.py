"""GeoPackages and Shapefiles, read by pyogrio.

GDAL chooses its driver by a file's content, and some drivers open other files and URLs. pyogrio cannot restrict that
choice, so a file must first show the signature of the format that its name claims.
"""

import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import shapely

from polsweep.data.labels.vectors.features import Features, index_of, quoted
from polsweep.data.readers.planes import files_in, reading
from polsweep.errors import InputError

_SHAPEFILE_HEAD = struct.Struct(">i20xi")  # The signature, and the file's length in 16-bit words.
_SHAPEFILE_SIGNATURE = 9994
_SQLITE_SIGNATURE, _APPLICATION_ID = b"SQLite format 3\0", slice(68, 72)


def read_geopackage(file: Path, layer: str | None) -> Features:
    """Read the named layer, or the only one that has geometries."""
    import pyogrio

    head = _head(file)
    if not head.startswith(_SQLITE_SIGNATURE) or head[_APPLICATION_ID] not in (b"GPKG", b"GP10", b"GP11"):
        raise InputError(f"{file} is not a GeoPackage, whatever its name says. Export the labels again as one.")
    with _opening({".gpkg": file}, "a GeoPackage") as link:
        layers = [name for name, geometry in pyogrio.list_layers(link) if geometry]
        if not layers:
            raise InputError(f"{file} has no layer of polygons or points. Save a raster of labels as GeoTIFF.")
        if layer is None and len(layers) > 1:
            raise InputError(
                f"{file} has several layers: {quoted(layers)}. Choose one with 'label_layer' (--label-layer)."
            )
        return _read(file, link, layers[0 if layer is None else index_of(layer, layers, "layer", file)])


def read_shapefile(file: Path) -> Features:
    """Read a .shp file with its index (.shx), attributes (.dbf), coordinate system (.prj) and encoding (.cpg)."""
    beside = {path.suffix.lower(): path for path in files_in(file.parent) if path.stem == file.stem}
    parts = {".shp": file} | {suffix: beside[suffix] for suffix in (".shx", ".dbf", ".prj", ".cpg") if suffix in beside}
    _check_shapes(file)
    for suffix in (".shx", ".dbf"):
        if suffix not in parts:
            raise InputError(f"{file.with_suffix(suffix)} is missing. A Shapefile is several files: copy them all.")
    _check_shapes(parts[".shx"])
    _check_table(parts[".dbf"], (parts[".shx"].stat().st_size - 100) // 8)
    with _opening(parts, "a Shapefile") as link:
        return _read(file, link, None)


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(100).ljust(100, b"\0")


def _check_shapes(file: Path) -> None:
    """Refuse a .shp or .shx file that is none or is cut short. GDAL would give empty geometries for the lost part."""
    signature, words = _SHAPEFILE_HEAD.unpack_from(_head(file))
    if signature != _SHAPEFILE_SIGNATURE:
        raise InputError(f"{file} is not part of a Shapefile, whatever its name says. Export the labels again as one.")
    if file.stat().st_size < 2 * words:
        raise InputError(f"{file} is truncated: it should have {2 * words:,} bytes. Copy it again.")


def _check_table(file: Path, shapes: int) -> None:
    """Refuse a .dbf file that lacks a row for any shape. GDAL would leave those shapes out, or their classes."""
    rows, header_bytes, row_bytes = struct.unpack_from("<4xIHH", _head(file))
    if rows != shapes or file.stat().st_size < header_bytes + rows * row_bytes:
        raise InputError(f"{file} is truncated, or is not the table of these {shapes:,} shapes. Copy it again.")


@contextmanager
def _opening(parts: Mapping[str, Path], what: str) -> Iterator[Path]:
    """Give a plainly named link to the first of a data set's files, which `parts` lists by suffix.

    pyogrio reads a path as a URL, in which a '!' or ';' would make it open another file.
    """
    suffix, file = next(iter(parts.items()))
    with TemporaryDirectory() as folder, reading(file, what), warnings.catch_warnings(action="ignore"):
        for ending, part in parts.items():
            Path(folder, f"labels{ending}").symlink_to(part.absolute())
        yield Path(folder, f"labels{suffix}")


def _read(file: Path, link: Path, layer: str | None) -> Features:
    from pyogrio.raw import read

    facts, _, geometries, columns = read(link, layer=layer, force_2d=True, datetime_as_string=True)
    attributes = [(str(name), column.tolist()) for name, column in zip(facts["fields"], columns, strict=True)]
    # A GeoPackage without a coordinate system names one of two placeholders.
    crs = None if "Undefined" in (facts["crs"] or "")[:24] else facts["crs"]
    return Features(file, shapely.from_wkb(geometries, on_invalid="fix"), attributes, crs)
