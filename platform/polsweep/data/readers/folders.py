"""Finds the one scene in a folder, which may also hold labels, exports and other folders."""

from collections.abc import Iterator
from pathlib import Path

from polsweep.data.readers.per_channel import channel_files
from polsweep.data.readers.planes import files_in, folders_in
from polsweep.data.readers.polsarpro import is_polsarpro_folder
from polsweep.data.readers.registry import formats, known_formats
from polsweep.errors import InputError


def scene_in(folder: Path) -> Path:
    """Return the folder itself if it is a scene, or else the one scene in it."""
    found = next(filter(None, _candidates(folder)), [])
    if len(found) > 1:
        raise InputError(f"{folder} holds several scenes ({', '.join(path.name for path in found[:8])}). Give one.")
    if not found:
        names = [path.name.lower() for path in files_in(folder)]
        has_headers = any(name.endswith(".hdr") or name == "config.txt" for name in names)
        what = "headers, but no pixel files such as T11.bin or s11.bin" if has_headers else "no scene"
        raise InputError(f"{folder} holds {what}. {known_formats()}")
    return found[0]


def holds_channels(folder: Path) -> bool:
    """Return whether the folder is a scene with a file per channel."""
    return is_polsarpro_folder(folder) or bool(channel_files(folder))


def _candidates(folder: Path) -> Iterator[list[Path]]:
    """Yield lists of paths that may be the scene, from the surest kind to the least sure."""
    products = [each for each in formats() if not each.is_general]
    if _holds_matrix(folder) or any(each.recognises(folder) for each in products):
        yield [folder]
    for each in products:
        yield each.scenes_in(folder)
    yield [inner for inner in folders_in(folder) if _holds_matrix(inner)]
    if holds_channels(folder):
        yield [folder]
    yield [inner for inner in folders_in(folder) if holds_channels(inner)]
    # Beside a T3 folder, a bare array is more likely its labels.
    yield sorted(path for each in formats() if each.is_general for path in each.scenes_in(folder))


def _holds_matrix(folder: Path) -> bool:
    """Return whether the folder has files of S2, T or C elements. Cross products may be a product's exports."""
    if is_polsarpro_folder(folder):
        return True
    return any(channel.family != "products" for channel in channel_files(folder).values())
