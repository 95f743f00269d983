"""One channel of a scene, wherever it is stored. Every reader describes its format as named planes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from polsweep.errors import InputError


@dataclass(frozen=True)
class Plane:
    """A plane is one image in a file. `read` takes slices of rows and columns, and returns their values.

    `band` says which image it is, in a file that may hold several.
    """

    file: Path
    shape: tuple[int, int]
    is_complex: bool
    read: Callable[[slice, slice], np.ndarray]
    band: str = ""

    def __str__(self) -> str:
        return f"{self.band} of {self.file.name}" if self.band else self.file.name

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(self, read=lambda rows, columns: change(self.read(rows, columns)))

    def scaled(self, gain: float, offset: float = 0.0) -> Self:
        return self if (gain, offset) == (1, 0) else self.mapped(lambda values: values * gain + offset)

    def without(self, fill: float | None) -> Self:
        """Return the plane with NaN for a no-data value.

        Zero is left: it means no data only where all channels are zero.
        """
        if not fill or np.isnan(fill):
            return self
        return self.mapped(lambda values: np.where(values == fill, np.nan, values))


@contextmanager
def reading(file: Path, what: str) -> Iterator[None]:
    """Report by name a file on which a library fails. Each library has many exception types for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {file} as {what}: {error.__cause__ or error}. "
            "If it is truncated or damaged, copy or export it again."
        ) from error


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is {'a folder, not a file' if path.is_dir() else 'missing'}. Check the path.")


def files_in(folder: Path) -> list[Path]:
    """Return a folder's files, without hidden ones such as the `._` twins that macOS leaves in archives."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file())


def folders_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")) and path.is_dir())


def find_file(path: Path) -> Path:
    """Return the file that another one names, whatever its letter case."""
    beside = files_in(path.parent) if path.parent.is_dir() and not path.exists() else []
    path = next((other for other in beside if other.name.lower() == path.name.lower()), path)
    require_file(path)
    return path


def require_one_size(planes: list[Plane]) -> None:
    for plane in planes:
        if plane.shape != planes[0].shape:
            raise InputError(
                f"A channel in {plane.file} is {plane.shape[0]} × {plane.shape[1]}, but one in {planes[0].file.name} "
                f"is {planes[0].shape[0]} × {planes[0].shape[1]}. All channels of a scene must have one size."
            )


def raw_plane(
    file: Path, shape: tuple[int, int], dtype: np.dtype, described_by: str, offset: int = 0, row_prefix: int = 0
) -> Plane:
    """Return the plane whose rows follow `offset` bytes, each led by `row_prefix` bytes. The size must be exact."""
    height, width = shape
    if min(shape) < 1:
        raise InputError(f"{described_by} gives {file} a size of {height} × {width}. Correct it.")
    row_bytes = row_prefix + width * dtype.itemsize
    expected, found = offset + height * row_bytes, file.stat().st_size
    if found != expected:
        raise InputError(
            f"{file} has {found:,} bytes, but {described_by} describes {height} × {width} {dtype.name} samples, "
            f"which take {expected:,}. "
            + ("The file is truncated: copy it again" if found < expected else "Check that the two belong together")
            + f", or correct {described_by}."
        )

    def read(rows: slice, columns: slice) -> np.ndarray:
        # Mapped afresh each time, so that pages once read do not stay in the process's memory.
        with reading(file, "raw samples"):
            stored = np.memmap(file, np.uint8, "r", offset, (height, row_bytes))
        return np.array(stored[rows, row_prefix:].view(dtype)[:, columns], dtype.newbyteorder("="))

    return Plane(file, shape, dtype.kind == "c", read)


def is_complex_dtype(dtype: np.dtype) -> bool:
    """Return whether a type is complex, or a pair of fields as in NISAR (`r`, `i`) and MATLAB (`real`, `imag`)."""
    return dtype.kind == "c" or dtype.names in (("r", "i"), ("real", "imag"))


def as_numbers(values: Any) -> np.ndarray:
    """Return the values, with pairs of fields joined into complex numbers."""
    if values.dtype.names is None:
        return values
    real, imaginary = values.dtype.names
    return join_parts(values[real], values[imaginary])


def join_parts(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    joined = np.empty(real.shape, np.complex64)
    joined.real, joined.imag = real, imaginary
    return joined
