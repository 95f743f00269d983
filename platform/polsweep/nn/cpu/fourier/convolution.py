"""Complex circular convolution by tiled DFTs, as a differentiable function of tensors.

On 8×8 tiles, with three real products for a complex one, a 3×3 kernel costs 4.7 real products per pixel and pair of
channels, where the direct sum costs 36. The backward pass works on conjugate gradients, for which every map is the
plain transpose of the forward one.
"""

from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import flat, in_parallel
from polsweep.nn.cpu.batched_product import CACHE_LINE, multiply, panel_width
from polsweep.nn.cpu.fourier.plan import CHANNEL_MULTIPLE, Plan, SpectrumLayout, make_plan
from polsweep.nn.cpu.fourier.transforms import WEIGHT_RUN, transform, transform_weights

Operand = tuple[Tensor, int, int, int]


def _scratch(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.float32, device="cpu")


def _matrices(array: Tensor, depth: int, columns: int) -> Operand:
    """Describe `array` as an operand of `multiply`: (depth, columns) matrices, each stored panel by panel."""
    return array, depth * columns + CACHE_LINE, panel_width(columns), depth


def _in_panels(array: Tensor, depth: int, columns: int) -> Tensor:
    """View such matrices as (count, depth, panels, panel width)."""
    matrices = array.view(-1, depth * columns + CACHE_LINE)[:, :-CACHE_LINE]
    return matrices.unflatten(1, (-1, depth, panel_width(columns))).transpose(1, 2)


def _multiply(plan: Plan, a: Operand, b: Operand, c: Operand, shape: tuple[int, int, int], add: bool = False) -> None:
    """Take one product for each plane. `shape` is (rows, depth, columns); a spare row makes the rows even."""
    rows, depth, columns = shape
    multiply(plan.planes, rows + rows % 2, depth, columns, add, *a, *b, *c, panel=panel_width(columns))


def _factors(plan: Plan, weight: Tensor) -> Operand:
    """Return the spectrum of a (2·taps², depth, columns) weight."""
    count, depth, columns = weight.shape
    stride = depth * columns + CACHE_LINE
    packed, spectrum = _scratch(count * stride), _scratch(plan.planes * stride)
    _in_panels(packed, depth, columns).copy_(weight.unflatten(2, (-1, panel_width(columns))))
    _transform_weights(plan, packed, spectrum, depth * columns, transposed=False)
    return _matrices(spectrum, depth, columns)


def _weight_gradient(plan: Plan, products: Tensor, depth: int, columns: int) -> Tensor:
    """Return the (2·taps², depth, columns) gradient that the summed products of a backward pass stand for."""
    packed = _scratch(2 * plan.rows.taps**2 * (depth * columns + CACHE_LINE))
    _transform_weights(plan, packed, products, depth * columns, transposed=True)
    return _in_panels(packed, depth, columns).flatten(2)


