"""Keeps a command's outputs from replacing files that polsweep did not write."""

import os
from collections.abc import Iterable
from pathlib import Path

from polsweep.data.readers.own_files import is_own_output
from polsweep.errors import InputError


def check_replaceable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace a file, unless it is polsweep's own GeoTIFF or PNG and none of the command's inputs."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}, since {folder} is not a writable folder. Choose another place.")
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of the inputs. Choose another name for the output.")
    if not is_own_output(path):
        raise InputError(f"{path} exists, and polsweep did not write it. Move it, or choose another name.")
