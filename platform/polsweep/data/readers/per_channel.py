"""Scenes kept as GeoTIFF or .npy files: one file with every band, or one file per channel or matrix element."""

import re
from collections.abc import Sequence
from pathlib import Path

from polsweep.data.georeference import Georeference
from polsweep.data.outputs import is_own_output
from polsweep.data.readers.arrays import plane_of
from polsweep.data.readers.channels import BAND_HELP, Channel, assemble, other_words, recognise
from polsweep.data.readers.planes import Plane, files_in
from polsweep.data.readers.stored_arrays import npy_array
from polsweep.data.scene import Scene
from polsweep.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff")


def channel_files(folder: Path) -> list[Path]:
    """The GeoTIFFs whose names say which channel they hold or, if there are none, such .npy files."""
    named = [path for path in files_in(folder) if recognise(path.stem)]
    tiffs = [path for path in named if path.suffix.lower() in TIFF_SUFFIXES and not is_own_output(path)]
    return tiffs or [path for path in named if path.suffix.lower() == ".npy"]


def open_channel_folder(folder: Path) -> Scene:
    files = channel_files(folder)
    # Bare names win over products derived from them, such as T11_db.tif.
    files = [path for path in files if not other_words(path.stem)] or files
    # Sentinel-1 ends each polarisation's file with a number of its own.
    if len({tuple(other_words(re.sub(r"-\d{3}$", "", path.stem))) for path in files}) > 1:
        raise InputError(
            f"{folder} holds files of several scenes ({', '.join(path.name for path in files[:6])}). "
            "Give one file of the scene that you mean: those named like it are read with it."
        )
    return _open_files(files, folder, None)


def open_with_siblings(file: Path, bands: Sequence[str] | None) -> Scene:
    """A file named after a channel brings along those whose names differ only in the channel."""
    siblings = []
    if recognise(file.stem) and not bands:
        alike = [path for path in files_in(file.parent) if path.suffix.lower() == file.suffix.lower() and path != file]
        siblings = [path for path in alike if recognise(path.stem) and other_words(path.stem) == other_words(file.stem)]
    return _open_files([file, *siblings], file.parent if siblings else file, bands)


def _open_files(files: list[Path], where: Path, bands: Sequence[str] | None) -> Scene:
    planes: list[tuple[Channel, Plane]] = []
    places: dict[Georeference, Path] = {}
    for file in files:
        if file.suffix.lower() in TIFF_SUFFIXES:
            from polsweep.data.readers.geotiff import geotiff_planes

            found, place = geotiff_planes(file, bands)
            planes += found
            places |= {place: file} if place and place not in places else {}
        elif channel := recognise(file.stem):
            if len((array := npy_array(file)).shape) != 2:
                raise InputError(
                    f"{file} holds an array of shape {array.shape}, but one channel is (H, W). {BAND_HELP}"
                )
            planes.append((channel, plane_of(array, file)))
    if len({place.transform for place in places}) > 1:
        names = " and ".join(file.name for file in places.values())
        raise InputError(f"In {where}, {names} lie on different map grids. Export all channels on one grid.")
    format = "GeoTIFF" if files[0].suffix.lower() in TIFF_SUFFIXES else "NumPy"
    return assemble(planes, where, format, lambda: next(iter(places), None))
