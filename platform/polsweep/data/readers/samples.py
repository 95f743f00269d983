"""A small sample of a scene's pixels, for what its headers do not say."""

from collections.abc import Callable
from itertools import product

import numpy as np

from polsweep.data.scene import Window

_SIDE, _WINDOWS_PER_AXIS, _ENOUGH_PIXELS = 16, 8, 2048
_PIXELS_READ_WHOLE = 2**16


def sample_pixels(read: Callable[[slice, slice], np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return (pixels, n) values from windows spread over a scene, of which `read` gives (h, w, n).

    Pixels that are not finite, or zero throughout, are left out. A scene always gives the same sample.
    """
    found: list[np.ndarray] = []
    for window in _windows(shape):
        values = read(*window)
        found.append(values[np.isfinite(values).all(axis=-1) & values.any(axis=-1)])
        if sum(map(len, found)) >= _ENOUGH_PIXELS:
            break
    return np.concatenate(found)


def _windows(shape: tuple[int, int]) -> list[Window]:
    if shape[0] * shape[1] <= _PIXELS_READ_WHOLE:
        return [(slice(0, shape[0]), slice(0, shape[1]))]

    def span(step: int, length: int) -> slice:
        start = (2 * step + 1) * length // (2 * _WINDOWS_PER_AXIS)
        return slice(start, min(start + _SIDE, length))

    # Each round of windows has one in every row and in every column of the lattice.
    return [
        (span(row, shape[0]), span((3 * row + turn) % _WINDOWS_PER_AXIS, shape[1]))
        for turn, row in product(range(_WINDOWS_PER_AXIS), repeat=2)
    ]
