"""Mean shift over one square of cells at a time, for `GROUP` heads.

Small matrices, such as the weights and the centres, lie as (channels, heads), with channels padded to whole groups.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cells import NO_DATA_PENALTY
from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.cells.rows import GROUP, LARGEST_SIDE, PADDED_SIDE, ROW, combine, dot_products, whole_groups
from polsweep.nn.cpu.exponential import decay
from polsweep.nn.cpu.tracing import (
    LANES,
    Pointer,
    Value,
    Variable,
    at_least,
    at_most,
    kernel,
    loop,
    repeating,
    when,
    zeros,
)

# The prior of the padding, which then gets no share even if no cell has data.
_NEVER = -1e30
_PER_HEAD = GROUP * ROW
# Scratch space holds this many matrices of (heads, cells) and of (channels, heads). Gradients need the first few again.
_CELL_MATRICES, _KEPT_CELL_MATRICES, _CHANNEL_MATRICES, _KEPT_CHANNEL_MATRICES = 5, 2, 12, 5


class _Square(NamedTuple):
    """A kernel's view of one square. `table` has a row for each channel, and from `height` on one for each plane."""

    table: Pointer
    weights: Pointer
    prior: Pointer
    by_cell: Pointer
    by_channel: Pointer
    side: Value
    width: Value
    planes: Value
    height: Value
    table_height: Value

    @property
    def centre(self) -> Value:
        return self.side // 2 * (PADDED_SIDE + 1)

    def cell_matrix(self, number: Value | int) -> Pointer:
        return self.by_cell + number * _PER_HEAD

    def channel_matrix(self, number: Value | int) -> Pointer:
        return self.by_channel + self.table_height * GROUP * number

    def places(self) -> Iterator[Value]:
        """Emit a loop over the vectors of a (channels, heads) matrix."""
        return loop(0, self.height * GROUP, LANES)


def _copy_in(source: Pointer, count: Value, strides: tuple[Value, Value], side: Value, rows: Pointer) -> None:
    for channel in loop(0, count):
        for row in loop(0, side):
            values = (source + channel * strides[0]).load(row * strides[1], side, lanes=PADDED_SIDE)
            rows.store(channel * ROW + row * PADDED_SIDE, values)


def _softmax(scores: Pointer, biases: Pointer) -> None:
    """Replace the (heads, cells) `scores` by the softmax of their sum with the `biases`."""
    largest, totals = [Variable(repeating(_NEVER)) for _ in range(GROUP)], zeros(GROUP)
    for cell in loop(0, ROW, LANES):
        for head, most in enumerate(largest):
            score = scores.load(head * ROW + cell) + biases.load(head * ROW + cell)
            scores.store(head * ROW + cell, score)
            most.set(at_least(score, most))
    for most in largest:
        for bit in range(LANES.bit_length() - 1):
            most.set(at_least(most, most.pick([lane ^ 1 << bit for lane in range(LANES)])))
    for cell in loop(0, ROW, LANES):
        for head, most in enumerate(largest):
            share = decay(scores.load(head * ROW + cell) - most)
            scores.store(head * ROW + cell, share)
            totals[head] += share
    scales = [1 / total.total() for total in totals]
    for cell in loop(0, ROW, LANES):
        for head, scale in enumerate(scales):
            scores.store(head * ROW + cell, scores.load(head * ROW + cell) * scale)


def _fill_biases(square: _Square, biases: Pointer) -> None:
    table, vectors = square.table, 3
    for first in loop(0, ROW, vectors * LANES):
        cells, sums = [first + n * LANES for n in range(vectors)], [zeros(vectors) for _ in range(GROUP)]
        for channel in loop(0, square.width):
            for n, cell in enumerate(cells):
                value = table.load(channel * ROW + cell)
                for head in range(GROUP):
                    sums[head][n] += square.weights[channel * GROUP + head] * (value * value)
        for n, cell in enumerate(cells):
            penalty = (table.load((square.height + square.planes - 1) * ROW + cell) - 1) * NO_DATA_PENALTY
            for head in range(GROUP):
                biases.store(head * ROW + cell, square.prior.load(head * ROW + cell) + penalty - sums[head][n])


def _shift(square: _Square) -> None:
    """Take both steps. Cell matrix s gets the shares of step s, and channel matrices s and 3 + s its centres and query.

    Channel matrix 2 gets the result.
    """
    biases = square.cell_matrix(4)
    _fill_biases(square, biases)
    for channel in loop(0, square.width):
        own = repeating(0) + square.table[channel * ROW + square.centre]
        square.channel_matrix(0).store(channel * GROUP, own.pick(range(GROUP)))
    for step in loop(0, 2):
        centres, query, shares = square.channel_matrix(step), square.channel_matrix(step + 3), square.cell_matrix(step)
        for place in square.places():
            query.store(place, centres.load(place) * square.weights.load(place) * 2)
        combine((query, 1, GROUP), square.table, shares, (GROUP, square.width))
        _softmax(shares, biases)
        count = square.height + step * (square.table_height - square.height)
        for place, means in dot_products(square.table, count, shares):
            square.channel_matrix(step + 1).store(place, means)


