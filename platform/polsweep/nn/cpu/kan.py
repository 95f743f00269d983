"""The KAN kernels as a differentiable function of tensors."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.kan_kernels import GROUP, PAD_AFTER, PAD_BEFORE, kernel, scratch
from polsweep.nn.spline import Grid

_MAX_LANES = 48  # six AVX2 registers
_UNUSED_X, _UNUSED_TABLE = np.empty((0,) * 4, np.float32), np.empty((0,) * 5, np.float32)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, table: Tensor, grid: Grid) -> Tensor:
        ctx.save_for_backward(x, table)
        ctx.knots = knots = tuple(map(np.float32, [grid.first_knot, 1 / grid.spacing, grid.intervals]))
        images, height, width, _ = x.shape
        kernel_height, kernel_width, _, _, lanes = table.shape
        y = x.new_zeros(images, height - kernel_height + 1, width - kernel_width + 1, lanes)
        loops, inputs, rows, outputs = kernel(lanes, False), x.detach().numpy(), table.detach().numpy(), y.numpy()

        def work(start: int, stop: int) -> None:
            room = scratch(width, kernel_height)
            loops(inputs[start:stop], rows, outputs[start:stop], _UNUSED_X, _UNUSED_TABLE, knots, *room)

        in_parallel(work, images)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        x, table = ctx.saved_tensors
        x_gradient = torch.zeros_like(x) if ctx.needs_input_grad[0] else None
        inputs, rows, outputs = x.detach().numpy(), table.detach().numpy(), y_gradient.detach().contiguous().numpy()
        slopes = _UNUSED_X if x_gradient is None else x_gradient.numpy()
        loops = kernel(table.shape[-1], True)

        def work(start: int, stop: int) -> Tensor:
            share, room = torch.zeros_like(table), scratch(x.shape[2], table.shape[0])
            loops(inputs[start:stop], rows, outputs[start:stop], slopes[start:stop], share.numpy(), ctx.knots, *room)
            return share

        first, *others = in_parallel(work, len(x))
        return x_gradient, sum(others, first), None


def kan_conv2d(x: Tensor, weight: Tensor, grid: Grid, padding: tuple[int, int]) -> Tensor:
    """`polsweep.nn.spline.kan_conv2d` on the CPU kernels, with the same shapes."""
    margins = (0, -x.shape[3] % GROUP, padding[1], padding[1], padding[0], padding[0])
    x = F.pad(x, margins).contiguous() if any(margins) else x.contiguous()
    silu, splines = weight.split([1, grid.coefficients], dim=3)
    table = torch.cat([silu, F.pad(splines, (0, 0, PAD_BEFORE, PAD_AFTER))], dim=3)
    outputs = weight.shape[-1]
    passes = -(-outputs // _MAX_LANES)
    lanes = 4 * -(-outputs // (4 * passes))
    chunks = F.pad(table, (0, passes * lanes - outputs)).split(lanes, dim=-1)
    results = [_Convolve.apply(x, chunk.contiguous(), grid) for chunk in chunks]
    y = results[0] if passes == 1 else torch.cat(results, dim=-1)
    return y if y.shape[-1] == outputs else y[..., :outputs]
