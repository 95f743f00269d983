"""Large arrays that lie in a temporary file, so that all processes of one machine share one copy of them.

The file has no name, and so goes with its process, however that ends. Others reach it through /proc. On a system
without /proc the arrays simply lie in memory.
"""

import copy
import math
import mmap
import os
import sys
import tempfile
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from polsweep.errors import InputError

_LEAST_BYTES = 2**24


class _Mapping(mmap.mmap):
    """A mapping keeps its file open, for other processes to find."""

    file: IO[bytes]


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return a new array of undefined values, in a temporary file if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _LEAST_BYTES or sys.platform != "linux":
        return np.empty(shape, dtype)
    file = tempfile.TemporaryFile(prefix="polsweep-")  # noqa: SIM115
    try:
        os.posix_fallocate(file.fileno(), 0, size)  # Otherwise a full disk would kill the process as it writes.
    except OSError as error:
        file.close()
        raise InputError(
            f"Training keeps {size / 2**30:.1f} GiB of the scene in {tempfile.gettempdir()}, which cannot take them: "
            f"{error.strerror}. Set TMPDIR to a local folder with room."
        ) from None
    mapping = _Mapping(file.fileno(), size)
    mapping.file = file
    return np.ndarray(shape, dtype, mapping)


def release(array: np.ndarray) -> None:
    """Give back the memory of an array from `allocate`. Its values stay, and come from the file when next read."""
    if isinstance(array.base, _Mapping):
        array.base.madvise(mmap.MADV_DONTNEED)


def by_reference(value: Any) -> Any:
    """Return a dataclass whose mapped arrays are pickled as references to their files, for this machine alone."""
    if isinstance(value, np.ndarray) and isinstance(value.base, _Mapping):
        return _Reference(Path(f"/proc/{os.getpid()}/fd/{value.base.file.fileno()}"), value.shape, value.dtype)
    if not is_dataclass(value):
        return value
    replica = copy.copy(value)
    vars(replica).update({name: by_reference(field) for name, field in vars(value).items()})
    return replica


@dataclass(frozen=True)
class _Reference:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _read_only, (self.path, self.shape, self.dtype)


def _read_only(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    with path.open("rb") as file:
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