def _through_softmax(gradients: Pointer, shares: Pointer) -> None:
    """Turn the gradients of the (heads, cells) `shares` into those of their scores."""
    for head in loop(0, _PER_HEAD, ROW):
        (total,) = zeros(1)
        for cell in loop(head, head + ROW, LANES):
            total += gradients.load(cell) * shares.load(cell)
        mean = total.total()
        for cell in loop(head, head + ROW, LANES):
            gradients.store(cell, (gradients.load(cell) - mean) * shares.load(cell))


def _shift_back(square: _Square, x_gradient: Pointer, weight_sums: Pointer, prior_sums: Pointer) -> None:
    """Go back through both steps, from the result's gradient in channel matrix 7.

    Cell matrix 2 + s gets the gradient of the scores of step s, and channel matrix 5 + s that of its centres.
    """
    for steps_left in loop(0, 2):
        step = 1 - steps_left
        scores, count = square.cell_matrix(step + 2), square.height + step * (square.table_height - square.height)
        combine((square.channel_matrix(step + 6), 1, GROUP), square.table, scores, (GROUP, count))
        _through_softmax(scores, square.cell_matrix(step))
        for place, query in dot_products(square.table, square.height, scores):
            weight_sums.add(place, query * square.channel_matrix(step).load(place) * 2)
            square.channel_matrix(step + 5).store(place, query * square.weights.load(place) * 2)
    biases = square.cell_matrix(4)
    for cell in loop(0, _PER_HEAD, LANES):
        biases.store(cell, square.cell_matrix(2).load(cell) + square.cell_matrix(3).load(cell))
        prior_sums.add(cell, biases.load(cell))
    for place, products in dot_products(square.table, square.height, biases, read=lambda value: value * value):
        weight_sums.add(place, 0 - products)
    _fill_cell_gradients(square, x_gradient)


def _fill_cell_gradients(square: _Square, x_gradient: Pointer) -> None:
    side, factors = square.side, square.channel_matrix(8)
    # Cell matrices 0 to 3 are multiplied by these channel matrices, which are first set side by side.
    for channel in loop(0, square.height):
        for n, number in enumerate([6, 7, 3, 4]):
            factors.store((4 * channel + n) * GROUP, square.channel_matrix(number).load(channel * GROUP, lanes=GROUP))
    linear, of_squares = square.cell_matrix(_CELL_MATRICES), square.cell_matrix(_CELL_MATRICES + 1)
    for first in loop(0, square.height, GROUP):
        combine((factors + 4 * GROUP * first, 4 * GROUP, 1), square.by_cell, linear, (GROUP, 4 * GROUP))
        combine((square.weights + GROUP * first, GROUP, 1), square.cell_matrix(4), of_squares, (GROUP, GROUP))
        for channel in loop(first, at_most(first + GROUP, square.width)):
            for row in loop(0, side):
                values, own, other = (
                    rows.load(row * PADDED_SIDE, lanes=PADDED_SIDE)
                    for rows in (
                        square.table + channel * ROW,
                        *(x + (channel - first) * ROW for x in (linear, of_squares)),
                    )
                )
                # Lanes beyond the side fall on later rows, which then overwrite them.
                place = (channel * side + row) * side
                x_gradient.store(place, own - values * other * 2, square.width * side * side - place)
    for channel in loop(0, square.width):
        place = channel * side * side + side * side // 2
        x_gradient[place] = x_gradient[place] + square.channel_matrix(5).load(channel * GROUP, lanes=GROUP).total()


def _copy(source: Pointer, target: Pointer, count: Value | int) -> None:
    for place in loop(0, count, LANES):
        target.store(place, source.load(place))


@kernel
def _mean_shift(x: Pointer, planes: Pointer, starts: Pointer, y: Pointer, *rest: Any, backward: bool) -> None:
    """Write `y` or, if `backward`, read its gradient there. `starts` has each square's offsets in `x` and `planes`.

    If `kept_size` is not zero, each square has that much room in `kept` for what its gradients need.
    """
    kept, x_gradient, weight_sums, prior_sums, kept_size, channel_stride, row_stride, start, stop = rest[:9]
    square, strides = _Square(*rest[9:]), (channel_stride, row_stride)
    size, kept_by_cell = square.table_height * GROUP, _KEPT_CELL_MATRICES * _PER_HEAD
    for item in loop(start, stop):
        _copy_in(x + starts[2 * item], square.width, strides, square.side, square.table)
        _copy_in(planes + starts[2 * item + 1], square.planes, strides, square.side, square.table + square.height * ROW)
        own = kept + item * kept_size
        if backward:
            _copy(own, square.by_cell, kept_by_cell)
            _copy(own + kept_by_cell, square.by_channel, _KEPT_CHANNEL_MATRICES * size)
            _copy(y + item * size, square.channel_matrix(7), size)
            _shift_back(square, x_gradient + starts[2 * item], weight_sums, prior_sums)
        else:
            _shift(square)
            _copy(square.channel_matrix(2), y + item * size, size)
            with when(kept_size > 0):
                _copy(square.by_cell, own, kept_by_cell)
                _copy(square.by_channel, own + kept_by_cell, _KEPT_CHANNEL_MATRICES * size)


