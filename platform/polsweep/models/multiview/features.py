"""The features that the ensemble's members read.

They are computed from planes: a real (N, P + 1, ...) tensor with the P real numbers of each matrix, and then a plane
that is 1 where there is data.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.norm import sum_over_workers
from polsweep.polarimetry.log_features import POWER_FLOOR, log_powers_and_coherences, upper_triangle

# Added to each variance before whitening, so that directions of pure rounding are not blown up.
_RIDGE = 0.01


def cell_means(planes: Tensor, cell: int, stride: int) -> Tensor:
    """Return the boxcar means of (N, P + 1, H, W) planes over the pixels with data, again as planes."""
    if cell == 1:
        return planes
    sums = F.avg_pool2d(planes, cell, stride, divisor_override=1)
    return sums / sums[:, -1:].clamp(min=1)


class Features(nn.Module):
    """Computes whitened log powers and coherences: of T3's Pauli channels and of HH and VV, or of C2.

    Brightness varies from field to field far more than the ratios that tell classes apart. Whitening gives the ratios
    as much weight. Its statistics are of all the planes that `observe` was given, on all workers.
    """

    moments: Tensor

    def __init__(self, powers: int) -> None:
        super().__init__()
        self.powers = powers
        # HH and VV add two powers and a coherence to those of T3.
        self.count = powers**2 + 4 if powers == 3 else powers**2
        self.register_buffer("moments", torch.zeros(self.count + 1, self.count + 1, dtype=torch.float64))

    def unwhitened(self, planes: Tensor) -> Tensor:
        """Map (N, P + 1, ...) planes, ordered as by `as_real_channels`, to (N, count, ...) log features."""
        pairs = upper_triangle(self.powers)
        powers, real, imag, _ = planes.split([self.powers, len(pairs), len(pairs), 1], 1)
        if self.powers == 3:
            # HH and VV, and their cross product, follow from T11, T22 and T12.
            t11, t22 = powers[:, :1], powers[:, 1:2]
            mean = (t11 + t22) / 2
            powers = torch.cat([powers, mean + real[:, :1], mean - real[:, :1]], 1)
            real, imag = torch.cat([real, (t11 - t22) / 2], 1), torch.cat([imag, -imag[:, :1]], 1)
            pairs.append((3, 4))
        return torch.cat(log_powers_and_coherences(powers, real, imag, pairs, POWER_FLOOR, axis=1, clip="each part"), 1)

    @torch.no_grad()
    def observe(self, planes: Tensor) -> None:
        """Add (N, P + 1) planes to the statistics."""
        rows = F.pad(self.unwhitened(planes).double(), (0, 1), value=1) * planes[:, -1:]
        self.moments += sum_over_workers(rows.T @ rows)

    def whitening(self) -> Tensor:
        """Return the float32 (count, count + 1) matrix that maps [features, 1] to zero mean and unit covariance."""
        means = self.moments.nan_to_num() / self.moments[-1, -1].clamp(min=1)
        mean = means[:-1, -1:]
        variances, axes = torch.linalg.eigh(means[:-1, :-1] - mean @ mean.T)
        # Only the symmetric root does not jump as the statistics drift.
        root = axes * (variances.clamp(min=0) + _RIDGE).rsqrt() @ axes.T
        return torch.cat([root, -root @ mean], 1).float()

    def forward(self, planes: Tensor, whitening: Tensor) -> Tensor:
        """Map (N, P + 1, ...) planes to (N, ..., count) features, which are 0 where there is no data."""
        features = F.linear(self.unwhitened(planes).movedim(1, -1), whitening[:, :-1], whitening[:, -1])
        return features * planes[:, -1, ..., None].sign()
