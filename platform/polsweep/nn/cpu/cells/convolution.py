"""Convolutions of a batch of very small images. At each position they are matrix products over the images."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel, matrices
from polsweep.nn.cpu.tracing import HAS_AVX512, LANES, Pointer, Value, kernel, loop

# Channels come in multiples of this, where they are the columns of a product.
CHANNEL_MULTIPLE = 16
_IMAGES_AT_ONCE = 64


@kernel
def _add_products(a: Pointer, b: Pointer, c: Pointer, rows: Value, depth: Value, *rest: Any, vectors: int) -> None:
    """Add a·b to c for each output position and each row of the kernel.

    After the number of columns and the three counts come the strides. Those of each operand are for an output row, an
    output column and a row of the kernel, and then for its own rows. The last is for the columns of a.
    """
    columns, down, across, side = rest[:4]
    of_a, of_b, of_c, a_column = rest[4:8], rest[8:12], rest[12:16], rest[16]
    block = matrices.Block(rows=8 if HAS_AVX512 else 6, vectors=vectors)
    for y in loop(0, down):
        for x in loop(0, across):
            for tap in loop(0, side):
                left, right, result = (
                    start + (y * strides[0] + x * strides[1] + tap * strides[2])
                    for start, strides in [(a, of_a), (b, of_b), (c, of_c)]
                )
                for column in loop(0, columns, vectors * LANES):
                    operands = (left, of_a[3], a_column), (right + column, of_b[3]), (result + column, of_c[3])
                    matrices.multiply(*operands, (rows, depth, vectors), block, add=True)


class _Geometry:
    """The strides with which the kernel walks images, outputs, and weights of (side, side·C, outputs)."""

    def __init__(self, x: Tensor, weight: Tensor, stride: int) -> None:
        _, height, width, channels = x.shape
        self.outputs, _, side, _ = weight.shape
        self.counts = (height - side) // stride + 1, (width - side) // stride + 1, side
        # The taps of one row of the kernel read this many adjacent numbers.
        self.span = side * channels
        self.of_x = stride * width * channels, stride * channels, width * channels, height * width * channels
        self.of_y = self.counts[1] * self.outputs, self.outputs, 0, self.counts[0] * self.counts[1] * self.outputs
        self.of_weight = 0, 0, self.span * self.outputs

    def add(self, operands: tuple[Tensor, Tensor, Tensor], shape: tuple[int, int, int], *strides: int) -> None:
        vectors = 2 if shape[2] % (2 * LANES) == 0 else 1
        _add_products(*operands, *shape, *self.counts, *strides, vectors=vectors)


def _batches(start: int, stop: int) -> list[slice]:
    return [slice(first, min(first + _IMAGES_AT_ONCE, stop)) for first in range(start, stop, _IMAGES_AT_ONCE)]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.geometry = geometry = _Geometry(x, weight, stride)
        ctx.save_for_backward(x, weight)
        taps, y = weight.permute(2, 3, 1, 0).contiguous(), x.new_zeros(len(x), *geometry.counts[:2], len(weight))
        strides = *geometry.of_x, *geometry.of_weight, geometry.outputs, *geometry.of_y, 1

        def work(start: int, stop: int) -> None:
            for images in _batches(start, stop):
                shape = images.stop - images.start, geometry.span, geometry.outputs
                geometry.add((x[images], taps, y[images]), shape, *strides)

        in_parallel(work, len(x))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (x, weight), gradient, geometry = ctx.saved_tensors, gradient.contiguous(), ctx.geometry
        x_gradient = torch.zeros_like(x) if ctx.needs_input_grad[0] else None
        turned = weight.permute(2, 0, 3, 1).contiguous()
        span, outputs = geometry.span, geometry.outputs

        def work(start: int, stop: int) -> Tensor:
            sums = x.new_zeros(*weight.shape[2:], x.shape[3], outputs)
            for images in _batches(start, stop):
                count = images.stop - images.start
                strides = *geometry.of_x[:3], 1, *geometry.of_y, *geometry.of_weight, outputs, geometry.of_x[3]
                geometry.add((x[images], gradient[images], sums), (span, count, outputs), *strides)
                if x_gradient is not None:
                    strides = *geometry.of_y, *geometry.of_weight, span, *geometry.of_x, 1
                    geometry.add((gradient[images], turned, x_gradient[images]), (count, outputs, span), *strides)
            return sums

        first, *others = in_parallel(work, len(x))
        return x_gradient, sum(others, first).permute(3, 2, 0, 1), None


def convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Compute `polsweep.nn.cells.convolve`, for outputs in whole multiples, and channels too if `x` has a gradient."""
    return _Convolve.apply(x.contiguous(), weight, stride)
