"""Finds the format of a file or folder, and opens it as a `Scene`. A format's library loads only when it is needed."""

from collections.abc import Sequence
from pathlib import Path

from polsweep.data.readers.folders import scene_in
from polsweep.data.readers.intensities import in_linear_power
from polsweep.data.readers.registry import format_of, formats, known_formats
from polsweep.data.scene import Scene, Units
from polsweep.errors import InputError


def read_scene(
    path: Path | str, bands: Sequence[str] | None = None, variable: str | None = None, units: Units | None = None
) -> Scene:
    """Open a scene, reading only its headers and a small sample of its pixels.

    Args:
        path: The product's folder or its main file.
        bands: The names of a GeoTIFF's or array's bands in order, if the file does not name them.
        variable: The variable of a MATLAB file, or the frequency of a NISAR product.
        units: How intensities without phase are stored: "linear", "db" or "amplitude". By default their names say.

    Raises:
        InputError: If the format is unknown, or a file is missing or damaged.

    Example:
        >>> import numpy as np
        >>> np.save("site.npy", np.full((30, 20, 2), 1 + 2j))
        >>> scene = read_scene("site.npy", bands=["VV", "VH"])
        >>> scene.kind, scene.shape
        ('dual-pol S2', (30, 20))
        >>> scene.read(slice(0, 8), slice(0, 4)).shape
        (8, 4, 2)
    """
    scene, *others = read_layers(path, bands, variable, units)
    if others:
        raise InputError(
            f"{path} holds {scene.channels[0]} twice or more. If it has a layer for each date or frequency, give it as "
            "'stack' (--stack). Otherwise keep one scene, swath or date in it."
        )
    return scene


def read_layers(
    path: Path | str, bands: Sequence[str] | None = None, variable: str | None = None, units: Units | None = None
) -> list[Scene]:
    """Open a product as `read_scene` does. One that repeats its channels gives a scene for each repeat."""
    path = Path(path).absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        path = scene_in(path)
    format = format_of(path)
    if format is None:
        raise InputError(f"The format of {path} is not known. {known_formats()}")
    given = {"bands": bands, "variable": variable}
    for key, value in given.items():
        if value and key not in format.keys:
            takers = ", ".join(each.name for each in formats() if key in each.keys)
            raise InputError(f"'{key}' applies to one file of these formats: {takers}. Remove it for {path}.")
    stored = format.open(path, **{key: given[key] for key in format.keys})
    return [in_linear_power(layer, units, path) for layer in stored.each_layer]
