"""Keeps a command's outputs from replacing files that polsweep did not write."""

from collections.abc import Iterable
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
