"""Cloude and Pottier's entropy, anisotropy and mean alpha angle, and the zones of the H-alpha plane."""

from math import log, pi
from typing import NamedTuple

import torch
from torch import Tensor

from polsweep.polarimetry.bases import MATRIX_SIZE
from polsweep.polarimetry.legends import ALPHA_CUTS, ENTROPY_CUTS

# Below this share of the span, the two minor eigenvalues are the rounding of float32 input.
_RANK_ONE = 1e-6
# A CPU works fastest on pieces whose temporaries stay in its cache.
_CPU_PIXELS_AT_ONCE = 2**14


class HAAlpha(NamedTuple):
    """Each result is real (...), with `alpha` in degrees. All are NaN without data or a positive eigenvalue."""

    entropy: Tensor
    anisotropy: Tensor
    alpha: Tensor


def h_a_alpha(matrices: Tensor) -> HAAlpha:
    """Return the entropy, the anisotropy and the mean alpha angle of each matrix.

    Negative eigenvalues, which real products have, count as zero. For C2, A = (λ1 − λ2) / (λ1 + λ2).

    Args:
        matrices: Averaged, packed T3 (..., 6) or C2 (..., 3). Convert C3 to T3 first.

    Example:
        >>> random_dipoles = torch.tensor([2, 1, 1, 0, 0, 0j])
        >>> [round(float(value), 2) for value in h_a_alpha(random_dipoles)]
        [0.95, 0.0, 45.0]
    """
    flat = torch.view_as_real(matrices.resolve_conj()).reshape(-1, matrices.shape[-1] * 2)
    size = MATRIX_SIZE[matrices.shape[-1]]
    result = flat.new_empty((3, len(flat)))
    step = _CPU_PIXELS_AT_ONCE if flat.device.type == "cpu" else max(len(flat), 1)
    for start in range(0, len(flat), step):
        parts = flat[start : start + step].T.to(torch.float64, memory_format=torch.contiguous_format)
        values, shares = _eigen_3x3(parts) if size == 3 else _eigen_2x2(parts)
        values = values.clamp_(min=0)
        weights = (values / values.sum(0)).to(flat.dtype)
        minor_sum = weights[-2] + weights[-1]
        # From both shares, so that angles near 0° and near 90° keep their precision in float32.
        angles = torch.atan2((1 - shares).clamp_(min=0).to(flat.dtype).sqrt_(), shares.to(flat.dtype).sqrt_())
        piece = result[:, start : start + step]
        piece[0] = (weights * weights.clamp(min=1e-30).log_()).sum(0).div_(log(size)).abs_()
        piece[1] = ((weights[-2] - weights[-1]) / minor_sum).masked_fill_(minor_sum < _RANK_ONE, 0).abs_()
        piece[2] = (weights * angles).sum(0).rad2deg_()
    return HAAlpha(*result.reshape(3, *matrices.shape[:-1]))


def zones(entropy: Tensor, alpha: Tensor) -> Tensor:
    """Return the uint8 (...) zone of the H-alpha plane: a key of `ZONES`, or 0 for NaN.

    Args:
        entropy: Real (...) values from 0 to 1. A value on a cut goes to the lower side.
        alpha: Real (...) angles in degrees, likewise.

    Example:
        >>> zones(torch.tensor([0.1, 0.95]), torch.tensor([10.0, 45.0])).tolist()
        [9, 2]
    """
    band = (entropy > ENTROPY_CUTS[0]).long() + (entropy > ENTROPY_CUTS[1])
    cuts = alpha.new_tensor(ALPHA_CUTS)[band]
    zone = 9 - 3 * band - (alpha > cuts[..., 0]).long() - (alpha > cuts[..., 1]).long()
    return zone.masked_fill_((entropy + alpha).isnan(), 0).to(torch.uint8)


def _eigen_3x3(parts: Tensor) -> tuple[Tensor, Tensor]:
    """Return descending eigenvalues and |first component|² of each eigenvector, (3, N) each, of (12, N) parts of T3.

    The eigenvalues are the trigonometric roots of the characteristic cubic. No eigenvector is formed: |vᵢ₁|² is the
    characteristic polynomial of T's lower 2 × 2 block at λᵢ, over the product of λᵢ's gaps to the other eigenvalues.
    """
    t11, _, t22, _, t33, _, re12, im12, re13, im13, re23, im23 = parts
    mean = (t11 + t22 + t33) / 3
    t11, t22, t33 = t11 - mean, t22 - mean, t33 - mean
    power12, power13, power23 = (re * re + im * im for re, im in ((re12, im12), (re13, im13), (re23, im23)))
    spread = ((t11 * t11 + t22 * t22 + t33 * t33) / 6 + (power12 + power13 + power23) / 3).sqrt_()
    cycle = (re12 * re23 - im12 * im23) * re13 + (re12 * im23 + im12 * re23) * im13
    determinant = t11 * (t22 * t33 - power23) - t22 * power13 - t33 * power12 + 2 * cycle
    skew = (determinant / (2 * spread**3)).nan_to_num_(0).clamp_(-1, 1)
    angle = skew.acos() / 3
    high, low = 2 * spread * angle.cos(), 2 * spread * (angle + 2 * pi / 3).cos()
    middle = -high - low

    def share(value: Tensor, other: Tensor) -> Tensor:
        minor = (value - t22) * (value - t33) - power23
        return (minor / ((value - middle) * (value - other))).nan_to_num_(0).clamp_(0, 1)

    # The eigenvalue that stands apart has an exact share. Equal ones may split the rest in any way.
    first, third = share(high, low), share(low, high)
    first = torch.where(skew >= 0, first, torch.minimum(first, 1 - third))
    third = torch.minimum(third, 1 - first)
    return torch.stack([high, middle, low]) + mean, torch.stack([first, (1 - first - third).clamp_(min=0), third])


def _eigen_2x2(parts: Tensor) -> tuple[Tensor, Tensor]:
    c11, _, c22, _, re12, im12 = parts
    mean, half_difference = (c11 + c22) / 2, (c11 - c22) / 2
    radius = (half_difference.square() + re12.square() + im12.square()).sqrt_()
    first = (0.5 + half_difference / (2 * radius)).nan_to_num_(1).clamp_(0, 1)
    return torch.stack([mean + radius, mean - radius]), torch.stack([first, 1 - first])
