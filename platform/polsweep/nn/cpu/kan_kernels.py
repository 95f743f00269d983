"""The loops of a KAN convolution, reading only the five table rows that an input activates.

An input lies in one knot interval, where four cubic B-splines and the SiLU are non-zero, so the cost does
not grow with the grid. Work goes in tiles, a band of image rows by `GROUP` channels, whose bases and table
rows stay in cache. The expanded input never exists, and the backward pass recomputes the bases.

Arrays, all float32 and contiguous:
    x       (images, height, width, channels), already padded; channels a multiple of GROUP
    table   (kernel height, kernel width, used channels, rows, lanes): row 0 weighs the SiLU; the spline
            coefficients follow, between PAD_BEFORE and PAD_AFTER rows of zeros for inputs off the grid
    y       (images, output height, output width, lanes)
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit

from polsweep.nn.cpu.simd import at, clamp, floor, load, power_of_two, store, total

GROUP = 16
PAD_BEFORE, PAD_AFTER = 3, 4
_PLANES = 10  # per input: the SiLU, four bases, and the five slopes of those
_TILE_PIXELS = 64
_LN2 = math.log(2)


@njit(inline="always")
def _sigmoid(x: Any) -> Any:
    exponent = clamp(x * (-1 / _LN2), -80.0, 80.0)
    whole = floor(exponent + 0.5)
    r = (exponent - whole) * _LN2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return 1 / (1 + series * power_of_two(whole))


@njit(nogil=True, cache=True)
def _expand(
    x: Any, offset: int, pixels: int, knots: Any, row_size: int, with_slopes: bool, bases: Any, rows: Any
) -> None:
    """Fill `bases` (pixels, _PLANES, GROUP) and `rows` (pixels, GROUP), the offset of each first active row."""
    first_knot, per_unit, intervals = knots
    for pixel in range(pixels):
        value = load(x, offset + pixel * x.shape[3], GROUP)
        position = clamp((value - first_knot) * per_unit, 0.0, intervals)
        interval = floor(position)
        t = position - interval
        s = 1 - t
        tt, ss, gate = t * t, s * s, _sigmoid(value)
        silu = value * gate
        here = pixel * _PLANES * GROUP
        store(rows, pixel * GROUP, (interval + 1) * row_size)
        store(bases, here, silu)
        store(bases, here + GROUP, ss * s * (1 / 6))
        store(bases, here + 2 * GROUP, tt * (t * 0.5 - 1) + 2 / 3)
        store(bases, here + 3 * GROUP, ss * (s * 0.5 - 1) + 2 / 3)
        store(bases, here + 4 * GROUP, tt * t * (1 / 6))
        if with_slopes:
            store(bases, here + 5 * GROUP, gate + silu * (1 - gate))
            store(bases, here + 6 * GROUP, ss * (-0.5 * per_unit))
            store(bases, here + 7 * GROUP, t * (t * (1.5 * per_unit) - 2 * per_unit))
            store(bases, here + 8 * GROUP, s * (2 * per_unit - s * (1.5 * per_unit)))
            store(bases, here + 9 * GROUP, tt * (0.5 * per_unit))


def scratch(x_width: int, kernel_height: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The output rows in a band, and one thread's room for a tile's bases and row offsets."""
    band = max(_TILE_PIXELS // x_width, 1) * (1 if kernel_height == 1 else 4)
    pixels = (band + kernel_height - 1) * x_width
    return band, np.empty(pixels * _PLANES * GROUP, np.float32), np.empty(pixels * GROUP, np.int32)


@cache
def kernel(lanes: int, backward: bool) -> Callable[..., None]:
    """The forward or the backward loop for `lanes` outputs, a multiple of four.

    Forward adds to `y`. Backward reads `y` as the output's gradient and adds to `table_gradient` and, unless
    that is empty, to `x_gradient`.
    """

    def loops(
        x: Any, table: Any, y: Any, x_gradient: Any, table_gradient: Any, knots: Any, band: int, bases: Any, rows: Any
    ) -> None:
        images, height, width, stride = x.shape
        kernel_height, kernel_width, channels, table_rows, _ = table.shape
        y_height, y_width = y.shape[1], y.shape[2]
        edge_size = table_rows * lanes
        with_slopes = x_gradient.size > 0
        x_gradient = x_gradient.reshape(-1)
        for image in range(images):
            for top in range(0, y_height, band):
                lines = min(band, y_height - top)
                for group in range(0, channels, GROUP):
                    tile = (image * height + top) * width * stride + group
                    _expand(x, tile, (lines + kernel_height - 1) * width, knots, lanes, with_slopes, bases, rows)
                    members = min(GROUP, channels - group)
                    for tap in range(kernel_height * kernel_width):
                        shift = tap // kernel_width * width + tap % kernel_width
                        for line in range(lines):
                            for column in range(y_width):
                                pixel = line * width + column + shift
                                out = ((image * y_height + top + line) * y_width + column) * lanes
                                vector = load(y, out, lanes)
                                for member in range(members):
                                    edge = (tap * channels + group + member) * edge_size
                                    active = edge + at(rows, pixel * GROUP + member)
                                    b = pixel * _PLANES * GROUP + member
                                    if backward:
                                        _spread(table_gradient, edge, active, bases, b, vector, lanes)
                                        if with_slopes:
                                            slope = _combine(table, edge, active, bases, b + 5 * GROUP, lanes)
                                            x_gradient[np.uint64(tile + pixel * stride + member)] += total(
                                                slope * vector
                                            )
                                    else:
                                        vector = vector + _combine(table, edge, active, bases, b, lanes)
                                if not backward:
                                    store(y, out, vector)

    # A cache file each: workers that compile different variants at once would mix up a shared one.
    loops.__qualname__ = f"{'backward' if backward else 'forward'}{lanes}"
    return njit(nogil=True, cache=True, error_model="numpy")(loops)


@njit(inline="always")
def _combine(table: Any, edge: int, active: int, bases: Any, b: int, lanes: int) -> Any:
    """The SiLU row and the four active rows of one edge, weighted by five planes of `bases`."""
    return (
        at(bases, b) * load(table, edge, lanes)
        + at(bases, b + GROUP) * load(table, active, lanes)
        + at(bases, b + 2 * GROUP) * load(table, active + lanes, lanes)
        + at(bases, b + 3 * GROUP) * load(table, active + 2 * lanes, lanes)
        + at(bases, b + 4 * GROUP) * load(table, active + 3 * lanes, lanes)
    )


@njit(inline="always")
def _spread(table: Any, edge: int, active: int, bases: Any, b: int, vector: Any, lanes: int) -> None:
    """The adjoint of `_combine`: add the weighted `vector` to the same five rows."""
    store(table, edge, load(table, edge, lanes) + at(bases, b) * vector)
    for k in range(4):
        row = active + k * lanes
        store(table, row, load(table, row, lanes) + at(bases, b + (k + 1) * GROUP) * vector)
