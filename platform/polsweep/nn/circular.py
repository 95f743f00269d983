"""Operations on real (N, H, W, C) tensors that wrap around at the borders, and so commute with circular shifts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.nn.backends import operation
from polsweep.nn.parts import real_weight


def wrap(x: Tensor, rows: tuple[int, int], columns: tuple[int, int]) -> Tensor:
    """Extend `x` periodically by (before, after) `rows` and `columns`, which may outnumber its own.

    Example:
        >>> wrap(torch.tensor([1.0, 2, 3]).view(1, 1, 3, 1), rows=(0, 0), columns=(1, 1)).flatten()
        tensor([3., 1., 2., 3., 1.])
    """
    for axis, (before, after) in [(1, rows), (2, columns)]:
        if before or after:
            x = x.index_select(axis, torch.arange(-before, x.shape[axis] + after, device=x.device) % x.shape[axis])
    return x


def crop(x: Tensor, height: int, width: int) -> Tensor:
    """Return the top left corner of `x`. A tensor of that size is not sliced, which would cost its gradient a copy."""
    return x if x.shape[1:3] == (height, width) else x[:, :height, :width]


@operation
def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> Tensor:
    """Correlate `x` with a square kernel under circular padding. P is 2 for complex values and 1 for real ones.

    Args:
        x: Real (N, H, W, C·P), whose parts alternate.
        weight: Real (P, side, side, C, outputs), with an odd side.
        bias: Real (outputs·P,), or None.
        exact_shifts: Whether even the rounding errors must shift with the input, as those of a direct sum do.

    Example:
        >>> convolve(torch.ones(1, 4, 4, 1), torch.ones(1, 3, 3, 1, 1), None, exact_shifts=False).unique()
        tensor([9.])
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
    """Filter each channel by [1, 2, 1]⊗[1, 2, 1], scaled so that a constant is multiplied by `gain`.

    Example:
        >>> low_pass(torch.tensor([0.0, 4, 0, 0]).view(1, 1, 4, 1)).flatten()
        tensor([1., 2., 1., 0.])
    """
    for axis in (1, 2):
        x = torch.add(x.roll(1, axis) + x.roll(-1, axis), x, alpha=2)
    return x * (gain / 16)
