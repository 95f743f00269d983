"""Operations on real (N, H, W, C) tensors that wrap around at the borders, and so commute with circular shifts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.nn.backends import operation
from polsweep.nn.parts import real_weight


def wrap(x: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Tensor:
    """Extend `x` periodically by (before, after) rows and columns, which may outnumber its own."""
    for axis, (before, after) in [(1, rows), (2, columns)]:
        if before or after:
            x = x.index_select(axis, torch.arange(-before, x.shape[axis] + after, device=x.device) % x.shape[axis])
    return x


def crop(x: Tensor, height: int, width: int) -> Tensor:
    """The top left corner of `x`. Slicing a whole tensor would cost its gradient a copy."""
    return x if x.shape[1:3] == (height, width) else x[:, :height, :width]


@operation
def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> Tensor:
    """Correlate (N, H, W, parts·C) with a (parts, side, side, C, outputs) `weight` of odd side.

    `exact_shifts` asks that even the rounding errors shift with the input, as those of a direct sum do.
    """
    reach = weight.shape[1] // 2
    weight = real_weight(weight)
    if reach == 0:
        return pointwise(x, weight[0, 0], bias)
    padded = wrap(x, (reach, reach), (reach, reach)).permute(0, 3, 1, 2)
    return F.conv2d(padded, weight.permute(3, 2, 0, 1), bias).permute(0, 2, 3, 1)


@operation
def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Multiply each pixel of (N, H, W, inputs) by a real (inputs, outputs) `weight`, and add the `bias`."""
    return F.linear(x, weight.T, bias)


@operation
def low_pass(x: Tensor, gain: float = 1.0) -> Tensor:
    """Filter each channel by [1, 2, 1]⊗[1, 2, 1], scaled so that a constant is multiplied by `gain`."""
    for axis in (1, 2):
        x = torch.add(x.roll(1, axis) + x.roll(-1, axis), x, alpha=2)
    return x * (gain / 16)
