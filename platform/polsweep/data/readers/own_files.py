"""Recognises the maps and pictures that polsweep wrote, which are no radar measurements and may be replaced."""

from pathlib import Path

from polsweep.errors import InputError

SOFTWARE = "polsweep"


def is_own_output(path: Path) -> bool:
    """Return whether a PNG or GeoTIFF names polsweep as the software that wrote it."""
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
