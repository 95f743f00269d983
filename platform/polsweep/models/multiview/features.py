"""The features that the ensemble's members read.

They are computed from planes: a real (N, P + 1, ...) tensor with the P real numbers of each matrix, and then a plane
that is 1 where there is data.
"""

from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.raw_matrices import has_data
from polsweep.nn.norm import sum_over_workers
from polsweep.nn.parts import as_real_channels
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_powers_and_coherences, upper_triangle
from polsweep.polarimetry.stacks import split_layers

# Added to each variance before whitening, so that directions of pure rounding are not blown up.
_RIDGE = 0.01
# A layer that makes up less of a mean than this counts as missing.
_LEAST_SHARE = 1e-3


def cell_means(planes: Tensor, cell: int, stride: int) -> Tensor:
    """Return the boxcar means of (N, P + 1, H, W) planes over the pixels with data, again as planes."""
    if cell == 1:
        return planes
    sums = F.avg_pool2d(planes, cell, stride, divisor_override=1)
    return sums / sums[:, -1:].clamp(min=1)


class Features(nn.Module):
    """Computes whitened log powers and coherences: of T3's Pauli channels and of HH and VV, of C2, or of intensities.

    Brightness varies from field to field far more than the ratios that tell classes apart. Whitening gives the ratios
    as much weight. Its statistics are of all the planes that `observe` was given, on all workers.
    """

    moments: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.powers = diagonal_channels(channels)
        self.products = channels - self.powers
        self.real_numbers = self.powers + 2 * self.products
        # HH and VV add two powers and a coherence to those of T3.
        self.count = self.real_numbers + 4 if self.powers == 3 else self.real_numbers
        self.register_buffer("moments", torch.zeros(self.count + 1, self.count + 1, dtype=torch.float64))

    def planes(self, z: Tensor) -> Tensor:
        """Map complex (N, C, H, W) to real (N, P + 1, H, W): the matrices' real numbers, then 1 where there is data."""
        known = has_data(z.real[:, : self.powers].movedim(1, -1)).movedim(-1, 1)
        return torch.cat([as_real_channels(z, self.powers), known], 1)

    def unwhitened(self, planes: Tensor) -> Tensor:
        """Map (N, P + 1, ...) planes, ordered as by `as_real_channels`, to (N, count, ...) log features."""
        pairs = upper_triangle(self.powers)[: self.products]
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


class StackFeatures(nn.Module):
    """Computes the `Features` of each layer of a stack, each with its own whitening, and 0 where it has no data.

    Its planes are those of every layer in turn, and then one that is 1 where any layer has data. In a mean over that
    plane, a layer's own last plane is the share of the pixels in which that layer had data.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.layers = cast(list[Features], nn.ModuleList(Features(size) for size in sizes))
        self.count = sum(layer.count for layer in self.layers)

    def planes(self, z: Tensor) -> Tensor:
        planes = [layer.planes(own) for layer, own in zip(self.layers, split_layers(z, self.sizes, 1), strict=True)]
        return torch.cat([*planes, torch.cat([own[:, -1:] for own in planes], 1).amax(1, keepdim=True)], 1)

    def _by_layer(self, planes: Tensor) -> list[tuple[Features, Tensor]]:
        """Return each layer with its planes, as means over the pixels in which it had data."""
        parts = planes[:, :-1].split([layer.real_numbers + 1 for layer in self.layers], 1)
        means = [own / own[:, -1:].clamp(min=_LEAST_SHARE) * (own[:, -1:] > _LEAST_SHARE) for own in parts]
        return list(zip(self.layers, means, strict=True))

    def observe(self, planes: Tensor) -> None:
        for layer, own in self._by_layer(planes):
            layer.observe(own)

    def whitening(self) -> list[Tensor]:
        return [layer.whitening() for layer in self.layers]

    def forward(self, planes: Tensor, whitening: list[Tensor]) -> Tensor:
        pairs = zip(self._by_layer(planes), whitening, strict=True)
        return torch.cat([layer(own, matrix) for (layer, own), matrix in pairs], -1)
