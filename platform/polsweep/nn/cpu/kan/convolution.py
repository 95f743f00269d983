"""The kernels of KAN convolutions as a differentiable function of tensors."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.kan import convolution_loops as loops
from polsweep.nn.cpu.kan.bases import knots
from polsweep.nn.cpu.kan.convolution_loops import MOST_VECTORS, RECORD
from polsweep.nn.cpu.tracing import LANES
from polsweep.nn.spline import Grid

# Images go through the kernels in portions of at most so many pixels and inputs, which stay in cache.
_PORTION_PIXELS, _PORTION_INPUTS = 1024, 2**16
Sizes = tuple[tuple[int, int], ...]


@lru_cache(maxsize=16)
def _taps(images: int, height: int, width: int, sizes: Sizes) -> tuple[Tensor, Tensor]:
    """Return the arrays `sources` and `firsts`, which `convolution_loops` describes."""
    rows = torch.arange(1, images * height * width + 1, dtype=torch.int32, device="cpu").view(images, height, width)
    windows = [F.pad(rows, (w // 2, w // 2, h // 2, h // 2)).unfold(1, height, 1).unfold(2, width, 1) for h, w in sizes]
    sources = torch.cat([window.flatten(1, 2).transpose(0, 1).flatten(1) for window in windows])
    return sources.contiguous(), rows.new_tensor([0, *accumulate(h * w for h, w in sizes)])


class _Plan:
    """The sizes and tables with which the loops work through one call."""

    def __init__(self, x: Tensor, table: Tensor, sizes: Sizes, outputs: int, parts: int, grid: Grid) -> None:
        images, height, width, self.columns = x.shape
        if set(sizes) == {(1, 1)}:
            images, height, width = images * height * width, 1, 1
        self.images, self.area, self.knots = images, height * width, knots(grid)
        self.step = max(min(_PORTION_PIXELS // self.area, _PORTION_INPUTS // (self.area * self.columns), images), 1)
        self.taps, self.stride = _taps(self.step, height, width, sizes), self.step * self.area
        self.sizes = (self.stride, len(sizes), *table.shape[2:4], outputs)
        self.variant = {"parts": parts, "vectors": table.shape[4] // LANES}

    def portions(self, start: int, stop: int) -> Iterator[tuple[slice, int]]:
        """Yield the pixels of these images, and their number, portion by portion."""
        for first in range(start, stop, self.step):
            last = min(first + self.step, stop)
            yield slice(first * self.area, last * self.area), (last - first) * self.area

    def new_records(self, like: Tensor) -> Tensor:
        records = like.new_empty(1 + self.stride + LANES, self.columns, RECORD)
        loops.expand(like.new_zeros(self.columns), records, self.columns, *self.knots, slopes=False)
        return records

    def expand(self, x: Tensor, records: Tensor, slopes: bool = False) -> None:
        loops.expand(x, records[1], x.numel(), *self.knots, slopes=slopes)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, sizes: Sizes, outputs: int, parts: int, grid: Grid) -> Tensor:
        ctx.save_for_backward(x, table)
        ctx.plan = plan = _Plan(x, table, sizes, outputs, parts, grid)
        y = x.new_empty(*x.shape[:3], len(sizes) * outputs)
        inputs, results = x.detach().flatten(0, 2), y.flatten(0, 2)

        def work(start: int, stop: int) -> None:
            records = plan.new_records(inputs)
            for pixels, count in plan.portions(start, stop):
                plan.expand(inputs[pixels], records)
                loops.convolve(records, *plan.taps, table, results[pixels], count, *plan.sizes, **plan.variant)

        in_parallel(work, plan.images)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, table), plan = ctx.saved_tensors, ctx.plan
        _, branches, _, terms, outputs = plan.sizes
        inputs, by_branch = (
            x.detach().flatten(0, 2),
            y_gradient.detach().flatten(0, 2).unflatten(1, (branches, outputs)),
        )
        x_gradient = torch.empty_like(inputs) if ctx.needs_input_grad[0] else None

        def work(start: int, stop: int) -> Tensor:
            share, records = torch.zeros_like(table), plan.new_records(inputs)
            ordered, ends = torch.empty_like(records), inputs.new_empty(1 + plan.columns * terms, dtype=torch.int32)
            gradients = inputs.new_zeros(branches, 1 + plan.stride, table.shape[1] * table.shape[4])
            for pixels, count in plan.portions(start, stop):
                sizes = (count, *plan.sizes)
                gradients[:, 1 : 1 + count, :outputs] = by_branch[pixels].transpose(0, 1)
                plan.expand(inputs[pixels], records)
                loops.sort_records(records, ordered, ends, count, plan.columns, terms - 4)
                loops.add_table_gradient(records, ordered, ends, *plan.taps, gradients, share, *sizes, **plan.variant)
                if x_gradient is not None:
                    plan.expand(inputs[pixels], records, slopes=True)
                    loops.input_gradient(
                        records, *plan.taps, table, gradients, x_gradient[pixels], *sizes, **plan.variant
                    )
            return share

        first, *others = in_parallel(work, plan.images)
        return None if x_gradient is None else x_gradient.view(x.shape), sum(others, first), None, None, None, None


def convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """Compute `polsweep.nn.kan.convolve`."""
    sizes = tuple((branch.shape[1], branch.shape[2]) for branch in branches)
    functions = torch.cat([branch.flatten(1, 2) for branch in branches], dim=1)
    rows = torch.view_as_real(torch.complex(*functions)).flatten(3) if len(functions) == 2 else functions[0]
    outputs = rows.shape[3]
    chunks = -(-outputs // (MOST_VECTORS * LANES))
    width = LANES * -(-outputs // (chunks * LANES))
    if missing := chunks * width - outputs:
        rows = F.pad(rows, (0, missing))
    table = rows.unflatten(3, (chunks, width)).movedim(3, 1).contiguous()
    return _Convolve.apply(x.contiguous(), table, sizes, outputs, len(functions), grid)
