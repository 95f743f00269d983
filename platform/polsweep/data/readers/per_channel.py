"""Scenes kept as GeoTIFF or .npy files: one file with every band, or one file per channel or matrix element."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from polsweep.data.geometry.grids import require_one_grid
from polsweep.data.readers.arrays import open_arrays, plane_of
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import BAND_HELP, Channel, other_words, recognise, without_derived
from polsweep.data.readers.format import Format
from polsweep.data.readers.own_files import is_own_output
from polsweep.data.readers.planes import files_in
from polsweep.data.readers.snap import with_stated_pair
from polsweep.data.readers.stored_arrays import npy_array
from polsweep.data.scene import Scene
from polsweep.errors import InputError

TIFF_SUFFIXES = (".tif", ".tiff")

_SENTINEL_1 = re.compile(r"s1[a-z]-", re.IGNORECASE)
_SENTINEL_1_BURSTS = re.compile(r"s1[a-z]-[ie]w\d-slc-", re.IGNORECASE)
_IMAGE_NUMBER = re.compile(r"-\d{3}$")
# Channels are compared pixel by pixel, so their grids may differ by rounding only.
_TOLERANCE_PIXELS = 0.05


def channel_files(folder: Path) -> dict[Path, Channel]:
    """Return the GeoTIFFs whose names say which channel they hold or, if there are none, such .npy files."""
    named = [(channel, path) for path in files_in(folder) if (channel := recognise(path.stem))]
    tiffs = [(name, path) for name, path in named if path.suffix.lower() in TIFF_SUFFIXES and not is_own_output(path)]
    arrays = [(name, path) for name, path in named if path.suffix.lower() == ".npy"]
    return {path: channel for channel, path in tiffs or arrays}


def open_channel_folder(folder: Path) -> Scene:
    named = [(channel, path) for path, channel in channel_files(folder).items()]
    files = [path for _, path in without_derived(named)]
    # Bare names win over products derived from them, such as T11_db.tif.
    files = [path for path in files if not other_words(path.stem)] or files
    files = [path for path in files if not _is_stack(path)] or files
    if len({tuple(other_words(_IMAGE_NUMBER.sub("", path.stem))) for path in files}) > 1:
        raise InputError(
            f"{folder} holds files of several scenes ({', '.join(path.name for path in files[:6])}). "
            "Give one file of the scene that you mean: those named like it are read with it."
        )
    return _open_files(files, folder, None)


def open_with_siblings(file: Path, bands: Sequence[str] | None) -> Scene:
    """Open a file. If it holds one channel, the files named like it that hold the others are opened too."""
    channel = recognise(file.stem)
    if channel is None or bands or _is_stack(file):
        return _open_files([file], file, bands)
    alike = [
        (other, path)
        for path in files_in(file.parent)
        if path.suffix.lower() == file.suffix.lower() and path != file and (other := recognise(path.stem))
        if other.family == channel.family and _scene_words(path) == _scene_words(file) and not _is_stack(path)
    ]
    files = [path for _, path in without_derived([(channel, file), *alike])]
    return _open_files(files, file.parent if alike else file, None)


def _scene_words(file: Path) -> list[str]:
    """Return the words of a name that all files of its scene share.

    Sentinel-1 ends each polarisation's file with a number of its own. In other names it may count tiles.
    """
    return other_words(_IMAGE_NUMBER.sub("", file.stem) if _SENTINEL_1.match(file.name) else file.stem)


def _is_stack(file: Path) -> bool:
    """Return whether a file holds more than one channel, whatever its name says."""
    if file.suffix.lower() not in TIFF_SUFFIXES:
        return len(npy_array(file).shape) > 2
    from polsweep.data.readers.geotiff import holds_several_channels

    return holds_several_channels(file)


def _open_files(files: list[Path], where: Path, bands: Sequence[str] | None) -> Scene:
    if files[0].suffix.lower() not in TIFF_SUFFIXES:
        return _open_arrays(files, where)
    from polsweep.data.readers.geotiff import read_geotiff

    tiffs = {file: read_geotiff(file, bands) for file in files}
    places = {file: tiff.place for file, tiff in tiffs.items() if tiff.place}
    place = next(iter(places.values()), None)
    planes = [entry for tiff in tiffs.values() for entry in tiff.planes]
    scene = assemble(planes, where, "GeoTIFF", lambda: place, is_measured=not is_own_output(files[0]))
    require_one_grid(places, scene.shape, _TOLERANCE_PIXELS)
    if (document := tiffs[files[0]].snap_document) is not None:
        scene = with_stated_pair(scene, document)
    if _SENTINEL_1_BURSTS.match(files[0].name):
        note = "The bursts are read as stored: they overlap on the ground. Deburst in SNAP, or crop to one burst."
        scene = replace(scene, notes=(note,))
    return scene


def _open_arrays(files: list[Path], where: Path) -> Scene:
    planes = []
    for file in files:
        if len((array := npy_array(file)).shape) != 2:
            raise InputError(f"{file} holds an array of shape {array.shape}, but one channel is (H, W). {BAND_HELP}")
        if channel := recognise(file.stem):
            planes.append((channel, plane_of(array, file)))
    return assemble(planes, where, "NumPy")


def _open_npy(file: Path, bands: Sequence[str] | None) -> Scene:
    if recognise(file.stem) and not bands:
        return open_with_siblings(file, None)
    return open_arrays(file, bands, None)


GEOTIFF = Format(name="GeoTIFF", open=open_with_siblings, suffixes=TIFF_SUFFIXES, keys=("bands",), is_general=True)
NUMPY = Format(name="NumPy", open=_open_npy, suffixes=(".npy",), keys=("bands",), is_general=True)
CHANNEL_FOLDER = Format(
    name="folders with a GeoTIFF or .npy file per channel",
    open=open_channel_folder,
    recognises=lambda path: path.is_dir() and bool(channel_files(path)),
    is_general=True,
)
