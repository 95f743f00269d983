"""Two ways to convolve complex (H, W, D, maps, N) volumes, in which every step is a product of matrices.

Both correlate with a complex (outputs, kh, kw, kd, inputs) kernel, and pad with zeros to keep the size.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def _dft_matrix(points: int, positions: Tensor, like: Tensor) -> Tensor:
    """Return the complex (points, positions) matrix exp(−2πj·point·position / points)."""
    return torch.exp(-2j * math.pi / points * torch.outer(torch.arange(points).double(), positions.double())).to(like)


def _multiply_along(matrix: Tensor, z: Tensor, axis: int) -> Tensor:
    """Return the product of `matrix` with each line of `z` along `axis`."""
    before, after = z.shape[:axis], z.shape[axis + 1 :]
    lines = z.reshape(before.numel(), z.shape[axis], after.numel())
    return torch.bmm(matrix.expand(len(lines), -1, -1), lines).view(*before, -1, *after)


def convolve_spectra(z: Tensor, weight: Tensor) -> Tensor:
    """Convolve by DFTs, which pays for many taps and maps.

    If `z` has a multiple of the kernel's inputs, the convolution has that many groups. The axes are so short that a
    DFT is best done as a product with its matrix, which pads and crops as well.
    """
    weight, inverses = weight.movedim(0, 3), []
    for axis, (side, taps) in enumerate(zip(z.shape[:3], weight.shape[:3], strict=True)):
        # On a circle, one margin of zeros serves both ends.
        points = side + taps // 2
        dft = _dft_matrix(points, torch.arange(side), z)
        z = _multiply_along(dft, z, axis)
        weight = _multiply_along(_dft_matrix(points, taps // 2 - torch.arange(taps), z), weight, axis)
        inverses.append(dft.mH.resolve_conj() / points)
    groups = (z.shape[3] // weight.shape[4], -1)
    z = (weight.unflatten(3, groups) @ z.unflatten(3, groups)).flatten(3, 4)
    for axis in (2, 1, 0):
        z = _multiply_along(inverses[axis], z, axis)
    return z


def convolve_windows(z: Tensor, weight: Tensor) -> Tensor:
    """Convolve by writing out every window, which pays for few inputs."""
    kernel = weight.shape[1:4]
    windows = F.pad(z, [0] * 4 + [taps // 2 for taps in reversed(kernel) for _ in range(2)])
    for axis, taps in enumerate(kernel):
        windows = windows.unfold(axis, taps, 1)
    columns = windows.movedim((3, 4), (6, 7)).flatten(3, 6)
    return _multiply_along(weight.flatten(1), columns, axis=3)
