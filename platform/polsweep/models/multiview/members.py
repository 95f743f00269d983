"""The ensemble's members. Each classifies one grid of cells for each pixel, or many pixels of one window.

`forward` takes the grids of a batch. `at_corners` takes a cell at every position of a window, and does the work that
overlapping grids share once. Each grid's first cell then has the flat index `corners`.
"""

import math
from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.nn import cells
from polsweep.nn.activation import activate
from polsweep.nn.baselines.products import linear
from polsweep.nn.distributed import is_distributed
from polsweep.nn.norm import BatchNorm2d

# Maps planes to whitened features.
FeatureMap = Callable[[Tensor], Tensor]
_HEADS, _HIDDEN = 4, 128
_CPU_PIXELS_AT_ONCE, _DEVICE_PIXELS_AT_ONCE = 2**10, 2**16


class _Linear(nn.Linear):
    """A linear layer on (rows, inputs) that takes the CPU's faster route for many rows."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.training else linear(x, self.weight, self.bias)


class _Dropout(nn.Dropout):
    """Dropout by uniform numbers, which a CPU draws several times faster than torch's Bernoulli ones."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu:
            return x * torch.rand_like(x, dtype=torch.float32).ge_(self.p).div_(1 - self.p)
        return super().forward(x)


def _in_batches(rows: Tensor) -> tuple[Tensor, ...]:
    return rows.split(_CPU_PIXELS_AT_ONCE if rows.is_cpu else _DEVICE_PIXELS_AT_ONCE)


class Pooling(nn.Module):
    """Averages the cells that resemble the pixel's own, which is a speckle filter learnt from the labels.

    Each head has its own measure of likeness and its own radius. It takes two steps of mean shift, since a single
    cell is too noisy to say what its field looks like. Mirroring or turning a patch changes nothing.
    """

    squared_distances: Tensor

    def __init__(self, view: View, features: int, classes: int, options: MultiviewOptions) -> None:
        super().__init__()
        self.view, self.width = view, options.width * 3 // 2
        self.embed = nn.Sequential(nn.Linear(features, self.width), nn.GELU(), nn.Linear(self.width, self.width))
        self.likeness = nn.Parameter(torch.zeros(_HEADS, self.width))
        self.log_radii = nn.Parameter(torch.linspace(math.log(1.5), math.log(6), _HEADS))
        offsets = torch.arange(view.side) - view.radius
        self.register_buffer("squared_distances", (offsets[:, None] ** 2 + offsets**2).float(), False)
        self.head = nn.Sequential(
            _Linear(_HEADS * (features + self.width), _HIDDEN),
            nn.GELU(),
            _Dropout(options.dropout),
            _Linear(_HIDDEN, _HIDDEN),
            nn.GELU(),
            _Dropout(options.dropout),
            _Linear(_HIDDEN, classes),
        )

    def forward(self, features: Tensor, planes: Tensor, features_of: FeatureMap) -> Tensor:
        """Map the (N, side, side, F) features of (N, P + 1, side, side) planes to (N, classes) logits."""
        means = cells.mean_shift(cells.embed(features, *self.embed.parameters()), planes, *self._weights_and_prior())
        return self._classify(means, features_of)

    def at_corners(self, features: Tensor, planes: Tensor, features_of: FeatureMap, corners: Tensor) -> Tensor:
        """Return the (N, classes) logits of grids in the (1, H, W, F) features of (1, P + 1, H, W) planes."""
        embedded = cells.embed(features, *self.embed.parameters())
        means = cells.mean_shift_at(embedded[0], planes[0], *self._weights_and_prior(), corners, self.view.stride)
        return torch.cat([self._classify(some, features_of) for some in _in_batches(means)])

    def _weights_and_prior(self) -> tuple[Tensor, Tensor]:
        sharpness = (-2 * self.log_radii).exp() / -2
        return F.softplus(4 * self.likeness - 1), self.squared_distances * sharpness[:, None, None]

    def _classify(self, means: Tensor, features_of: FeatureMap) -> Tensor:
        centres, planes = means.split([self.width, means.shape[1] - self.width], 1)
        return self.head(torch.cat([features_of(planes), centres.mT], 2).flatten(1))


class _Norm(BatchNorm2d):
    """Batch norm and ReLU on real (N, H, W, C). One CPU worker uses torch's, which takes a tenth of the operations."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 2)
        if x.is_cpu and len(rows) > 1 and not is_distributed():
            statistics = self.running_mean.view(-1), self.running_covariance.view(-1)
            gain, bias = self.gain.view(-1), self.bias.view(-1)
            return (
                F.batch_norm(rows, *statistics, gain, bias, self.training, self.momentum, self.eps).relu_().view_as(x)
            )
        return activate(rows[..., None].to(self.gain.dtype), self, None, None).view(x.shape)


class Convolution(nn.Module):
    """A small CNN without padding. If it `augments`, it mirrors or turns each training batch at random."""

    turns: Tensor

    def __init__(self, view: View, features: int, classes: int, options: MultiviewOptions, augments: bool) -> None:
        super().__init__()
        self.view, self.augments = view, augments
        # The last layer leaves a square of `taps` codes to a side.
        self.taps = view.side
        self.convolutions, self.norms = cast(list[nn.Conv2d], nn.ModuleList()), nn.ModuleList()
        for outputs in (options.width, 2 * options.width, 2 * options.width):
            kernel = min(self.taps, 3)
            stride = 2 if self.taps > 7 else 1
            self.convolutions.append(nn.Conv2d(features, outputs, kernel, stride, bias=False))
            self.norms.append(_Norm(outputs, is_complex=False))
            features = outputs
            self.taps = (self.taps - kernel) // stride + 1
        self.head = nn.Sequential(
            _Dropout(options.dropout),
            _Linear(features * self.taps**2, _HIDDEN),
            nn.GELU(),
            _Linear(_HIDDEN, classes),
        )
        grid = torch.arange(view.side**2).view(view.side, view.side)
        turns = [each.rot90(quarters).flatten() for each in (grid, grid.T) for quarters in range(4)]
        self.register_buffer("turns", torch.stack(turns), False)

    def forward(self, features: Tensor) -> Tensor:
        """Map (N, side, side, F) features to (N, classes) logits."""
        x = self._turned(features) if self.training and self.augments else features
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = norm(cells.convolve(x, convolution.weight, convolution.stride[0]))
        return self.head(x.flatten(1))

    def at_corners(self, features: Tensor, corners: Tensor) -> Tensor:
        """Return the (N, classes) logits of grids in (1, H, W, F) features."""
        x, spacing = features, self.view.stride
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = norm(F.conv2d(x.permute(0, 3, 1, 2), convolution.weight, dilation=spacing).permute(0, 2, 3, 1))
            spacing *= convolution.stride[0]
        # Each layer has shortened the rows.
        corners = corners - corners // features.shape[2] * (features.shape[2] - x.shape[2])
        codes = x[0].contiguous()
        squares = (cells.gather_squares(codes, some, self.taps, spacing) for some in _in_batches(corners))
        return torch.cat([self.head(some.flatten(1)) for some in squares])

    def _turned(self, features: Tensor) -> Tensor:
        # The draw stays on the device, so that a CUDA graph makes a new one in each step.
        order = self.turns.index_select(0, torch.randint(len(self.turns), (1,), device=features.device))[0]
        return features.flatten(1, 2).index_select(1, order).view(features.shape)
