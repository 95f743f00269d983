"""A radar scene that knows its basis and is read a window at a time, so that it may exceed memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS, Basis, Pair

NO_DATA = np.complex64(complex(np.nan, np.nan))
TILE_SHAPE = (256, 1024)
MAX_SIDE, MAX_PIXELS = 10**6, 2 * 10**10

Window = tuple[slice, slice]
Units = Literal["linear", "db", "amplitude"]


def no_georeference() -> None:
    return None


@dataclass(frozen=True)
class Scene:
    """An S2 scene holds the polarisations that were measured (one, two or all four); the others hold packed matrices.

    `read_window` takes slices that lie inside the scene and returns a new array, as `read` describes it.
    `pair` holds the polarisations of a dual-pol scene in the order of its channels (of C11 and C22), as `pair_of`
    names them. It is None for other scenes, and for a stored C2 whose product does not say. `notes` are sentences
    about the product, which `inspect` prints.

    A scene of intensities holds one or two powers, named by their polarisations, which its file stores in `units`.
    A stack has several `layers`, each a scene with a `name`, and packs them as `polarimetry.stacks` describes.
    """

    basis: Basis
    channels: tuple[str, ...]
    shape: tuple[int, int]
    read_window: Callable[[slice, slice], np.ndarray]
    format: str = "array"
    files: tuple[Path, ...] = ()
    georeference: Callable[[], Georeference | None] = no_georeference
    pair: Pair | None = None
    notes: tuple[str, ...] = ()
    layers: tuple["Scene", ...] = ()
    name: str = ""
    units: Units | None = None

    def __post_init__(self) -> None:
        height, width = self.shape
        if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
            raise InputError(
                f"The scene claims {height:,} × {width:,} pixels; the limits are {MAX_SIDE:,} a side and "
                f"{MAX_PIXELS:,} in all. Check its header, or cut it in parts."
            )

    @classmethod
    def from_array(cls, values: np.ndarray, basis: Basis) -> Self:
        """Return a scene in memory. `values` is complex (H, W, n), in the order of `CHANNELS[basis]`."""
        if values.ndim != 3 or values.shape[2] != len(CHANNELS[basis]):
            raise InputError(f"A {basis} array has shape (H, W, {len(CHANNELS[basis])}); got {values.shape}.")

        def read_window(rows: slice, columns: slice) -> np.ndarray:
            return mark_no_data(values[rows, columns].astype(np.complex64, order="C"))

        return cls(basis, CHANNELS[basis], values.shape[:2], read_window)

    @property
    def each_layer(self) -> tuple["Scene", ...]:
        """Return the layers of a stack. Any other scene is its own only layer."""
        return self.layers or (self,)

    @property
    def polarisations(self) -> int:
        """Return 4 for quad-pol, 2 for dual-pol and 1 for single-pol. A stack has the most of any of its layers."""
        if self.layers:
            return max(layer.polarisations for layer in self.layers)
        if self.basis in ("S2", "intensity"):
            return len(self.channels)
        return 2 if self.basis == "C2" else 4

    @property
    def kind(self) -> str:
        """Return words such as 'dual-pol C2', for messages."""
        if self.layers:
            return f"a stack of {len(self.layers)} layers"
        prefix = {1: "single", 2: "dual", 4: "quad"}[self.polarisations]
        return f"{prefix}-pol {self.basis}"

    def read(self, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """Return a window, or the whole scene, as C-contiguous complex64 (h, w, len(channels)).

        A pixel without data is NaN in every channel. In a stack, that holds for each layer on its own.

        Args:
            rows: The rows to read, counted from 0. A slice that reaches past the scene is cut short.
            columns: The columns to read, likewise.

        Example:
            >>> scene = Scene.from_array(np.ones((30, 20, 6)), "T3")
            >>> scene.read(slice(10, 99)).shape
            (20, 20, 6)
        """
        (top, bottom, _), (left, right, _) = rows.indices(self.shape[0]), columns.indices(self.shape[1])
        return self.read_window(slice(top, bottom), slice(left, right))

    def read_with_margin(self, rows: slice, columns: slice, margin: int) -> tuple[np.ndarray, Window]:
        """Return a window with as much of a margin as the scene has, and where the window lies in it."""
        top, left = max(rows.start - margin, 0), max(columns.start - margin, 0)
        values = self.read(slice(top, rows.stop + margin), slice(left, columns.stop + margin))
        return values, (_shift(rows, -top), _shift(columns, -left))

    def tiles(self, shape: tuple[int, int] | None = None) -> Iterator[Window]:
        """Yield windows that cover the scene once, row by row."""
        (height, width), (rows, columns) = self.shape, shape or TILE_SHAPE
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                yield slice(top, min(top + rows, height)), slice(left, min(left + columns, width))

    def cropped(self, rows: slice, columns: slice) -> Self:
        """Return the part inside a window, which must lie in the scene."""
        height, width = self.shape
        if rows.stop > height or columns.stop > width:
            raise InputError(
                f"The crop (rows {rows.start}:{rows.stop}, columns {columns.start}:{columns.stop}) reaches outside "
                f"the scene, which has {height} rows and {width} columns."
            )
        return replace(
            self,
            shape=(rows.stop - rows.start, columns.stop - columns.start),
            read_window=lambda down, across: self.read_window(_shift(down, rows.start), _shift(across, columns.start)),
            georeference=lambda: (place := self.georeference()) and place.regridded(rows.start, columns.start),
            layers=tuple(layer.cropped(rows, columns) for layer in self.layers),
        )


def _shift(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


def mark_no_data(values: np.ndarray) -> np.ndarray:
    """Set to NaN, in place, the pixels of (..., n) that are zero in every channel or not finite in any."""
    is_finite, is_measured = np.ones(values.shape[:-1], bool), np.zeros(values.shape[:-1], bool)
    # NumPy reduces a short last axis slowly, so the tests run over all values and are then combined by channel.
    for finite, nonzero in zip(np.moveaxis(np.isfinite(values), -1, 0), np.moveaxis(values != 0, -1, 0), strict=True):
        is_finite &= finite
        is_measured |= nonzero
    values[~(is_finite & is_measured)] = NO_DATA
    return values


def has_data(values: np.ndarray) -> np.ndarray:
    """Return a bool (...) mask of the valid pixels of (..., n) values that a scene gave.

    A pixel of a stack is valid if any of its layers has data.
    """
    valid = ~np.isnan(values[..., 0].real)
    if not valid.all():
        valid[~valid] = ~np.isnan(values.real[~valid]).all(-1)
    return valid
