"""NISAR's HDF5 products: RSLC (single-look, radar geometry) and GCOV (covariance on a map grid)."""

from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from polsweep.data.georeference import ControlPoint, Georeference, spread_indices
from polsweep.data.readers.channels import Channel, assemble
from polsweep.data.readers.covariance_terms import covariance_planes, pair_of_terms
from polsweep.data.readers.planes import Plane, as_numbers, is_complex_dtype, reading
from polsweep.data.scene import Scene
from polsweep.errors import InputError, suggest
from polsweep.polarimetry.bases import CHANNELS

_PRODUCTS = ("RSLC/swaths", "SLC/swaths", "GCOV/grids")
_OUTSIDE_SWATH = 255


def open_nisar(file: Path, frequency: str | None) -> Scene:
    """`frequency` is frequencyA or frequencyB; by default the first that the file has."""
    with reading(file, "a NISAR product"):
        root = h5py.File(file)
        found = [root[path] for band, kind in product("LS", _PRODUCTS) if (path := f"science/{band}SAR/{kind}") in root]
        if not found:
            raise InputError(f"{file} is no NISAR RSLC or GCOV product: it has no science/LSAR/RSLC or the like.")
        frequencies = sorted(name for name in found[0] if name.startswith("frequency"))
        if frequency and frequency not in frequencies:
            raise InputError(f"{file} has no '{frequency}'. {suggest(frequency, frequencies)}")
        group = found[0][frequency or frequencies[0]]
        return _open_gcov(group, file) if "GCOV" in group.name else _open_rslc(group, file)


def _open_rslc(group: Any, file: Path) -> Scene:
    names = _listed(group, "listOfPolarizations", file)
    if unknown := sorted(set(names) - set(CHANNELS["S2"])):
        raise InputError(f"{file} is compact-pol ({', '.join(unknown)}). Convert it to a C2 folder first.")
    place = _control_points(group)
    return assemble([(Channel(name), _plane(group[name], file)) for name in names], file, "NISAR RSLC", lambda: place)


def _open_gcov(group: Any, file: Path) -> Scene:
    terms = {name: _plane(group[name], file) for name in _listed(group, "listOfCovarianceTerms", file)}
    mask = _plane(group["mask"], file).without(_OUTSIDE_SWATH) if "mask" in group else None
    x, y = group["xCoordinates"][:2], group["yCoordinates"][:2]  # Of pixel centres.
    across, down = float(x[1] - x[0]), float(y[1] - y[0])
    grid = (across, 0.0, float(x[0]) - across / 2, 0.0, down, float(y[0]) - down / 2)
    place = Georeference(f"EPSG:{int(group['projection'][()])}", grid)
    return assemble(covariance_planes(terms, file), file, "NISAR GCOV", lambda: place, mask, pair_of_terms(terms))


def _listed(group: Any, key: str, file: Path) -> list[str]:
    names = [name.decode().strip() for name in group[key][()]]
    if missing := [name for name in names if name not in group]:
        raise InputError(f"{file} lists {', '.join(missing)} in {key} but does not hold it. Download it again.")
    return names


def _plane(dataset: Any, file: Path) -> Plane:
    def read(rows: slice, columns: slice) -> np.ndarray:
        with reading(file, "a NISAR product"):
            return as_numbers(dataset[rows, columns])

    height, width = dataset.shape
    return Plane(file, (height, width), is_complex_dtype(dataset.dtype), read)


def _control_points(group: Any) -> Georeference | None:
    """From the layer of the geolocation cube that is nearest the ellipsoid, so relief is not corrected."""
    swaths = group.parent
    cube = swaths.parent.get("metadata/geolocationGrid")
    if cube is None or min(cube["coordinateX"].shape[1:]) < 2:
        return None

    def pixels(name: str, of_scene: Any) -> np.ndarray:
        first, second = of_scene[name][:2]
        return (cube[name][()] - first) / (second - first) + 0.5

    rows, columns = pixels("zeroDopplerTime", swaths), pixels("slantRange", group)
    heights = cube["heightAboveEllipsoid"][()]
    layer = int(np.abs(heights).argmin())
    x, y = cube["coordinateX"][layer], cube["coordinateY"][layer]
    points = [
        ControlPoint(*map(float, (rows[row], columns[column], x[row, column], y[row, column], heights[layer])))
        for row, column in product(*map(spread_indices, x.shape))
        if np.isfinite(x[row, column] + y[row, column])
    ]
    return Georeference(f"EPSG:{int(cube['epsg'][()])}", points=tuple(points)) if points else None
