"""Operations on real (N, H, W, C) tensors that wrap around at the borders, and so commute with circular shifts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.nn import cpu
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


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, exact_shifts: bool) -> Tensor:
    """Correlate (N, H, W, parts·C) with a (parts, side, side, C, outputs) `weight` of odd side.

    `exact_shifts` asks that even the rounding errors shift with the input, as those of a direct sum do.
    """
    reach = weight.shape[1] // 2
    if reach and len(weight) == 2 and x.numel() and cpu.serves(x) and cpu.serves(weight):
        from polsweep.nn.cpu.fourier import convolution as fourier

        return fourier.convolve(x, weight, bias, anchored=exact_shifts)
    weight = real_weight(weight)
    if reach == 0:
        return _linear(x, weight[0, 0], bias)
    padded = wrap(x, (reach, reach), (reach, reach)).permute(0, 3, 1, 2)
    return F.conv2d(padded, weight.permute(3, 2, 0, 1), bias).permute(0, 2, 3, 1)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None and cpu.serves(x) and cpu.serves(weight):
        from polsweep.nn.cpu import linear

        if linear.suits(rows := x.flatten(0, 2), weight):
            return linear.Linear.apply(rows.contiguous(), weight).unflatten(0, x.shape[:3])
    return F.linear(x, weight.T, bias)


def low_pass(x: Tensor, gain: float = 1.0) -> Tensor:
    """Filter each channel by [1, 2, 1]⊗[1, 2, 1], scaled so that a constant is multiplied by `gain`."""
    if cpu.serves(x):
        from polsweep.nn.cpu.low_pass import LowPass

        return LowPass.apply(x, gain)
    for axis in (1, 2):
        x = torch.add(x.roll(1, axis) + x.roll(-1, axis), x, alpha=2)
    return x * (gain / 16)
