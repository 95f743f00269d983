"""Z-scores for models that compute their own features."""

import torch
from torch import Tensor, nn

from polsweep.nn.distributed import sum_over_workers


class Standardize(nn.Module):
    """Z-scores real (..., features) by the mean and variance of all that it has seen in training, on all workers.

    After one epoch those are the training set's. Unlike a batch norm's, they do not change with the batch.
    """

    sums: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, features, dtype=torch.float64))  # of 1, x and x²

    def forward(self, x: Tensor, has_data: Tensor) -> Tensor:
        """Where the boolean `has_data`, which broadcasts against `x`, is false, values are not counted and become 0."""
        if self.training:
            values = (x.detach() * has_data).double()
            powers = torch.stack([has_data.expand_as(x).double(), values, values.square()])
            self.sums += sum_over_workers(powers.flatten(1, -2).sum(1))
        mean, square = self.sums[1:] / self.sums[0].clamp(min=1)
        variance = square - mean.square()
        # A constant feature has nothing to scale.
        scale = torch.where(variance > 1e-10 * square, variance, 1).rsqrt()
        return (x - mean.to(x.dtype)) * scale.to(x.dtype) * has_data
