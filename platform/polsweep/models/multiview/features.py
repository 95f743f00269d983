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
from polsweep.nn.distributed import sum_over_workers
from polsweep.nn.parts import as_real_channels
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, upper_triangle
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


def _channel_maps(powers: int, products: int) -> tuple[Tensor, Tensor]:
    """Return two constant matrices, with which the features take few operations.

    The first maps planes to the powers of all channels, and then to the real and the imaginary parts of their cross
    products. The second maps log powers to the logarithm of the factor that turns each such part into a coherence.
    """
    pairs = upper_triangle(powers)[:products]
    diagonal, real, imag, _ = torch.eye(powers + 2 * products + 1).split([powers, products, products, 1])
    if powers == 3:
        # HH and VV, and their cross product, follow from T11, T22 and T12.
        t11, t22 = diagonal[:1], diagonal[1:2]
        diagonal = torch.cat([diagonal, (t11 + t22) / 2 + real[:1], (t11 + t22) / 2 - real[:1]])
        real, imag = torch.cat([real, (t11 - t22) / 2]), torch.cat([imag, -imag[:1]])
        pairs.append((3, 4))
    log_scales = torch.zeros(len(pairs), len(diagonal))
    for row, pair in enumerate(pairs):
        log_scales[row, list(pair)] = -0.5
    return torch.cat([diagonal, real, imag]), log_scales.repeat(2, 1)


class Features(nn.Module):
    """Computes whitened log powers and coherences: of T3's Pauli channels and of HH and VV, of C2, or of intensities.

    Brightness varies from field to field far more than the ratios that tell classes apart. Whitening gives the ratios
    as much weight. Its statistics are of all the planes that `observe` was given, on all workers. A checkpoint holds
    their `moments`, from which the (count, count + 1) matrix `whitening` follows.
    """

    moments: Tensor
    whitening: Tensor
    to_channels: Tensor
    to_log_scales: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.powers = diagonal_channels(channels)
        self.real_numbers = 2 * channels - self.powers
        to_channels, to_log_scales = _channel_maps(self.powers, channels - self.powers)
        self.count = len(to_channels)
        self.register_buffer("moments", torch.zeros(self.count + 1, self.count + 1, dtype=torch.float64))
        self.register_buffer("whitening", torch.zeros(self.count, self.count + 1), persistent=False)
        self.register_buffer("to_channels", to_channels, persistent=False)
        self.register_buffer("to_log_scales", to_log_scales, persistent=False)
        self._update_whitening()
        self.register_load_state_dict_post_hook(Features._update_whitening)

    def planes(self, z: Tensor) -> Tensor:
        """Map complex (N, C, H, W) to real (N, P + 1, H, W): the matrices' real numbers, then 1 where there is data."""
        known = has_data(z.real[:, : self.powers].movedim(1, -1)).movedim(-1, 1)
        return torch.cat([as_real_channels(z, self.powers), known], 1)

    def unwhitened(self, planes: Tensor) -> Tensor:
        """Map (N, P + 1, ...) planes, ordered as by `as_real_channels`, to (N, count, ...) log features."""
        columns = planes.movedim(1, 0)
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            channels = self.to_channels @ columns.flatten(1).to(self.to_channels.dtype)
            powers, products = channels.split(self.to_log_scales.shape[::-1])
            log_powers = powers.clamp(min=POWER_FLOOR).log()
            coherences = (products * (self.to_log_scales @ log_powers).exp()).clamp(-1, 1)
        return torch.cat([log_powers, coherences]).unflatten(1, columns.shape[1:]).movedim(0, 1)

    @torch.no_grad()
    def observe(self, planes: Tensor) -> None:
        """Add (N, P + 1) planes to the statistics, and whiten by them from now on."""
        rows = F.pad(self.unwhitened(planes).double(), (0, 1), value=1) * planes[:, -1:]
        self.moments += sum_over_workers(rows.T @ rows)
        self._update_whitening()

    def _update_whitening(self, *_: object) -> None:
        # The CPU computes it for every device, so that a checkpoint gives the same matrix everywhere.
        moments = self.moments.cpu()
        means = moments.nan_to_num() / moments[-1, -1].clamp(min=1)
        mean = means[:-1, -1:]
        variances, axes = torch.linalg.eigh(means[:-1, :-1] - mean @ mean.T)
        # Only the symmetric root does not jump with a small change of the statistics.
        root = axes * (variances.clamp(min=0) + _RIDGE).rsqrt() @ axes.T
        self.whitening.copy_(torch.cat([root, -root @ mean], 1))

    def forward(self, planes: Tensor) -> Tensor:
        """Map (N, P + 1, ...) planes to (N, ..., count) features, which are 0 where there is no data."""
        columns = self.unwhitened(planes).movedim(1, 0)
        features = torch.addmm(self.whitening[:, -1], columns.flatten(1).T, self.whitening[:, :-1].T)
        return features.unflatten(0, columns.shape[1:]) * planes[:, -1, ..., None].detach().sign()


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

    def forward(self, planes: Tensor) -> Tensor:
        return torch.cat([layer(own) for layer, own in self._by_layer(planes)], -1)
