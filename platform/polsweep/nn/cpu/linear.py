"""A real linear layer on many rows. On AMD processors, torch's own matrix product leaves AVX-512 unused."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.batched_product import multiply, panel_width

_TILE_ROWS = 96


def _tiles(start: int, stop: int) -> list[tuple[int, int, int]]:
    """Cut these pairs of rows into whole tiles and a last one. Return the first row, count and height of both kinds."""
    whole, rest = divmod(2 * (stop - start), _TILE_ROWS)
    return [(2 * start, whole, _TILE_ROWS), (2 * stop - rest, 1, rest)]


def _product(x: Tensor, weight: Tensor) -> Tensor:
    (depth, columns), y = weight.shape, x.new_empty(len(x), weight.shape[1])
    panel = panel_width(columns)
    right = (weight.unflatten(1, (-1, panel)).transpose(0, 1).contiguous(), 0, panel, depth)

    def work(start: int, stop: int) -> None:
        for first, count, rows in _tiles(start, stop):
            left, result = (x[first:], rows * depth, depth, 1), (y[first:], rows * columns, columns, 1)
            multiply(count, rows, depth, columns, False, *left, *right, *result, panel=panel)

    in_parallel(work, len(x) // 2)
    return y


class _Linear(torch.autograd.Function):
    """Computes x·weight for a contiguous `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x.detach(), weight.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight, gradients = (tensor.detach().contiguous() for tensor in (*ctx.saved_tensors, y_gradient))
        inputs, outputs = weight.shape

        def work(start: int, stop: int) -> Tensor:
            share = torch.zeros_like(weight)
            for first, count, rows in _tiles(start, stop):
                left, right = (x[first:], rows * inputs, 1, inputs), (gradients[first:], rows * outputs, outputs, 1)
                result = (share, 0, outputs, 1)
                multiply(count, inputs, rows, outputs, True, *left, *right, *result, panel=panel_width(outputs))
            return share

        first, *others = in_parallel(work, len(x) // 2)
        return _product(gradients, weight.T) if ctx.needs_input_grad[0] else None, sum(others, first)


def pointwise(x: Tensor, weight: Tensor, bias: None) -> Tensor:
    """Compute `polsweep.nn.circular.pointwise` for an even number of pixels, and whole vectors of channels."""
    return _Linear.apply(x.flatten(0, 2).contiguous(), weight).unflatten(0, x.shape[:3])
