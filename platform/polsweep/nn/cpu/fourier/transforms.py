"""The loops of the Fourier convolution's transforms: of bands of tiles, and of the weights.

A band is one row of tiles of one image; its vertical transform waits in `band`, in cache, for the horizontal one.
`plan.py` writes the tables of steps.
"""

from typing import Any

from polsweep.nn.cpu import matrices
from polsweep.nn.cpu.batched_product import CACHE_LINE, WIDEST_BLOCK
from polsweep.nn.cpu.fourier.plan import Transform
from polsweep.nn.cpu.fourier.small_dft import BAND, IMAGE, SPECTRUM, STEP_SIZE, Memory, run_step
from polsweep.nn.cpu.tracing import LANES, Pointer, Value, at_most, kernel, loop

WEIGHT_RUN = 512


@kernel
def transform(*arguments: Any, lanes: int, to_image: bool, add: bool) -> None:
    """Fill `spectrum` from bands `first` to `last` of `images`, conjugated if `sign` is -1.

    `to_image` transposes that, from a spectrum of products. Tiles that overlap then need `add`, and zeroed images.
    """
    images, spectrum, band, first, last, sign, *tables = arguments
    plan = Transform(*tables)

    def run(steps: Pointer, count: Value, pixels: Memory, points: Memory, vectors: Value) -> None:
        source, target = (points, pixels) if to_image else (pixels, points)
        for step in loop(0, count):
            run_step(steps + step * STEP_SIZE, source, target, vectors, add)

    def vertically(index: Value) -> None:
        image = index // plan.bands
        steps = plan.vertical + (index - image * plan.bands) * plan.vertical_steps * STEP_SIZE
        pixels = Memory(IMAGE, lanes, images + image * plan.image_size, sign=sign)
        run(steps, plan.vertical_steps, pixels, Memory(BAND, lanes, band, plan.gap), plan.row_vectors)

    def horizontally(index: Value) -> None:
        for line in loop(0, plan.lines):
            pixels = Memory(BAND, lanes, band + 2 * plan.gap * line, plan.gap)
            start = spectrum + line * plan.line_size + (index - first) * plan.band_size
            if add:
                pixels.start.clear(2 * plan.gap)
            points = Memory(SPECTRUM, lanes, start, plan.plane)
            run(plan.horizontal, plan.horizontal_steps, pixels, points, plan.pixel_vectors)

    for index in loop(first, last):
        for stage in (horizontally, vertically) if to_image else (vertically, horizontally):
            stage(index)


@kernel
def transform_weights(*arguments: Any, transposed: bool) -> None:
    """Turn (2, taps, taps) planes of weights into the planes of their spectrum, or the reverse if `transposed`.

    Only entries `start` to `stop` of each plane change. They go in runs, whose vertical transform waits in `scratch`.
    """
    weights, spectrum, scratch, vertical, horizontal, taps, lines, planes, stride, start, stop = arguments
    pitch, depth, block = WEIGHT_RUN + CACHE_LINE, 2 * taps, WIDEST_BLOCK
    for first in loop(start, stop, WEIGHT_RUN):
        # A factor, its rows and its number of products, then the matrices on its spatial and its spectral side.
        stages: list[Any] = [
            (vertical, 2 * lines, taps, (weights + first, stride, taps * stride), (scratch, pitch, taps * pitch)),
            (horizontal, planes, lines, (scratch, depth * pitch, pitch), (spectrum + first, planes * stride, stride)),
        ]
        for factor, points, count, *sides in reversed(stages) if transposed else stages:
            for matrix in loop(0, count):
                for column in loop(0, at_most(stop - first, WEIGHT_RUN), block.vectors * LANES):
                    near, far = ((array + matrix * step + column, row) for array, step, row in sides)
                    if transposed:
                        matrices.multiply((factor, 1, depth), far, near, (depth, points, block.vectors), block, False)
                    else:
                        matrices.multiply((factor, depth, 1), near, far, (points, depth, block.vectors), block, False)
