"""How the Fourier convolution cuts an image into tiles, as tables for its kernels.

Along one axis, a tile of m pixels is convolved as if it were periodic: m products of DFT coefficients. Each tap that
should have left the tile then costs one more product, of that tap with the difference between the pixel it should
have met and the one it did meet. For three taps this is Winograd's F(m, 3) at 0, ∞ and the m-th roots of unity,
which is as accurate as a DFT. A tile that spans the whole circular axis needs no such correction.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from polsweep.nn.cpu.batched_product import CACHE_LINE
from polsweep.nn.cpu.fourier.small_dft import COPY, DIFFERENCE, LENGTHS, LONGEST, STEP_SIZE
from polsweep.nn.cpu.tracing import LANES

CHANNEL_MULTIPLE = 8
# Costs per point, in multiply-adds: of transforming one channel of a tile, and of one pair of channels' weights.
_TRANSFORM_COST, _WEIGHT_COST = 60, 200
# Tiles go in chunks that stay in cache, but enough of them to be worth a pass over the weights.
_CHUNK_BYTES, _FEWEST_TILES = 2**20, 32


@dataclass(frozen=True)
class Axis:
    """One axis of `side` pixels, under a kernel of `taps` taps, cut into tiles of `length`."""

    side: int
    taps: int
    length: int

    @property
    def tiles(self) -> int:
        return -(-self.side // self.length)

    @property
    def padded(self) -> int:
        return self.tiles * self.length

    @cached_property
    def corrections(self) -> list[tuple[int, int]]:
        """The (output, tap) pairs that reach beyond the tile."""
        if self.length % self.side == 0:
            return []
        pairs = product(range(self.length), range(self.taps))
        return [(output, tap) for output, tap in pairs if not 0 <= output + tap - self.taps // 2 < self.length]

    @property
    def points(self) -> int:
        return self.length + len(self.corrections)

    def tap_weights(self) -> np.ndarray:
        """Return the complex (points, taps) matrix from taps to the factor at each point."""
        turns = np.outer(np.arange(self.length), np.arange(self.taps) - self.taps // 2) / self.length
        picks = np.eye(self.taps)[[tap for _, tap in self.corrections]]
        return np.concatenate([np.exp(2j * np.pi * turns) / self.length, picks])

    def steps(self, is_input: bool, pixel_size: int, point_size: int, tile_size: int) -> np.ndarray:
        """Return the int64 (tiles, steps, STEP_SIZE) table for `run_step`. The sizes are strides, in floats."""
        table = np.zeros((self.tiles, 1 + len(self.corrections), STEP_SIZE), np.int64)
        codes, pixels, points = table[..., 0], table[..., 1 : 1 + LONGEST], table[..., 1 + LONGEST :]
        order = np.arange(self.length)
        # A forward DFT that is read backwards is an inverse one.
        codes[:, 0], points[:, 0, order] = self.length, order
        pixels[:, 0, order] = order if is_input else -order % self.length
        for step, (output, tap) in enumerate(self.corrections, 1):
            reached = output + tap - self.taps // 2
            codes[:, step], points[:, step, 0] = DIFFERENCE if is_input else COPY, self.length + step - 1
            pixels[:, step, :2] = (reached, reached % self.length) if is_input else output
        tile = np.arange(self.tiles)[:, None, None]
        pixels[:] = (pixels + tile * self.length) % (self.side if is_input else self.padded) * pixel_size
        points[:] = points * point_size + tile * tile_size
        return table


class Transform(NamedTuple):
    """Two tables of steps and the sizes of their loops: tensors and ints here, pointers and values in the kernel."""

    vertical: Any
    horizontal: Any
    bands: Any
    vertical_steps: Any
    horizontal_steps: Any
    image_size: Any
    row_vectors: Any
    pixel_vectors: Any
    lines: Any
    gap: Any
    line_size: Any
    band_size: Any
    plane: Any


@dataclass(frozen=True)
class SpectrumLayout:
    """The layout of a chunk's spectrum, for a convolution's input or output, and the transform that fills it.

    A spectrum is (points, 3) planes of (tiles, channels), `plane` and `stride` floats apart.
    """

    plane: int
    stride: int
    band_size: int
    lanes: int
    transform: Transform


@dataclass(frozen=True)
class Plan:
    """All that one shape of convolution needs. A chunk is `chunk_bands` rows of tiles, which fit in cache."""

    rows: Axis
    columns: Axis
    chunk_bands: int
    inputs: SpectrumLayout
    outputs: SpectrumLayout
    # Float32 matrices on a weight's (parts, taps) along one axis. `vertical` gives (points, parts), and `horizontal`
    # (points, 3) planes. `to_gradient` is its like for the products of inputs and conjugate gradients.
    vertical: Tensor
    horizontal: Tensor
    to_gradient: Tensor

    @property
    def planes(self) -> int:
        return 3 * self.rows.points * self.columns.points


def _spectrum_layout(rows: Axis, columns: Axis, chunk_bands: int, channels: int, is_input: bool) -> SpectrumLayout:
    height, width = (rows.side, columns.side) if is_input else (rows.padded, columns.padded)
    stride = channels + CACHE_LINE if channels % (4 * CACHE_LINE) == 0 else channels
    plane = -(-(chunk_bands * columns.tiles + 1) * stride // (2 * CACHE_LINE)) * 2 * CACHE_LINE + CACHE_LINE
    gap = width * channels + CACHE_LINE
    vertical = rows.steps(is_input, 2 * width * channels, 2 * gap, 0)
    horizontal = columns.steps(is_input, channels, 3 * plane, stride)
    lanes = math.gcd(channels, LANES)
    vectors = (width * channels // lanes, channels // lanes)
    sizes = (rows.points, gap, 3 * plane * columns.points, columns.tiles * stride, plane)
    tables = (torch.from_numpy(vertical), torch.from_numpy(horizontal))
    counts = (rows.tiles, vertical.shape[1], horizontal.size // STEP_SIZE)
    transform = Transform(*tables, *counts, 2 * height * width * channels, *vectors, *sizes)
    return SpectrumLayout(plane, stride, 2 * gap * rows.points, lanes, transform)


@lru_cache(maxsize=1024)
def make_plan(images: int, height: int, width: int, taps: int, inputs: int, outputs: int) -> Plan:
    """Return the cheapest tiling for `inputs` and `outputs` complex channels, both multiples of `CHANNEL_MULTIPLE`."""

    def cost(axes: tuple[Axis, Axis]) -> int:
        rows, columns = axes
        per_tile = 9 * inputs * outputs + _TRANSFORM_COST * (inputs + outputs)
        per_point = images * rows.tiles * columns.tiles * per_tile + _WEIGHT_COST * inputs * outputs
        return rows.points * columns.points * per_point

    choices = ([Axis(side, taps, length) for length in LENGTHS] for side in (height, width))
    rows, columns = min(product(*choices), key=cost)  # type: ignore[arg-type]
    tile_bytes = 12 * rows.points * columns.points * (inputs + outputs)
    as_large_as_weights = inputs * outputs // (inputs + outputs)
    most_bands = -(-max(_CHUNK_BYTES // tile_bytes, _FEWEST_TILES, as_large_as_weights) // columns.tiles)
    bands = images * rows.tiles
    chunk_bands = -(-bands // -(-bands // most_bands))

    down, across = (np.hstack([axis.tap_weights(), 1j * axis.tap_weights()])[:, None] for axis in (rows, columns))
    matrices = [
        np.hstack([down.real, down.imag]),
        np.hstack([across.real, across.imag, across.real + across.imag]),
        (across * np.array([1 - 1j, -1 - 1j, 1j])[:, None]).real,
    ]
    return Plan(
        rows,
        columns,
        chunk_bands,
        _spectrum_layout(rows, columns, chunk_bands, inputs, is_input=True),
        _spectrum_layout(rows, columns, chunk_bands, outputs, is_input=False),
        *(torch.from_numpy(matrix.astype(np.float32).ravel()) for matrix in matrices),
    )
