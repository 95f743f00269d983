"""Two linear layers and a GELU on each cell."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.cells.rows import GROUP, ROW, combine, dot_products, whole_groups
from polsweep.nn.cpu.exponential import decay
from polsweep.nn.cpu.tracing import (
    LANES,
    Pointer,
    Value,
    at_least,
    at_most,
    interleave,
    kernel,
    loop,
    repeating,
    select,
    when,
)

# Abramowitz and Stegun's formula 7.1.26 gives erf within 1.5e-7.
_ERF_SCALE, _ERF_SERIES = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _gelu_and_slope(x: Value) -> tuple[Value, Value]:
    t, bell = 1 / (at_least(x, 0 - x) * (_ERF_SCALE / math.sqrt(2)) + 1), decay(x * x * -0.5)
    series = t * (_ERF_SERIES[0] / 2)
    for coefficient in _ERF_SERIES[1:]:
        series = (series + coefficient / 2) * t
    probability = select(x < 0, series * bell, 1 - series * bell)
    return x * probability, probability + x * bell * (1 / math.sqrt(2 * math.pi))


def _chunks(cells: Value, start: Value, stop: Value) -> Iterator[tuple[Value, ...]]:
    """Yield each chunk with its image, its first cell and its number of cells. A chunk fills at most one row."""
    per_image = (cells + ROW - 1) // ROW
    for chunk in loop(start, stop):
        image = chunk // per_image
        first = (chunk - image * per_image) * ROW
        yield chunk, image, first, at_most(cells - first, ROW)


def _transpose(x: Pointer, count: Value, features: Value, rows: Pointer) -> None:
    """Copy (count, features) values into rows. Beyond `count`, the last cell repeats."""
    for feature in loop(0, features, LANES):
        for cell in loop(0, ROW, LANES):
            starts = [at_most(cell + n, count - 1) * features + feature for n in range(LANES)]
            for n, vector in enumerate(interleave([x.load(start, features - feature) for start in starts])):
                with when(feature + n < features):
                    rows.store((feature + n) * ROW + cell, vector)


@kernel
def _forward(x: Pointer, y: Pointer, first_layer: Pointer, last_layer: Pointer, inputs: Pointer, *rest: Any) -> None:
    """Each layer has its bias as a last column, so the `inputs` and the hidden layer get a last row of ones.

    Each chunk has `kept_size` room in `kept` for its hidden layer and the slopes there. If that is 0, all share one.
    """
    outputs, kept, kept_size, features, width, height, cells, start, stop = rest
    for chunk, image, first, count in _chunks(cells, start, stop):
        hidden = kept + chunk * kept_size
        slopes = hidden + (width + 1) * ROW
        _transpose(x + (image * cells + first) * features, count, features, inputs)
        combine((first_layer, features + 1, 1), inputs, outputs, (height, features + 1))
        for place in loop(0, width * ROW, LANES):
            value, slope = _gelu_and_slope(outputs.load(place))
            hidden.store(place, value)
            with when(kept_size > 0):
                slopes.store(place, slope)
        for place in loop(0, ROW, LANES):
            hidden.store(width * ROW + place, repeating(1))
        combine((last_layer, width + 1, 1), hidden, outputs, (height, width + 1))
        for row in loop(0, width):
            for cell in loop(0, count, LANES):
                y.store((image * width + row) * cells + first + cell, outputs.load(row * ROW + cell), count - cell)


@kernel
def _backward(x: Pointer, y_gradient: Pointer, last_layer: Pointer, inputs: Pointer, *rest: Any) -> None:
    """Add the gradients of the two layers to their `sums`."""
    outputs, first_sums, last_sums, kept, kept_size, features, width, height, cells, start, stop = rest
    gradients = outputs + height * ROW
    for chunk, image, first, count in _chunks(cells, start, stop):
        hidden = kept + chunk * kept_size
        for row in loop(0, width):
            for cell in loop(0, ROW, LANES):
                place = (image * width + row) * cells + first + cell
                outputs.store(row * ROW + cell, y_gradient.load(place, count - cell))
        _add_products(outputs, height, hidden, width + 1, last_sums)
        combine((last_layer, 1, width + 1), outputs, gradients, (height, width))
        for place in loop(0, width * ROW, LANES):
            gradients.store(place, gradients.load(place) * hidden.load((width + 1) * ROW + place))
        _transpose(x + (image * cells + first) * features, count, features, inputs)
        _add_products(gradients, height, inputs, features + 1, first_sums)


def _add_products(gradients: Pointer, height: Value, inputs: Pointer, count: Value, sums: Pointer) -> None:
    """Add the dot product of each row of `gradients` with each of `inputs` to (groups, height, GROUP) `sums`."""
    for group in loop(0, count, GROUP):
        for place, products in dot_products(gradients, height, inputs + group * ROW):
            sums.add(group * height + place, products)


def _input_rows(features: int) -> Tensor:
    rows = torch.zeros(whole_groups(features + 1), ROW, dtype=torch.float32)
    rows[features] = 1
    return rows


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, for_gradients: bool, *parameters: Tensor) -> Tensor:
        images, width, features, cells = len(x), len(parameters[0]), x.shape[3], x.shape[1] * x.shape[2]
        height, pairs = whole_groups(width), zip(parameters[::2], parameters[1::2], strict=True)
        layers = [F.pad(torch.cat([weight, bias[:, None]], 1), (0, 0, 0, height - width)) for weight, bias in pairs]
        y, ctx.chunks = x.new_empty(images, width, *x.shape[1:3]), images * -(-cells // ROW)
        # Whole groups of rows are read from the hidden layer, which may reach beyond its slopes.
        kept = x.new_empty(ctx.chunks if for_gradients else 0, 2 * width + GROUP, ROW)
        ctx.sizes = sizes = kept.stride(0) if for_gradients else 0, features, width, height, cells

        def work(start: int, stop: int) -> None:
            room = kept if for_gradients else x.new_empty(kept.shape[1:])
            _forward(x, y, *layers, _input_rows(features), x.new_empty(height, ROW), room, *sizes, start, stop)

        in_parallel(work, ctx.chunks)
        ctx.save_for_backward(x, layers[1], kept)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, last_layer, kept), gradient = ctx.saved_tensors, gradient.contiguous()
        _, features, width, height, _ = ctx.sizes

        def work(start: int, stop: int) -> list[Tensor]:
            sums = [x.new_zeros(count // GROUP + 1, height, GROUP) for count in (features, width)]
            scratch = _input_rows(features), x.new_zeros(2 * height, ROW)
            _backward(x, gradient, last_layer, *scratch, *sums, kept, *ctx.sizes, start, stop)
            return sums

        gradients = []
        shares = zip(*in_parallel(work, ctx.chunks), strict=True)
        for count, (first, *others) in zip((features, width), shares, strict=True):
            total = sum(others, first).transpose(0, 1).flatten(1)
            gradients += [total[:width, :count], total[:width, count]]
        return None, None, *gradients


def embed(x: Tensor, weight: Tensor, bias: Tensor, last_weight: Tensor, last_bias: Tensor) -> Tensor:
    """Compute `polsweep.nn.cells.embed` for an `x` that needs no gradient."""
    return _Embed.apply(x.contiguous(), torch.is_grad_enabled(), weight, bias, last_weight, last_bias)
