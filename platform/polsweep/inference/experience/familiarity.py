"""How unlike all training pixels a pixel is. It is judged from the radar data alone, and so is the same for any model.

A pixel is described by the log powers and coherences of its surroundings. Its distance is that to the nearest training
pixel, in units of the spread within classes. Held-out pixels of the known classes show which distances are ordinary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.data.sampling.splits import representative_sample
from polsweep.inference.predictor import TrainedLayer
from polsweep.polarimetry.log_features import POWER_FLOOR, diagonal_channels, log_features
from polsweep.polarimetry.matrices import outer_product, power, s2_to_t3
from polsweep.polarimetry.stacks import split_layers

WINDOW = 7
UNFAMILIAR = 100
"""This value marks a pixel that is farther from the training pixels than 99% of the held-out ones are."""

_RIDGE = 1e-4
_PIXELS_AT_ONCE = 1024


def layer_matrices(values: Tensor, layers: Sequence[TrainedLayer]) -> list[Tensor]:
    """Return each layer's packed matrices, for complex64 (..., C) values as a model takes them."""
    if layers[0].basis != "S2":
        return split_layers(values, [len(layer.channels) for layer in layers])
    if values.shape[-1] == 1:
        return [power(values).to(values.dtype)]
    return [s2_to_t3(values) if values.shape[-1] == 4 else outer_product(values)]


def centre_means(patches: Tensor, layers: Sequence[TrainedLayer]) -> list[Tensor]:
    """Return for each layer the (N, n) mean matrix of complex64 (N, `WINDOW`, `WINDOW`, C) patches."""
    parts = (torch.view_as_real(each).nanmean((1, 2)) for each in layer_matrices(patches, layers))
    return [torch.view_as_complex(each.contiguous()) for each in parts]


def tile_means(tiles: Tensor, layers: Sequence[TrainedLayer]) -> list[Tensor]:
    """Return for each layer the (N·H·W, n) mean matrix around each pixel of complex64 (N, H, W, C) tiles.

    The window stops at the tile's edge. A pixel without data gets NaN.
    """
    found = []
    for matrices in layer_matrices(tiles, layers):
        planes = torch.view_as_real(matrices.contiguous()).flatten(3).permute(0, 3, 1, 2)
        is_known = planes[:, :1].isfinite()
        sums, counts = (F.avg_pool2d(each, WINDOW, 1, WINDOW // 2) for each in (planes.nan_to_num(), is_known.float()))
        means = torch.where(is_known, sums / counts, torch.nan).permute(0, 2, 3, 1)
        found.append(torch.view_as_complex(means.reshape(-1, matrices.shape[-1], 2).contiguous()))
    return found


def even_sample(labels: np.ndarray, count: int) -> np.ndarray:
    """Return about `count` indices into `labels`, with as many of each class as far as it has them."""
    classes = np.unique(labels)
    members = (np.flatnonzero(labels == each) for each in classes)
    return np.concatenate([representative_sample(labels, own, -(-count // len(classes)), [0]) for own in members])


@dataclass(frozen=True)
class Examples:
    """These pixels of one run have for each layer complex64 (N, n) means. `labels` are those of the `trained` ones."""

    trained: list[Tensor]
    labels: Tensor
    held_out: list[Tensor]


class Description:
    """Describes pixels by features in which the classes of some `trained` pixels have about unit covariance.

    Args:
        trained: For each layer, their complex64 (N, n) means.
        labels: Their int64 (N,) classes.
    """

    def __init__(self, trained: list[Tensor], labels: Tensor) -> None:
        self._floors = [POWER_FLOOR * float(layer[:, 0].real.abs().nanmedian()) for layer in trained]
        self._scalings = [_scaling(features, labels) for features in self._log_features(trained)]

    def __call__(self, means: list[Tensor]) -> Tensor:
        """Return float32 (N, F) whitened features, which are NaN for a layer without data."""
        pairs = zip(self._log_features(means), self._scalings, strict=True)
        return torch.cat([(features - centre) @ whitening for features, (centre, whitening) in pairs], 1)

    def references(self, means: list[Tensor], labels: Tensor) -> Tensor:
        """Return the features of pixels with these `labels`. A missing layer takes the mean of the class."""
        described = self(means)
        return torch.where(described.isnan(), _class_means(described, labels).nan_to_num(), described)

    def _log_features(self, means: list[Tensor]) -> list[Tensor]:
        found = []
        for layer, floor in zip(means, self._floors, strict=True):
            features = log_features(layer, floor)
            found.append(torch.cat([features.real, features.imag[:, diagonal_channels(layer.shape[1]) :]], 1))
        return found


class Familiarity:
    """Grades pixels by the examples of one or several runs on the same data."""

    def __init__(self, runs: Sequence[Examples]) -> None:
        trained = [torch.cat(layers) for layers in zip(*(run.trained for run in runs), strict=True)]
        labels = torch.cat([run.labels for run in runs])
        self._described = Description(trained, labels)
        described = self._described.references(trained, labels)
        references = described.split([len(run.labels) for run in runs])
        ordinary = [nearest(self._described(run.held_out), own) for run, own in zip(runs, references, strict=True)]
        self._percentiles = torch.cat(ordinary).nanquantile(torch.arange(1, UNFAMILIAR) / UNFAMILIAR)
        # More references than one run has would bring every pixel nearer, and cost more.
        self._references = described[even_sample(labels.numpy(), max(map(len, references)))] if runs[1:] else described

    def grades(self, means: list[Tensor]) -> Tensor:
        """Return the int64 (N,) percentile of each pixel's distance among the held-out pixels', from 1 to 100."""
        return torch.bucketize(nearest(self._described(means), self._references), self._percentiles) + 1


def _class_means(features: Tensor, labels: Tensor) -> Tensor:
    """Return for each row of (N, F) `features` the mean of its class, without the NaNs."""
    zeros = features.new_zeros(int(labels.max()) + 1, features.shape[1])
    counts = zeros.index_add(0, labels, features.isfinite().float())
    return (zeros.index_add(0, labels, features.nan_to_num()) / counts)[labels]


def _scaling(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre of one layer's (N, F) features, and the matrix that gives each class about unit covariance."""
    residuals = (features - _class_means(features, labels))[features.isfinite().all(1)].double()
    variances, axes = torch.linalg.eigh(residuals.T @ residuals / max(len(residuals), 1))
    # So few pixels may leave a direction without any spread.
    ridge = _RIDGE + variances.mean() / math.sqrt(max(len(residuals), 1)) / len(variances)
    return features.nanmean(0), (axes * (variances + ridge).rsqrt()).float()


def nearest(features: Tensor, references: Tensor) -> Tensor:
    """Return the (N,) mean squared difference from the nearest reference, over the features that a pixel has."""
    table, found = torch.cat([-2 * references, references.square()], 1).T.contiguous(), []
    for some in features.split(_PIXELS_AT_ONCE):
        is_known, known = some.isfinite().float(), some.nan_to_num()
        squares = (torch.cat([known, is_known], 1) @ table).amin(1) + known.square().sum(1)
        found.append(squares / is_known.sum(1))
    return torch.cat(found)
