"""Powers on a logarithmic scale, and coherences: features that a change of brightness only shifts."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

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
    powers, products = matrices[..., :side].real, matrices[..., side:]
    log_powers, real, imag = log_powers_and_coherences(
        powers, products.real, products.imag, upper_triangle(side)[: products.shape[-1]], floor
    )
    return torch.cat([log_powers.to(matrices.dtype), torch.complex(real, imag)], dim=-1)


def log_powers_and_coherences(
    powers: Tensor,
    real: Tensor,
    imag: Tensor,
    pairs: Sequence[tuple[int, int]],
    floor: float,
    axis: int = -1,
    clip: Literal["modulus", "each part"] = "modulus",
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log powers of any set of channels, and the real and imaginary parts of their coherences.

    Args:
        powers: The real power of each channel, along `axis`.
        real: The real part of each pair's cross product, along `axis`.
        imag: Its imaginary part.
        pairs: The two channels of each cross product.
        floor: Smaller powers are raised to this.
        axis: The axis along which the channels and the pairs lie.
        clip: What is limited to 1. Only a matrix that is not positive semidefinite has a larger coherence.
    """
    powers = powers.clamp(min=floor)
    if not pairs:
        return powers.log(), real, imag
    before_axis: tuple[Any, ...] = (slice(None),) * (axis % powers.ndim)
    first, second = ((*before_axis, list(channels)) for channels in zip(*pairs, strict=True))
    # The branches round differently. Stored runs depend on both, so neither can take the other's form.
    if clip == "each part":
        scales = (powers[first] * powers[second]).rsqrt()
        return powers.log(), (real * scales).clamp(-1, 1), (imag * scales).clamp(-1, 1)
    amplitudes = powers.sqrt()
    products = amplitudes[first] * amplitudes[second]
    real, imag = real / products, imag / products
    shrink = (real.square() + imag.square()).clamp(min=1).rsqrt()
    return powers.log(), real * shrink, imag * shrink
