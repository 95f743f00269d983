"""From polarimetric matrices to network inputs, with statistics of training pixels only."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from polsweep.errors import InputError
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_features
from polsweep.polarimetry.stacks import join_layers, split_layers

_PIXELS_AT_ONCE = 2**16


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

        def batches() -> Iterator[Tensor]:
            for batch in matrices.split(_PIXELS_AT_ONCE):
                yield (batch if floor is None else log_features(batch, floor)).to(torch.complex128)

        mean = torch.stack([batch.sum(0) for batch in batches()]).sum(0) / len(matrices)
        std = (torch.stack([(batch - mean).abs().square().sum(0) for batch in batches()]).sum(0) / len(matrices)).sqrt()
        # A constant channel, such as T13 of a reflection-symmetric model, has nothing to scale.
        return cls(floor, mean.to(torch.complex64), torch.where(std > 1e-7 * mean.abs(), std, 1).float())

    def __call__(self, matrices: Tensor) -> Tensor:
        """Return network inputs of the same shape. No-data (NaN) becomes 0, the training mean."""
        features = matrices if self.floor is None else log_features(matrices, self.floor)
        mean, std = self.statistics_on(features.device)
        parts = torch.view_as_real(features - mean)
        parts /= std
        return torch.view_as_complex(parts.nan_to_num_(0.0))

    def statistics_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the mean and the (n, 2) deviations. A device gets them once, since a copy waits for the host."""
        if device.type != "cpu" and device in self._copies:
            return self._copies[device]
        # Spelt out for both parts, since broadcasting along an axis of two is several times slower.
        statistics = self.mean.to(device), self.std[:, None].repeat(1, 2).to(device)
        if device.type != "cpu":
            self._copies[device] = statistics
        return statistics

    @cached_property
    def _copies(self) -> dict[torch.device, tuple[Tensor, Tensor]]:
        return {}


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


@dataclass(frozen=True)
class StackNormalization:
    """This normalisation gives each layer of a stack its own. `sizes` are the layers' numbers of channels."""

    sizes: tuple[int, ...]
    layers: tuple[Normalization | LogAmplitude, ...]

    def __call__(self, stack: Tensor) -> Tensor:
        """Return network inputs of the same shape. A layer without data becomes 0, and the others stay as they are."""
        pairs = zip(self.layers, split_layers(stack, self.sizes), strict=True)
        return join_layers([normalization(layer) for normalization, layer in pairs])


AnyNormalization = Normalization | LogAmplitude | StackNormalization


def fit_normalization(kind: str, values: Tensor, sizes: Sequence[int], names: Sequence[str]) -> AnyNormalization:
    """Return the normalisation of a `kind` for complex64 (pixels, C) training values, whose no-data is NaN.

    `sizes` and `names` are those of the layers, of which any scene but a stack has one.
    """
    layers = [fit_layer(kind, layer, name) for layer, name in zip(split_layers(values, sizes), names, strict=True)]
    return layers[0] if len(layers) == 1 else StackNormalization(tuple(sizes), tuple(layers))


def fit_layer(kind: str, values: Tensor, name: str) -> Normalization | LogAmplitude:
    """Return the normalisation of one layer's complex64 (pixels, n) training values, whose no-data is NaN."""
    if (is_missing := values[:, 0].isnan()).any():
        values = values[~is_missing]
    if not len(values):
        advice = f" in the layer '{name}'. Leave it out of data.layers" if name else ""
        raise InputError(f"The training items hold no data{advice}.")
    return LogAmplitude.fit(values) if kind == "log-amplitude" else Normalization.fit(kind, values)


def log_amplitude_layers(normalization: AnyNormalization, values: Tensor) -> list[tuple[LogAmplitude, Tensor]]:
    """Return each layer of complex (..., C) values with its own part of a normalisation of log amplitudes."""
    if isinstance(normalization, StackNormalization):
        pairs = zip(normalization.layers, split_layers(values, normalization.sizes), strict=True)
        return [pair for own, layer in pairs for pair in log_amplitude_layers(own, layer)]
    assert isinstance(normalization, LogAmplitude)
    return [(normalization, values)]


def in_scene_units(normalization: AnyNormalization, inputs: Tensor) -> Tensor:
    """Undo a normalisation of log amplitudes, on complex (..., C) values."""
    return join_layers([own.invert(layer) for own, layer in log_amplitude_layers(normalization, inputs)])
