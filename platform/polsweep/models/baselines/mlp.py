"""A small fully connected network on boxcar means at several scales: what the larger models have to beat."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from polsweep.models.baselines.options import MlpOptions
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import has_data, matrix_side
from polsweep.nn.baselines.standardize import Standardize
from polsweep.nn.parts import as_real_channels
from polsweep.polarimetry.log_features import POWER_FLOOR, log_features


def centre_means(matrices: Tensor, windows: tuple[int, ...]) -> Tensor:
    """Map complex (N, size, size, n) matrices to their (N, windows, n) means around the target pixel.

    A window ends where the patch does. Pixels without data enter no mean.
    """
    centre, counted, means = matrices.shape[1] // 2, has_data(matrices), []
    for window in windows:
        span = slice(max(centre - window // 2, 0), centre + window // 2 + 1)
        means.append(matrices[:, span, span].sum((1, 2)) / counted[:, span, span].sum((1, 2)).clamp(min=1))
    return torch.stack(means, dim=1)


class Mlp(nn.Module):
    """Maps complex (N, C, size, size) patches of T3 or C2, with powers of about 1, to real (N, classes) logits."""

    def __init__(self, inputs: Inputs, options: MlpOptions) -> None:
        super().__init__()
        self.windows, self.powers = options.windows, matrix_side(inputs)
        widths = [len(self.windows) * self.powers**2] + [options.width] * options.depth
        self.standardize = Standardize(widths[0])
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(*step), nn.ReLU()) for step in pairwise(widths)))
        self.head = nn.Linear(options.width, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        means = centre_means(z.permute(0, 2, 3, 1), self.windows)
        features = as_real_channels(log_features(means, POWER_FLOOR).mT, self.powers)
        known = has_data(means).mT.expand_as(features)
        return self.head(self.layers(self.standardize(features.flatten(1), known.flatten(1))))
