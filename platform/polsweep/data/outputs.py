"""Writes files whole or not at all, and never over one that polsweep did not write."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from polsweep.errors import InputError

SOFTWARE = "polsweep"


def check_replaceable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Lets a command replace its own earlier GeoTIFF or PNG, unless it is also one of the command's inputs."""
    if not path.exists():
        return
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of the inputs. Choose another name for the output.")
    if _software_of(path) != SOFTWARE:
        raise InputError(f"{path} exists, and polsweep did not write it. Move it, or choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        try:
            partial.touch()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
        yield partial
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def _software_of(path: Path) -> str | None:
    if path.suffix.lower() == ".png":
        from PIL import Image

        try:
            with Image.open(path, formats=["PNG"]) as image:
                return image.info.get("Software")
        except (OSError, Image.DecompressionBombError):
            return None
    from polsweep.data.readers.geotiff import open_raster

    try:
        with open_raster(path) as raster:
            return raster.tags().get("TIFFTAG_SOFTWARE")
    except InputError:
        return None
