"""From polarimetric matrices to network inputs, with statistics of training pixels only."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_features


@dataclass(frozen=True)
class Normalization:
    """This normalisation z-scores each channel (CV-CPKAN's Eq. 9), after log features if there is a `floor`.

    Matrices are complex64 (..., n): the upper triangle of T3 or C2, diagonal first. `mean` is complex64 (n,) and
    `std` float32 (n,).

    Example:
        >>> matrices = torch.randn(5000, 6, dtype=torch.complex64) * 30 + 5
        >>> inputs = Normalization.fit("zscore", matrices)(matrices)
        >>> round(float(inputs.mean().abs()), 3), round(float(inputs.std()), 2)
        (0.0, 1.0)
    """

    floor: float | None
    mean: Tensor
    std: Tensor

    @classmethod
    def fit(cls, kind: str, matrices: Tensor) -> Self:
        """Return the normalisation that suits the training pixels.

        Args:
            kind: "log" z-scores log features, "zscore" the matrices, and "raw" only divides by one typical modulus.
            matrices: Packed complex64 (pixels, n) matrices, free of no-data.
        """
        floor, channels = None, matrices.shape[1]
        if kind == "raw":
            largest = matrices.abs().amax(1)
            return cls(None, matrices.new_zeros(channels), largest[largest > 0].median().repeat(channels))
        if kind == "log":
            powers = matrices[:, : diagonal_channels(matrices.shape[1])].real
            floor = POWER_FLOOR * float(powers[powers > 0].median().nan_to_num(1.0))
            matrices = log_features(matrices, floor)
        precise = matrices.to(torch.complex128)
        mean, std = precise.mean(0), precise.std(0, correction=0)
        # A constant channel, such as T13 of a reflection-symmetric model, has nothing to scale.
        return cls(floor, mean.to(torch.complex64), torch.where(std > 1e-7 * mean.abs(), std, 1).float())

    def __call__(self, matrices: Tensor) -> Tensor:
        """Return network inputs of the same shape. No-data (NaN) becomes 0, the training mean."""
        features = matrices if self.floor is None else log_features(matrices, self.floor)
        parts = torch.view_as_real(features - self.mean.to(features.device))
        # Spelt out for both parts, since broadcasting along an axis of two is several times slower.
        parts /= self.std.to(features.device)[:, None].repeat(1, 2)
        return torch.view_as_complex(parts.nan_to_num_(0.0))


@dataclass(frozen=True)
class LogAmplitude:
    """This normalisation keeps each phase, and maps amplitudes from [`low`, `high`] to [0, 1] on a log scale."""

    low: float
    high: float

    @classmethod
    def fit(cls, values: Tensor) -> Self:
        """Return the range of the non-zero complex `values`, with `low` at most seven decades under `high`."""
        amplitudes = values.abs()
        low, high = (float(end) for end in amplitudes[amplitudes > 0].aminmax())
        return cls(min(max(low, 1e-7 * high), high / 2), high)

    def __call__(self, values: Tensor) -> Tensor:
        """Return complex64 network inputs of the same shape. No-data (NaN) becomes 0."""
        amplitudes = values.abs().clamp_(min=self.low)
        gain = (amplitudes.clamp(max=self.high) / self.low).log_() / (math.log(self.high / self.low) * amplitudes)
        return torch.view_as_complex((torch.view_as_real(values) * gain[..., None]).nan_to_num_(0.0))

    def invert(self, inputs: Tensor) -> Tensor:
        """Return values in the scene's units. A modulus above 1 stands for `high`."""
        return inputs.sgn() * self.low * (self.high / self.low) ** inputs.abs().clamp(max=1)
