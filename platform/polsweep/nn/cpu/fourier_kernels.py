"""The loops of the Fourier convolution: transforms of bands of tiles, and batches of small matrix products.

Arrays are flat float32. A band is one row of tiles of one image; its vertical transform waits in `band`, in cache,
for the horizontal one. `fourier_plan.py` writes the tables of steps.
"""

from typing import Any

import numpy as np
from numba import njit

from polsweep.nn.cpu.codelets import BAND, IMAGE, LANES, SPECTRUM, multiply_block, run_step
from polsweep.nn.cpu.fourier_plan import CACHE_LINE

WEIGHT_RUN = 512
_IMAGE_TO_BAND, _BAND_TO_SPECTRUM = 3 * IMAGE + BAND, 3 * BAND + SPECTRUM
_SPECTRUM_TO_BAND, _BAND_TO_IMAGE = 3 * SPECTRUM + BAND, 3 * BAND + IMAGE


@njit(nogil=True, cache=True)
def analyse(images: Any, spectrum: Any, band: Any, transform: Any, first: int, last: int, sign: float) -> None:
    """Fill `spectrum` from bands `first` to `last` of `images`, conjugated if `sign` is -1."""
    vertical, horizontal, image_size, row_vectors, pixel_vectors, lines, gap, line_size, band_size, plane = transform
    bands, steps, step_size = vertical.shape
    for index in range(first, last):
        image = (images, index // bands * image_size, 0)
        for step in range(index % bands * steps, (index % bands + 1) * steps):
            run_step(_IMAGE_TO_BAND, (vertical, step * step_size), image, (band, 0, gap), row_vectors, sign, False)
        for line in range(lines):
            source = (band, 2 * gap * line, gap)
            target = (spectrum, line * line_size + (index - first) * band_size, plane)
            for step in range(0, horizontal.size, step_size):
                run_step(_BAND_TO_SPECTRUM, (horizontal, step), source, target, pixel_vectors, sign, False)


@njit(nogil=True, cache=True)
def synthesise(
    images: Any, spectrum: Any, band: Any, transform: Any, first: int, last: int, sign: float, add: bool
) -> None:
    """The transpose of `analyse`, from a spectrum of products. Tiles that overlap need `add`, and zeroed images."""
    vertical, horizontal, image_size, row_vectors, pixel_vectors, lines, gap, line_size, band_size, plane = transform
    bands, steps, step_size = vertical.shape
    for index in range(first, last):
        for line in range(lines):
            if add:
                band[2 * gap * line : 2 * gap * (line + 1)] = 0
            source = (spectrum, line * line_size + (index - first) * band_size, plane)
            target = (band, 2 * gap * line, gap)
            for step in range(0, horizontal.size, step_size):
                run_step(_SPECTRUM_TO_BAND, (horizontal, step), source, target, pixel_vectors, sign, add)
        image = (images, index // bands * image_size, 0)
        for step in range(index % bands * steps, (index % bands + 1) * steps):
            run_step(_BAND_TO_IMAGE, (vertical, step * step_size), (band, 0, gap), image, row_vectors, sign, add)


@njit(nogil=True, cache=True)
def multiply(a: Any, b: Any, c: Any, count: int, rows: int, depth: int, columns: int, add: Any) -> None:
    """`count` products c = a·b, or c += a·b, where `rows` is even and `columns` a multiple of `LANES`.

    `a` is (array, matrix stride, row stride, column stride). `b` and `c` are (array, matrix stride, row stride,
    column stride) too, but their columns are adjacent within a panel: the last stride only places the panels.
    """
    lanes = 2 * LANES if columns % (2 * LANES) == 0 else LANES
    for matrix in range(count):
        for column in range(0, columns, lanes):
            right = (b[0], matrix * b[1] + column * b[3], b[2])
            row = 0
            while row < rows:
                left = (a[0], matrix * a[1] + row * a[2], a[2], a[3])
                result = (c[0], matrix * c[1] + row * c[2] + column * c[3], c[2])
                remaining = rows - row
                if lanes == LANES and remaining >= 8:
                    multiply_block(8, 8, left, right, result, depth, add)
                    row += 8
                elif lanes == LANES:
                    multiply_block(2, 8, left, right, result, depth, add)
                    row += 2
                elif remaining == 6 or remaining > 8:
                    multiply_block(6, 16, left, right, result, depth, add)
                    row += 6
                elif remaining >= 4:
                    multiply_block(4, 16, left, right, result, depth, add)
                    row += 4
                else:
                    multiply_block(2, 16, left, right, result, depth, add)
                    row += 2


@njit(nogil=True, cache=True)
def transform_weights(
    weights: Any, spectrum: Any, room: Any, matrices: Any, shape: Any, start: int, stop: int, transposed: bool
) -> None:
    """Turn (2, taps, taps) planes of weights into the planes of their spectrum, or the reverse if `transposed`.

    Only entries `start` to `stop` of each plane change. They go in runs, whose vertical transform waits in `room`.
    """
    (vertical, horizontal), (taps, lines, planes, stride) = matrices, shape
    pitch, depth = WEIGHT_RUN + CACHE_LINE, 2 * taps
    none, one, add = np.intp(0), np.intp(1), np.bool_(False)  # Literals would each compile `multiply` anew.
    by_tap, by_line = (room, pitch, taps * pitch, one), (room, depth * pitch, pitch, one)
    for first in range(start, stop, WEIGHT_RUN):
        length = min(WEIGHT_RUN, stop - first)
        spatial, spectral = (
            (weights[first:], stride, taps * stride, one),
            (spectrum[first:], planes * stride, stride, one),
        )
        if transposed:
            multiply((horizontal, none, one, depth), spectral, by_line, lines, depth, planes, length, add)
            multiply((vertical, none, one, depth), by_tap, spatial, taps, depth, 2 * lines, length, add)
        else:
            multiply((vertical, none, depth, one), spatial, by_tap, taps, 2 * lines, depth, length, add)
            multiply((horizontal, none, depth, one), by_line, spectral, lines, planes, depth, length, add)
