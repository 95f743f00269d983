"""Two ways to convolve complex (H, W, D, maps, N) volumes, in which every step is a product of matrices.

Both correlate with a complex (outputs, kh, kw, kd, inputs) kernel, and pad with zeros to keep the size.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _waves(points: int, places: Tensor, like: Tensor) -> Tensor:
    """The complex (points, places) matrix exp(−2πj·point·place / points)."""
    return torch.exp(-2j * math.pi / points * torch.outer(torch.arange(points).double(), places.double())).to(like)


def _along(matrix: Tensor, z: Tensor, axis: int) -> Tensor:
    """The product of `matrix` with each line of `z` along `axis`."""
    before, after = z.shape[:axis], z.shape[axis + 1 :]
    lines = z.reshape(before.numel(), z.shape[axis], after.numel())
    return torch.bmm(matrix.expand(len(lines), -1, -1), lines).view(*before, -1, *after)


def convolve_spectra(z: Tensor, weight: Tensor) -> Tensor:
    """For many taps and maps. If `z` has a multiple of the kernel's inputs, the convolution has that many groups.

    The axes are so short that a DFT is best done as a product with its matrix, which pads and crops as well.
    """
    weight, inverses = weight.movedim(0, 3), []
    for axis, (side, taps) in enumerate(zip(z.shape[:3], weight.shape[:3], strict=True)):
        # On a circle, one margin of zeros serves both ends.
        points = side + taps // 2
        waves = _waves(points, torch.arange(side), z)
        z = _along(waves, z, axis)
        weight = _along(_waves(points, taps // 2 - torch.arange(taps), z), weight, axis)
        inverses.append(waves.mH.resolve_conj() / points)
    groups = (z.shape[3] // weight.shape[4], -1)
    z = (weight.unflatten(3, groups) @ z.unflatten(3, groups)).flatten(3, 4)
    for axis in (2, 1, 0):
        z = _along(inverses[axis], z, axis)
    return z


def convolve_windows(z: Tensor, weight: Tensor) -> Tensor:
    """For few inputs, whose windows are cheap to write out."""
    kernel = weight.shape[1:4]
    windows = F.pad(z, [0] * 4 + [taps // 2 for taps in reversed(kernel) for _ in range(2)])
    for axis, taps in enumerate(kernel):
        windows = windows.unfold(axis, taps, 1)
    columns = windows.movedim((3, 4), (6, 7)).flatten(3, 6)
    return _along(weight.flatten(1), columns, axis=3)
