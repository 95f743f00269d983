"""The numeric arrays in .npy and MATLAB files, with NumPy's order of axes. Nothing is ever unpickled."""

import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from polsweep.data.readers.planes import as_numbers, is_complex_dtype, reading
from polsweep.errors import InputError, suggest

Index = tuple[int | slice, ...]

_HDF5_SIGNATURE = b"\x89HDF"
_V5_HEADER_BYTES, _V73_HEADER_BYTES = 128, 512
_MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class StoredArray:
    """A stored array's `read` takes an index of the leading axes. Its `is_complex` may have to load it."""

    shape: tuple[int, ...]
    read: Callable[[Index], np.ndarray]
    is_complex: Callable[[], bool]


def stored_arrays(file: Path) -> dict[str, StoredArray]:
    """Return a file's arrays by variable name. A .npy file's one array goes by the file's stem."""
    if file.suffix.lower() == ".npy":
        return {file.stem: npy_array(file)}
    with file.open("rb") as stream:
        is_hdf5 = _HDF5_SIGNATURE in stream.read(_V73_HEADER_BYTES + len(_HDF5_SIGNATURE))
    with reading(file, "a MATLAB file"):
        return _matlab_v73(file) if is_hdf5 else _matlab_v5(file)


def choose_array(arrays: Mapping[str, StoredArray], name: str | None, file: Path, key: str) -> tuple[str, StoredArray]:
    """Return the name and the array that the user chose with `key`, or the only one."""
    if not arrays:
        raise InputError(f"{file} holds no numeric array. Save the array itself, not a struct or a cell.")
    if name is None and len(arrays) > 1:
        option = "--" + key.replace("_", "-")
        raise InputError(f"{file} holds several arrays ({', '.join(arrays)}). Choose one with '{key}' ({option}).")
    name = name or next(iter(arrays))
    if name not in arrays:
        raise InputError(f"{file} has no array named '{name}'. {suggest(name, arrays)}")
    return name, arrays[name]


def npy_array(file: Path) -> StoredArray:
    def mapped() -> np.ndarray:
        with reading(file, "a NumPy array of numbers"):
            return np.lib.format.open_memmap(file, mode="r")

    shape, dtype = (array := mapped()).shape, array.dtype
    if dtype.kind not in "biuf" and not is_complex_dtype(dtype):
        raise InputError(f"{file} holds {dtype} values, not numbers. Save a plain numeric array.")
    return StoredArray(shape, lambda index: as_numbers(np.array(mapped()[index])), partial(is_complex_dtype, dtype))


def _matlab_v5(file: Path) -> dict[str, StoredArray]:
    """Return a v5 file's arrays. It cannot be read in part, so a variable is loaded whole when first needed."""
    from scipy.io import loadmat, whosmat

    def stored(name: str, shape: tuple[int, ...]) -> StoredArray:
        @cache
        def load() -> np.ndarray:
            with reading(file, "a MATLAB file"):
                return loadmat(file, variable_names=[name])[name]

        return StoredArray(shape, lambda index: load()[index], lambda: np.iscomplexobj(load()))

    _check_v5_length(file)
    return {name: stored(name, shape) for name, shape, kind in whosmat(file) if kind in _MATLAB_NUMBERS}


def _check_v5_length(file: Path) -> None:
    """Raise if a variable is cut short. SciPy looks only at those that it loads, and would miss lost ones."""
    with file.open("rb") as stream:
        order = {b"IM": "<", b"MI": ">"}.get(stream.read(_V5_HEADER_BYTES)[-2:])
        size = file.stat().st_size
        while order and stream.tell() < size:
            (length,) = struct.unpack(f"{order}4xI", stream.read(8))
            if stream.seek(length, os.SEEK_CUR) > size or length == 0:
                raise EOFError("it ends in the middle of a variable")


def _matlab_v73(file: Path) -> dict[str, StoredArray]:
    import h5py

    def stored(dataset: Any) -> StoredArray:
        def read(index: Index) -> np.ndarray:
            whole = (*index, *[slice(None)] * (dataset.ndim - len(index)))
            with reading(file, "a MATLAB file"):
                return as_numbers(dataset[whole[::-1]]).T

        return StoredArray(dataset.shape[::-1], read, partial(is_complex_dtype, dataset.dtype))

    def is_numeric(item: Any) -> bool:
        is_array = isinstance(item, h5py.Dataset) and (item.dtype.kind in "biuf" or is_complex_dtype(item.dtype))
        return is_array and item.attrs.get("MATLAB_class") != b"char"

    return {name: stored(item) for name, item in h5py.File(file).items() if is_numeric(item)}
