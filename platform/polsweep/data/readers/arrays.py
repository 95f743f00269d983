"""Scenes in .npy and MATLAB files: whole matrices, a stack of bands, or one variable per channel."""

import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from polsweep.data.readers.assembly import assemble
from polsweep.data.readers.channels import BAND_HELP, Channel, named_bands, recognise
from polsweep.data.readers.format import Format
from polsweep.data.readers.planes import Plane
from polsweep.data.readers.stored_arrays import StoredArray, choose_array, stored_arrays
from polsweep.data.scene import Scene
from polsweep.errors import InputError

_MATRICES = ("S2", "C2", "T2", "C3", "T3", "T6")
_SAMPLE_SIDE = 64


def open_arrays(file: Path, bands: Sequence[str] | None, variable: str | None) -> Scene:
    arrays = stored_arrays(file)
    format = "NumPy" if file.suffix.lower() == ".npy" else "MATLAB"
    images = {name: array for name, array in arrays.items() if sum(length > 1 for length in array.shape) >= 2}
    stacks = {name: array for name, array in images.items() if len(array.shape) > 2}
    named = [(channel, name) for name in images if name not in stacks and (channel := recognise(name))]
    if any(len(array.shape) == 4 for array in stacks.values()):  # Cross products beside a matrix come from it.
        named = [(channel, name) for channel, name in named if channel.family != "products"]
    if named and not (bands or variable):
        return assemble([(channel, plane_of(images[name], file, name=name)) for channel, name in named], file, format)

    name, array = choose_array(arrays if variable else stacks or images or arrays, variable, file, "variable")
    if len(array.shape) == 4:
        return assemble(_matrix_planes(array, name, file, bands), file, format)
    if len(array.shape) not in (2, 3) or 0 in array.shape:
        raise InputError(f"{file} holds an array of shape {array.shape}. A scene is (H, W), (H, W, n) or (H, W, n, n).")
    if len(array.shape) == 2 and (bands or recognise(name)):
        return assemble([(named_bands(bands or [name], 1, file)[0], plane_of(array, file))], file, format)
    if not bands or bands[0].upper() in _MATRICES:
        raise InputError(f"{file} holds an array of shape {array.shape}, whose order of bands is unknown. {BAND_HELP}")
    first, last = array.shape[0], array.shape[2]
    is_last = last == len(bands) or (first != len(bands) and last <= first)
    channels = named_bands(bands, last if is_last else first, file)
    return assemble(
        [(channel, plane_of(array, file, (at,), is_last)) for at, channel in enumerate(channels)], file, format
    )


def plane_of(array: StoredArray, file: Path, at: tuple[int, ...] = (), is_last: bool = True, name: str = "") -> Plane:
    """Return the image at index `at` of the array's last axes, or of its first."""
    height, width = array.shape[:2] if is_last else array.shape[-2:]

    def read(rows: slice, columns: slice) -> np.ndarray:
        return array.read((rows, columns, *at) if is_last else (*at, rows, columns))

    return Plane(file, (height, width), array.is_complex(), read, f"band {at[0] + 1}" if len(at) == 1 else name)


def _matrix_planes(
    array: StoredArray, name: str, file: Path, bands: Sequence[str] | None
) -> list[tuple[Channel, Plane]]:
    sizes = [pair[0] if pair in ((2, 2), (3, 3), (6, 6)) else 0 for pair in (array.shape[2:], array.shape[:2])]
    size, is_last = sizes[0] or sizes[1], bool(sizes[0])
    if not size or 0 in array.shape:
        raise InputError(
            f"{file} holds an array of shape {array.shape}. Matrices are (H, W, n, n) with n of 2, 3 or 6."
        )
    letter = _matrix_name(size, name, file, bands)[0]
    planes = {at: plane_of(array, file, at, is_last) for at in product(range(size), repeat=2)}
    if letter != "S":
        _check_hermitian(planes[0, 1], planes[1, 0])
    channels = named_bands([f"{letter}{row + 1}{column + 1}" for row, column in planes], size * size, file)
    return list(zip(channels, planes.values(), strict=True))


def _matrix_name(size: int, variable: str, file: Path, bands: Sequence[str] | None) -> str:
    """Return the kind of matrix, from `bands` or from a variable or file named like `T` or `tsukuba_c3`."""
    possible = [name for name in _MATRICES if name[1] == str(size)]
    if bands:
        hints = ["".join(bands).upper()]
    else:
        hints = [
            f"{variable.upper()}{size}",
            *re.findall(r"(?<![A-Z0-9])[STC]\d(?!\d)", f"{variable} {file.stem}".upper()),
        ]
    found = set(hints) & set(possible)
    if len(found) > 1:
        found.discard("T2")  # In a name such as C2_t2, it is a second date.
    if len(found) != 1:
        raise InputError(
            f"{file} holds {size} × {size} matrices. Say which kind with 'bands' (--bands): {' or '.join(possible)}."
        )
    return found.pop()


def _check_hermitian(upper: Plane, lower: Plane) -> None:
    """Refuse matrices that are not Hermitian. A lower triangle of zeros passes, since only the upper one is read."""
    rows, columns = (slice(length // 2, min(length // 2 + _SAMPLE_SIDE, length)) for length in upper.shape)
    above, below = np.nan_to_num(upper.read(rows, columns)), np.nan_to_num(lower.read(rows, columns))
    if below.any() and np.abs(above - below.conj()).sum() > 1e-3 * np.abs(above).sum():
        raise InputError(
            f"The matrices in {upper.file} are not Hermitian, so they are no covariance or coherency matrices. "
            "Check the order of the axes; for scattering matrices, set 'bands' (--bands) to S2."
        )


MATLAB = Format(name="MATLAB", open=open_arrays, suffixes=(".mat",), keys=("bands", "variable"), is_general=True)
