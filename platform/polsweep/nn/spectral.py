"""Complex 3-D convolution as a product of DFTs, for kernels that are large beside their volume.

The axes are so short that a DFT is best done as a product with its matrix, which pads and crops as well.
"""

import math

import torch
from torch import Tensor


def _waves(points: int, places: Tensor, like: Tensor) -> Tensor:
    """The complex (points, places) matrix exp(−2πj·point·place / points)."""
    return torch.exp(-2j * math.pi / points * torch.outer(torch.arange(points).double(), places.double())).to(like)


def _along(matrix: Tensor, z: Tensor, axis: int) -> Tensor:
    """The product of `matrix` with each line of `z` along `axis`."""
    before, after = z.shape[:axis], z.shape[axis + 1 :]
    lines = z.reshape(before.numel(), z.shape[axis], after.numel())
    return torch.bmm(matrix.expand(len(lines), -1, -1), lines).view(*before, -1, *after)


def convolve(z: Tensor, weight: Tensor) -> Tensor:
    """Correlate complex (N, H, W, D, inputs) with a (kh, kw, kd, inputs, outputs) kernel, zero-padded to its size."""
    spectrum, inverses = z.movedim(0, 3), []
    for axis, (side, taps) in enumerate(zip(z.shape[1:4], weight.shape[:3], strict=True)):
        # On a circle, one margin of zeros serves both ends.
        points = side + taps // 2
        waves = _waves(points, torch.arange(side), z)
        spectrum = _along(waves, spectrum, axis)
        weight = _along(_waves(points, taps // 2 - torch.arange(taps), z), weight, axis)
        inverses.append(waves.mH.resolve_conj() / points)
    y = spectrum @ weight
    for axis in (2, 1, 0):
        y = _along(inverses[axis], y, axis)
    return y.movedim(3, 0).contiguous()
