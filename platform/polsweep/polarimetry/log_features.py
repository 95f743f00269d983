"""Powers on a logarithmic scale, and coherences: features that a change of brightness only shifts."""

import math
from itertools import combinations

import torch
from torch import Tensor

# Powers this far below a typical one are raised to that level, as are negative ones.
POWER_FLOOR = 1e-4


def diagonal_channels(channels: int) -> int:
    """The side of the Hermitian matrix whose upper triangle has `channels` elements."""
    return (math.isqrt(8 * channels + 1) - 1) // 2


def log_features(matrices: Tensor, floor: float) -> Tensor:
    """Log powers, then coherences Tij/√(Tii·Tjj) clipped to the unit disc: complex (..., n), from packed T3 or C2."""
    side = diagonal_channels(matrices.shape[-1])
    powers = matrices[..., :side].real.clamp(min=floor)
    amplitudes = powers.sqrt()
    first, second = map(list, zip(*combinations(range(side), 2), strict=True))
    products = torch.view_as_real(matrices[..., side:]) / (amplitudes[..., first] * amplitudes[..., second])[..., None]
    coherences = products * (products[..., :1].square() + products[..., 1:].square()).clamp(min=1).rsqrt()
    return torch.cat([powers.log().to(matrices.dtype), torch.view_as_complex(coherences)], dim=-1)