class _Squares:
    """Some squares of contiguous (..., channels, H, W) tensors, with the weights as the kernel reads them."""

    def __init__(self, x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor, starts: Tensor, spacing: int) -> None:
        self.x, self.planes, self.starts = x.detach(), planes, starts
        self.strides = x.shape[-2] * x.shape[-1], spacing * x.shape[-1]
        self.side, self.width, self.plane_count = prior.shape[1], x.shape[-3], planes.shape[-3]
        self.height = whole_groups(self.width)
        self.table_height = self.height + whole_groups(self.plane_count)
        self.weights = F.pad(weights.T, (0, 0, 0, self.height - self.width)).contiguous()
        self.prior = F.pad(prior, (0, PADDED_SIDE - self.side, 0, LARGEST_SIDE - self.side), value=_NEVER).contiguous()

    def means(self, for_gradients: bool) -> Tensor:
        kept_size = _KEPT_CELL_MATRICES * _PER_HEAD + _KEPT_CHANNEL_MATRICES * self.table_height * GROUP
        self.kept = self.x.new_empty(len(self.starts), kept_size if for_gradients else 0)
        y = self.x.new_empty(len(self.starts), self.table_height, GROUP)
        self._launch(y, self.x, backward=False)
        if self.height == self.width:
            return y[:, : self.width + self.plane_count]
        return torch.cat([y[:, : self.width], y[:, self.height : self.height + self.plane_count]], 1)

    def gradients(self, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of `x`, of the weights and of the prior. The squares must be all of `x`."""
        y, x_gradient = gradient.new_zeros(len(gradient), self.table_height, GROUP), torch.empty_like(self.x)
        y[:, : self.width] = gradient[:, : self.width]
        y[:, self.height : self.height + self.plane_count] = gradient[:, self.width :]
        shares = zip(*self._launch(y, x_gradient, backward=True), strict=True)
        weights, prior = (sum(others, first) for first, *others in shares)
        return x_gradient, weights[: self.width].T, prior[:, : self.side, : self.side]

    def _launch(self, y: Tensor, x_gradient: Tensor, backward: bool) -> list[tuple[Tensor, Tensor]]:
        def work(start: int, stop: int) -> tuple[Tensor, Tensor]:
            table = y.new_zeros(self.table_height, ROW)
            by_cell = y.new_empty(_CELL_MATRICES + 2, _PER_HEAD)
            by_channel = y.new_zeros(_CHANNEL_MATRICES, self.table_height, GROUP)
            sums = torch.zeros_like(self.weights), torch.zeros_like(self.prior)
            sizes = self.side, self.width, self.plane_count, self.height, self.table_height
            square = table, self.weights, self.prior, by_cell, by_channel, *sizes
            tensors = self.x, self.planes, self.starts, y, self.kept, x_gradient, *sums
            _mean_shift(*tensors, self.kept.shape[1], *self.strides, start, stop, *square, backward=backward)
            return sums

        return in_parallel(work, len(y))


class _MeanShift(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor, for_gradients: bool) -> Tensor:
        starts = torch.from_numpy(np.outer(np.arange(len(x)), [x.shape[1:].numel(), planes.shape[1:].numel()]))
        ctx.squares = _Squares(x, planes, weights, prior, starts, spacing=1)
        means = ctx.squares.means(for_gradients)
        ctx.save_for_backward(x, planes, ctx.squares.kept)
        return means

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x_gradient, weights, prior = ctx.squares.gradients(gradient)
        return x_gradient, None, weights, prior, None


def mean_shift(x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor) -> Tensor:
    """Compute `polsweep.nn.cells.mean_shift` for `planes` that need no gradient."""
    return _MeanShift.apply(x.contiguous(), planes.contiguous(), weights, prior, torch.is_grad_enabled())


def mean_shift_at(x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor, corners: Tensor, spacing: int) -> Tensor:
    """Compute `polsweep.nn.cells.mean_shift_at`."""
    rows, columns, per_phase = corners // x.shape[2], corners % x.shape[2], -(-x.shape[2] // spacing)

    def by_phase(values: Tensor) -> Tensor:
        """Sort each row by its columns' remainders, which puts the cells of a square's row side by side."""
        padded = F.pad(values, (0, per_phase * spacing - values.shape[2]))
        return padded.unflatten(2, (per_phase, spacing)).mT.flatten(2).contiguous()

    starts = (rows * spacing + columns % spacing) * per_phase + columns // spacing
    squares = _Squares(by_phase(x), by_phase(planes), weights, prior, starts[:, None].repeat(1, 2), spacing)
    return squares.means(for_gradients=False)