def _transform_weights(plan: Plan, packed: Tensor, spectrum: Tensor, size: int, transposed: bool) -> None:
    matrices = (plan.vertical, plan.to_gradient if transposed else plan.horizontal)
    shape = (plan.rows.taps, plan.rows.points, 3 * plan.columns.points, size + CACHE_LINE)

    def work(first: int, last: int) -> None:
        scratch = _scratch(2 * plan.rows.taps * plan.rows.points * (WEIGHT_RUN + CACHE_LINE))
        start, stop = first * WEIGHT_RUN, min(last * WEIGHT_RUN, size)
        transform_weights(packed, spectrum, scratch, *matrices, *shape, start, stop, transposed=transposed)

    in_parallel(work, -(-size // WEIGHT_RUN))


def _chunks(plan: Plan, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For each chunk of these images, yield its first band, the band after its last, and its number of tiles."""
    for first in range(start * plan.rows.tiles, stop * plan.rows.tiles, plan.chunk_bands):
        last = min(first + plan.chunk_bands, stop * plan.rows.tiles)
        yield first, last, (last - first) * plan.columns.tiles


class _Spectrum:
    """One thread's memory for the spectrum of a chunk."""

    def __init__(self, plan: Plan, layout: SpectrumLayout) -> None:
        self.layout, self.values, self.band = layout, _scratch(plan.planes * layout.plane), _scratch(layout.band_size)
        self.by_tile = (self.values, layout.plane, layout.stride, 1)
        self.by_channel = (self.values, layout.plane, 1, layout.stride)

    def analyse(self, images: Tensor, first: int, last: int, sign: float) -> None:
        self._transform(images, first, last, sign, to_image=False, add=False)

    def synthesise(self, images: Tensor, first: int, last: int, sign: float, add: bool) -> None:
        self._transform(images, first, last, sign, to_image=True, add=add)

    def _transform(self, images: Tensor, *bands_and_sign: float, **how: bool) -> None:
        transform(
            images, self.values, self.band, *bands_and_sign, *self.layout.transform, lanes=self.layout.lanes, **how
        )

    def mean_point(self, tiles: int, channels: int) -> np.ndarray:
        """Return the (3, tiles, channels) planes at frequency zero."""
        planes = self.values.numpy()[: 3 * self.layout.plane].reshape(3, -1)[:, : tiles * self.layout.stride]
        return planes.reshape(3, tiles, -1)[..., :channels]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        _, taps, _, inputs, outputs = weight.shape
        images, height, width, _ = x.shape
        ctx.plan = plan = make_plan(images, height, width, taps, inputs, outputs)
        ctx.save_for_backward(x, weight)
        y = x.new_empty(images, plan.rows.padded, plan.columns.padded, 2 * outputs)
        source, target, factors = flat(x), flat(y), _factors(plan, weight.detach().flatten(0, 2))
        # The bias joins the products at frequency zero, which every pixel of a tile receives.
        real, imag = flat(bias).numpy().reshape(outputs, 2).T
        offsets = np.stack([real, np.zeros_like(real), real + imag])[:, None]

        def work(start: int, stop: int) -> None:
            left, right = _Spectrum(plan, plan.inputs), _Spectrum(plan, plan.outputs)
            for first, last, tiles in _chunks(plan, start, stop):
                left.analyse(source, first, last, 1.0)
                _multiply(plan, left.by_tile, factors, right.by_tile, (tiles, inputs, outputs))
                right.mean_point(tiles, outputs)[:] += offsets
                right.synthesise(target, first, last, 1.0, add=False)

        in_parallel(work, images)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (x, weight), plan = ctx.saved_tensors, ctx.plan
        inputs, outputs = weight.shape[3:]
        x_gradient = torch.zeros_like(x) if ctx.needs_input_grad[0] else None
        factors = None if x_gradient is None else _factors(plan, weight.flatten(0, 2).mT)
        source, gradients = flat(x), flat(y_gradient)

        def work(start: int, stop: int) -> tuple[Tensor, Tensor]:
            left, right = _Spectrum(plan, plan.inputs), _Spectrum(plan, plan.outputs)
            products = _matrices(_scratch(plan.planes * (inputs * outputs + CACHE_LINE)), inputs, outputs)
            sums = np.zeros((3, outputs))
            for index, (first, last, tiles) in enumerate(_chunks(plan, start, stop)):
                left.analyse(source, first, last, 1.0)
                right.analyse(gradients, first, last, -1.0)
                sums += right.mean_point(tiles, outputs).sum(1)
                _multiply(plan, left.by_channel, right.by_tile, products, (inputs, tiles, outputs), add=index > 0)
                if x_gradient is not None and factors is not None:
                    _multiply(plan, right.by_tile, factors, left.by_tile, (tiles, outputs, inputs))
                    left.synthesise(x_gradient, first, last, -1.0, add=True)
            return products[0], torch.from_numpy(sums)

        products, sums = (reduce(iadd, shares) for shares in zip(*in_parallel(work, len(x)), strict=True))
        bias_gradient = torch.stack([sums[0], -sums[1]], dim=1).flatten().float()
        return x_gradient, _weight_gradient(plan, products, inputs, outputs).reshape(weight.shape), bias_gradient


def _roll_each(x: Tensor, origins: tuple[Tensor, Tensor], direction: int) -> Tensor:
    """Shift each image of (N, H, W, C) circularly: its origin to the corner, or back if `direction` is -1."""
    images, height, width, _ = x.shape
    rows, columns = (
        (torch.arange(side) + direction * origin[:, None]) % side
        for side, origin in zip((height, width), origins, strict=True)
    )
    pixels = (torch.arange(images)[:, None] * height + rows)[:, :, None] * width + columns[:, None]
    return x.flatten(0, 2).index_select(0, pixels.flatten()).view(x.shape)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> Tensor:
    """Compute `polsweep.nn.circular.convolve` for a complex weight and at least one image.

    Rounding depends on where the tiles lie. With `exact_shifts` they start at each image's strongest pixel, and so
    move with the image: a circular shift of the input then shifts the output bit for bit.
    """
    _, height, width, _ = x.shape
    if exact_shifts:
        peaks = torch.linalg.vector_norm(x.detach(), dim=3).flatten(1).argmax(1)
        origins = (peaks // width, peaks % width)
        return _roll_each(convolve(_roll_each(x, origins, 1), weight, bias, False), origins, -1)
    inputs, outputs = weight.shape[3:]
    bias = x.new_zeros(2 * outputs) if bias is None else bias
    if inputs % CHANNEL_MULTIPLE:
        x, weight = (
            F.pad(x, (0, 2 * (-inputs % CHANNEL_MULTIPLE))),
            F.pad(weight, (0, 0, 0, -inputs % CHANNEL_MULTIPLE)),
        )
    if outputs % CHANNEL_MULTIPLE:
        bias, weight = (
            F.pad(bias, (0, 2 * (-outputs % CHANNEL_MULTIPLE))),
            F.pad(weight, (0, -outputs % CHANNEL_MULTIPLE)),
        )
    y = _Convolve.apply(x.contiguous(), weight, bias)
    return y if y.shape[1:] == (height, width, 2 * outputs) else y[:, :height, :width, : 2 * outputs]
