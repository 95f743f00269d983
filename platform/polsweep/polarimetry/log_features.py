"""Powers on a logarithmic scale, and coherences: features that a change of brightness only shifts."""

from itertools import combinations

import torch
from torch import Tensor

from polsweep.polarimetry.bases import MATRIX_SIZE

# Powers this far below a typical one are raised to that level, as are negative ones.
POWER_FLOOR = 1e-4


def diagonal_channels(channels: int) -> int:
    """Return how many of a layer's packed `channels` are powers: 3 of T3, 2 of C2, and all of intensities."""
    return MATRIX_SIZE[channels]


def upper_triangle(side: int) -> list[tuple[int, int]]:
    """Return the (row, column) of each element above the diagonal, in the order in which T3 and C2 store them."""
    return list(combinations(range(side), 2))


def log_features(matrices: Tensor, floor: float) -> Tensor:
    """Return the log powers of packed matrices, then their coherences Tij/√(Tii·Tjj), clipped to the unit disc.

    Args:
        matrices: Complex (..., n): the upper triangle of T3 or C2, diagonal first, or intensities alone.
        floor: Smaller powers are raised to this.

    Returns:
        Complex (..., n). The log powers have no imaginary part.

    Example:
        >>> log_features(torch.tensor([1, 4, 1j]), floor=1e-4)
        tensor([0.0000+0.0000j, 1.3863+0.0000j, 0.0000+0.5000j])
    """
    side = diagonal_channels(matrices.shape[-1])
    powers, products = matrices[..., :side].real.clamp(min=floor), matrices[..., side:]
    log_powers = powers.log().to(matrices.dtype)
    if not products.shape[-1]:
        return log_powers
    # A list as an index would be copied from the host, which no CUDA graph can hold.
    amplitudes = powers.sqrt().unbind(-1)
    scales = torch.stack([amplitudes[row] * amplitudes[column] for row, column in upper_triangle(side)], dim=-1)
    real, imag = products.real / scales, products.imag / scales
    shrink = (real.square() + imag.square()).clamp(min=1).rsqrt()
    return torch.cat([log_powers, torch.complex(real * shrink, imag * shrink)], dim=-1)
