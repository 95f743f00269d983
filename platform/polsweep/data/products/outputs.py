"""Keeps a command's outputs from replacing files that polsweep did not write."""

import os
from collections.abc import Iterable
from pathlib import Path

from polsweep.errors import InputError

SOFTWARE = "polsweep"


def check_replaceable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Lets a command replace its own earlier GeoTIFF or PNG, unless it is also one of the command's inputs."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}, since {folder} is not a writable folder. Choose another place.")
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of the inputs. Choose another name for the output.")
    if not is_own_output(path):
        raise InputError(f"{path} exists, and polsweep did not write it. Move it, or choose another name.")


def is_own_output(path: Path) -> bool:
    if path.suffix.lower() == ".png":
        from PIL import Image

        try:
            with Image.open(path, formats=["PNG"]) as image:
                return image.info.get("Software") == SOFTWARE
        except (OSError, Image.DecompressionBombError):
            return False
    from polsweep.data.readers.geotiff import open_raster

    try:
        with open_raster(path) as raster:
            return raster.tags().get("TIFFTAG_SOFTWARE") == SOFTWARE
    except InputError:
        return False
