"""The four phases of real (N, H, W, C) images with even sides: blending them, and spreading an image over them.

Phase k = 2·(row offset) + (column offset). Each of the two maps is the other's gradient, which spares autograd's
full-size products and sums.
"""

from typing import Any

import torch
from torch import Tensor

from polsweep.nn.backends import operation


def as_phases(x: Tensor) -> Tensor:
    """View real (N, H, W, C) as (N, 2, 2, H/2, W/2, C), by row offset and column offset.

    Example:
        >>> as_phases(torch.arange(8.0).view(1, 2, 4, 1))[0, 1, 0].flatten()  # Odd rows and even columns.
        tensor([4., 6.])
    """
    images, height, width, channels = x.shape
    return x.view(images, height // 2, 2, width // 2, 2, channels).permute(0, 2, 4, 1, 3, 5)


def _each_phase(x: Tensor) -> list[Tensor]:
    return [phase for row in as_phases(x).unbind(1) for phase in row.unbind(1)]


def _overlaps(x: Tensor, half: Tensor) -> Tensor:
    return torch.stack([(phase * half).flatten(1).sum(1) for phase in _each_phase(x)], dim=1)


class Blend(torch.autograd.Function):
    """`Blend.apply(x, weights)` sums the phases of (N, H, W, C) by (N, 4) weights, which gives (N, H/2, W/2, C).

    Example:
        >>> Blend.apply(torch.tensor([1.0, 2, 3, 4]).view(1, 2, 2, 1), torch.tensor([[0, 0.5, 0, 0.5]])).item()
        3.0
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weights)
        first, *others = zip(_each_phase(x), weights.T[..., None, None, None], strict=True)
        half = torch.mul(*first)
        for phase, weight in others:
            half.addcmul_(phase, weight)
        return half

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, weights = ctx.saved_tensors
        return Spread.apply(gradient, weights), None if x is None else _overlaps(x, gradient)


class Spread(torch.autograd.Function):
    """`Spread.apply(half, weights)` gives the (N, H, W, C) image whose phases are copies of (N, H/2, W/2, C) `half`.

    Each copy is multiplied by its entry of the (N, 4) weights.

    Example:
        >>> Spread.apply(torch.full((1, 1, 1, 1), 7.0), torch.tensor([[0.0, 1, 0, 0]])).view(2, 2).tolist()
        [[0.0, 7.0], [0.0, 0.0]]
    """

    @staticmethod
    def forward(ctx: Any, half: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(half if ctx.needs_input_grad[1] else None, weights)
        images, height, width, channels = half.shape
        x = half.new_empty(images, 2 * height, 2 * width, channels)
        torch.mul(half[:, None, None], weights.reshape(images, 2, 2, 1, 1, 1), out=as_phases(x))
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        half, weights = ctx.saved_tensors
        return Blend.apply(gradient, weights), None if half is None else _overlaps(gradient, half)


@operation
def blend(x: Tensor, weights: Tensor) -> Tensor:
    """Compute `Blend`."""
    return Blend.apply(x, weights)


@operation
def spread(x: Tensor, weights: Tensor) -> Tensor:
    """Compute `Spread`."""
    return Spread.apply(x, weights)
