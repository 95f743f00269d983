"""The circular [1, 2, 1]⊗[1, 2, 1] filter in one pass over the data."""

from typing import Any

import torch
from torch import Tensor

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.tracing import LANES, Pointer, Value, kernel, loop, select


def _weighted(before: Value, middle: Value, after: Value) -> Value:
    return (before + after) + (middle + middle)


@kernel
def _filter(x: Pointer, y: Pointer, line: Pointer, height: Value, length: Value, channels: Value, *rest: Value) -> None:
    """Filter (height, length) images with `channels` to a pixel. `line` holds a row, two pixels and a vector."""
    scale, start, stop = rest
    for image in loop(start, stop):
        for row in loop(0, height):
            rows = [select(row > 0, row, height) - 1, row, select(row < height - 1, row + 1, 0)]
            offsets = [(image * height + near) * length for near in rows]
            for i in loop(0, length, LANES):
                line.store(channels + i, _weighted(*(x.load(offset + i, length - i) for offset in offsets)))
            for i in loop(0, channels, LANES):
                line.store(i, line.load(length + i), channels - i)
                line.store(channels + length + i, line.load(channels + i))
            for i in loop(0, length, LANES):
                y.store(offsets[1] + i, _weighted(*(line.load(i + n * channels) for n in range(3))) * scale, length - i)


class _LowPass(torch.autograd.Function):
    """The filter is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: float) -> Tensor:
        ctx.gain, source, y = gain, x.detach().contiguous(), x.new_empty(x.shape)
        images, height, width, channels = x.shape

        def work(start: int, stop: int) -> None:
            line = source.new_zeros((width + 2) * channels + LANES)
            _filter(source, y, line, height, width * channels, channels, gain / 16, start, stop)

        in_parallel(work, images)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _LowPass.apply(gradient, ctx.gain), None


def low_pass(x: Tensor, gain: float = 1.0) -> Tensor:
    """Compute `polsweep.nn.circular.low_pass`."""
    return _LowPass.apply(x, gain)
