"""NISAR's HDF5 products: RSLC (single-look, radar geometry), and GSLC and GCOV (on a map grid).

A subset often keeps the whole product's lists of channels, and lacks its coordinates.
"""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from polsweep.data.geometry.georeference import ControlPoint, Georeference, spread_indices
from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import Channel
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import Plane, as_numbers, is_complex_dtype, reading
from polsweep.data.scene import Scene
from polsweep.errors import InputError, suggest

_PRODUCTS = {"RSLC/swaths": "RSLC", "SLC/swaths": "RSLC", "GSLC/grids": "GSLC", "GCOV/grids": "GCOV"}
_IMAGE_NAME = re.compile(r"([HVRL][HV]){1,2}")
_CUBE_LAYERS = ("coordinateX", "coordinateY", "zeroDopplerTime", "slantRange", "heightAboveEllipsoid", "epsg")
_OUTSIDE_SWATH = 255


def open_nisar(file: Path, variable: str | None) -> Scene:
    """Open the frequency that `variable` names (frequencyA or frequencyB), or else the first that holds an image."""
    import h5py

    with reading(file, "a NISAR product"):
        root = h5py.File(file)
        paths = {f"science/{band}SAR/{path}": kind for band in "LS" for path, kind in _PRODUCTS.items()}
        path = next((path for path in paths if path in root), None)
        if path is None:
            raise InputError(f"{file} is no NISAR RSLC, GSLC or GCOV product: it has no science/LSAR/RSLC or the like.")
        groups = {name: group for name, group in sorted(root[path].items()) if name.startswith("frequency")}
        frequencies = [name for name, group in groups.items() if _images_in(group)]
        if not frequencies:
            raise InputError(f"{file} holds no image under {path}. Download it again, with its polarisations.")
        if variable and variable not in frequencies:
            raise InputError(f"{file} has no '{variable}'. {suggest(variable, frequencies)}")
        return _open_frequency(groups[variable or frequencies[0]], paths[path], file)


def _images_in(group: Any) -> list[str]:
    return [name for name in group if _IMAGE_NAME.fullmatch(name)]


def _open_frequency(group: Any, kind: str, file: Path) -> Scene:
    key = "listOfCovarianceTerms" if kind == "GCOV" else "listOfPolarizations"
    listed = [name.decode().strip() for name in group[key][()]] if key in group else []
    names = [name for name in listed if name in group] or _images_in(group)
    if compact := [name for name in names if name[0] in "RL"]:
        raise InputError(f"{file} is compact-pol ({', '.join(compact)}). Convert it to a C2 folder first.")
    planes = [(Channel(name), _plane(group[name], file)) for name in names]
    shape, mask = planes[0][1].shape, None
    if kind != "RSLC" and "mask" in group:
        mask = _plane(group["mask"], file).without(_OUTSIDE_SWATH)
    place = _control_points(group, shape) if kind == "RSLC" else _map_grid(group, shape)
    scene = assemble(planes, file, f"NISAR {kind}", lambda: place, mask)
    if absent := [name for name in listed if name not in group]:
        return replace(scene, notes=(f"The file lists {' and '.join(absent)}, but does not hold them.",))
    return scene


def _plane(dataset: Any, file: Path) -> Plane:
    def read(rows: slice, columns: slice) -> np.ndarray:
        with reading(file, "a NISAR product"):
            return as_numbers(dataset[rows, columns])

    height, width = dataset.shape
    return Plane(file, (height, width), is_complex_dtype(dataset.dtype), read)


def _axis(group: Any, name: str, length: int) -> tuple[float, float] | None:
    """Return the coordinate of the first pixel's centre and the spacing, if the file has one for each pixel."""
    if name not in group or group[name].shape != (length,) or length < 2:
        return None
    first, second = group[name][:2]
    return float(first), float(second - first)


def _map_grid(group: Any, shape: tuple[int, int]) -> Georeference | None:
    x_axis, y_axis = _axis(group, "xCoordinates", shape[1]), _axis(group, "yCoordinates", shape[0])
    if x_axis is None or y_axis is None:
        return None
    (x, across), (y, down) = x_axis, y_axis
    crs = f"EPSG:{int(group['projection'][()])}" if "projection" in group else None
    return Georeference(crs, (across, 0.0, x - across / 2, 0.0, down, y - down / 2))


def _control_points(group: Any, shape: tuple[int, int]) -> Georeference | None:
    """Return points of the geolocation cube's layer that is nearest the ellipsoid, so relief is not corrected."""
    swaths = group.parent
    cube = swaths.parent.get("metadata/geolocationGrid", {})
    times, ranges = _axis(swaths, "zeroDopplerTime", shape[0]), _axis(group, "slantRange", shape[1])
    if times is None or ranges is None or any(name not in cube for name in _CUBE_LAYERS):
        return None
    if cube["coordinateX"].ndim != 3 or min(cube["coordinateX"].shape[1:]) < 2:
        return None
    rows = (cube["zeroDopplerTime"][()] - times[0]) / times[1] + 0.5
    columns = (cube["slantRange"][()] - ranges[0]) / ranges[1] + 0.5
    heights = cube["heightAboveEllipsoid"][()]
    layer = int(np.abs(heights).argmin())
    x, y = cube["coordinateX"][layer], cube["coordinateY"][layer]
    points = [
        ControlPoint(*map(float, (rows[row], columns[column], x[row, column], y[row, column], heights[layer])))
        for row, column in product(*map(spread_indices, x.shape))
        if np.isfinite(x[row, column] + y[row, column])
    ]
    return Georeference(f"EPSG:{int(cube['epsg'][()])}", points=tuple(points)) if points else None


NISAR = Format(name="NISAR", open=open_nisar, suffixes=(".h5", ".hdf5"), keys=("variable",))
