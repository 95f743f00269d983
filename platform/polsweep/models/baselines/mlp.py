"""A small fully connected network on boxcar means at several scales: what the larger models have to beat."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from polsweep.models.baselines.options import MlpOptions
from polsweep.models.options import Inputs
from polsweep.models.raw_matrices import has_data, matrix_sizes
from polsweep.nn.baselines.standardize import Standardize
from polsweep.nn.parts import as_real_channels
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_features
from polsweep.polarimetry.stacks import split_layers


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
        self.windows, self.sizes = options.windows, matrix_sizes(inputs)
        real_numbers = sum(2 * size - diagonal_channels(size) for size in self.sizes)
        widths = [len(self.windows) * real_numbers] + [options.width] * options.depth
        self.standardize = Standardize(widths[0])
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(*step), nn.ReLU()) for step in pairwise(widths)))
        self.head = nn.Linear(options.width, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        features, known = [], []
        for matrices in split_layers(z.permute(0, 2, 3, 1), self.sizes):
            means = centre_means(matrices, self.windows)
            features.append(as_real_channels(log_features(means, POWER_FLOOR).mT, diagonal_channels(means.shape[-1])))
            known.append(has_data(means).mT.expand_as(features[-1]))
        standardized = self.standardize(torch.cat(features, 1).flatten(1), torch.cat(known, 1).flatten(1))
        return self.head(self.layers(standardized))
