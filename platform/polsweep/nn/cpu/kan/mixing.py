"""The kernels of the mixing KAN layer as a differentiable function of tensors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.kan import mixing_loops as loops
from polsweep.nn.cpu.kan.bases import knots
from polsweep.nn.cpu.tracing import LANES
from polsweep.nn.spline import Grid


def _grouped(tensor: Tensor) -> Tensor:
    """Reshape (channels, ...) to (groups, ..., LANES), with zeros for missing channels."""
    whole = F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, -len(tensor) % LANES))
    return whole.unflatten(0, (-1, LANES)).movedim(1, -1).contiguous()


def _ungrouped(shares: tuple[Tensor, ...], channels: int) -> Tensor:
    """Sum the threads' shares, and undo `_grouped`."""
    return sum(shares[1:], shares[0]).movedim(-1, 1).flatten(0, 1)[:channels]


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
        (pixels, channels, parts), (terms, outputs) = x.shape, functions.shape[-2:]
        identity = torch.eye(parts, parts + 1, dtype=x.dtype, device=x.device).expand_as(matrix)
        maps = torch.stack([identity, matrix.to(x.dtype)]).contiguous()
        planes = torch.cat([functions, functions[:1] + functions[1:]]) if parts == 2 else functions
        weights = planes.reshape(-1, len(maps), channels, terms, outputs).contiguous()
        ctx.save_for_backward(x, maps, weights)
        ctx.sizes = sizes = (len(maps), channels, outputs, *knots(grid))
        inputs, y = x.detach(), x.new_empty(pixels, outputs * parts)

        def work(start: int, stop: int) -> None:
            scratch = inputs.new_empty(loops.forward_scratch_size(terms, outputs))
            loops.forward(inputs[start:], maps, weights, y[start:], scratch, stop - start, *sizes, parts=parts)

        in_parallel(work, pixels)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, maps, weights = (tensor.detach() for tensor in ctx.saved_tensors)
        (pixels, channels, parts), (terms, outputs) = x.shape, weights.shape[-2:]
        maps, weights = _grouped(maps.transpose(0, 1)), _grouped(weights.permute(2, 1, 0, 4, 3))
        gradients, x_gradient = y_gradient.detach().contiguous(), torch.empty_like(x)

        def work(start: int, stop: int) -> tuple[Tensor, Tensor]:
            shares = torch.zeros_like(maps, dtype=torch.float64), torch.zeros_like(weights)
            arrays = (x[start:], maps, weights, gradients[start:], x_gradient[start:], *shares)
            scratch = x.new_zeros(loops.backward_scratch_size(terms, outputs))
            loops.backward(*arrays, scratch, stop - start, *ctx.sizes, parts=parts)
            return shares

        of_maps, of_weights = (_ungrouped(shares, channels) for shares in zip(*in_parallel(work, pixels), strict=True))
        planes = of_weights.permute(2, 1, 0, 4, 3).flatten(1, 2)
        return x_gradient, of_maps[:, 1], planes[:2] + planes[2] if parts == 2 else planes, None


def mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `polsweep.nn.kan.mix`."""
    _, channels, parts = x.shape
    matrix = matrix.expand(channels, parts, parts + 1)
    return _Mix.apply(x.contiguous(), matrix, functions.flatten(1, 3), grid)
