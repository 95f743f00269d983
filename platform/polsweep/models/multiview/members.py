"""The ensemble's members. Each works in two steps, so that overlapping patches can share the first.

`encode` maps cells to codes, in the same way at every position. Its cells lie `spacing` apart in its input: 1 in a
view's grid, and the view's stride in a region of the scene. `classify` maps the square of codes around a pixel to its
logits. That square has `taps` codes to a side, `tap_spacing` cells apart.
"""

import math
from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.multiview.options import MultiviewOptions, View
from polsweep.nn.norm import BatchNorm2d

# Maps planes to whitened features.
FeatureMap = Callable[[Tensor], Tensor]
_HEADS, _HIDDEN = 4, 128


class Pooling(nn.Module):
    """Averages the cells that resemble the pixel's own, which is a speckle filter learnt from the labels.

    Each head has its own measure of likeness and its own radius. It takes two steps of mean shift, since a single
    cell is too noisy to say what its field looks like. Mirroring or turning a patch changes nothing.
    """

    squared_distances: Tensor

    def __init__(self, view: View, features: int, classes: int, options: MultiviewOptions) -> None:
        super().__init__()
        self.view, self.width = view, options.width * 3 // 2
        self.taps, self.tap_spacing = view.side, 1
        self.embed = nn.Sequential(nn.Linear(features, self.width), nn.GELU(), nn.Linear(self.width, self.width))
        self.likeness = nn.Parameter(torch.zeros(_HEADS, self.width))
        self.log_radii = nn.Parameter(torch.linspace(math.log(1.5), math.log(6), _HEADS))
        offsets = torch.arange(view.side) - view.radius
        self.register_buffer("squared_distances", (offsets[:, None] ** 2 + offsets**2).flatten().float(), False)
        self.head = nn.Sequential(
            nn.Linear(_HEADS * (features + self.width), _HIDDEN),
            nn.GELU(),
            nn.Dropout(options.dropout),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.GELU(),
            nn.Dropout(options.dropout),
            nn.Linear(_HIDDEN, classes),
        )

    def _weights(self) -> Tensor:
        return F.softplus(4 * self.likeness - 1)

    def encode(self, planes: Tensor, features: Tensor, spacing: int | None = None) -> list[Tensor]:
        """Map (N, P + 1, H, W) planes and their (N, H, W, F) features to (N, H, W, ·) embeddings, biases and planes."""
        embedded, planes = self.embed(features), planes.movedim(1, -1)
        return [embedded, 1e4 * (planes[..., -1:] - 1) - embedded.square() @ self._weights().T, planes]

    def classify(self, codes: list[Tensor], features_of: FeatureMap) -> Tensor:
        embedded, biases, planes = (code.flatten(1, 2) for code in codes)
        biases = biases.mT - self.squared_distances * (-2 * self.log_radii[:, None]).exp() / 2
        centres, weights = embedded[:, self.taps**2 // 2, None], 2 * self._weights()
        for _ in range(2):
            # This is minus the weighted squared distance from the centre, but for a term that the softmax cancels.
            shares = torch.baddbmm(biases, centres * weights, embedded.mT).softmax(-1)
            centres = shares @ embedded
        return self.head(torch.cat([features_of((shares @ planes).mT), centres], -1).flatten(1))


class Convolution(nn.Module):
    """A small CNN without padding. If it `augments`, it mirrors or turns each training batch at random."""

    def __init__(self, view: View, features: int, classes: int, options: MultiviewOptions, augments: bool) -> None:
        super().__init__()
        self.view, self.augments = view, augments
        self.taps, self.tap_spacing = view.side, 1
        self.convolutions, self.norms = cast(list[nn.Conv2d], nn.ModuleList()), nn.ModuleList()
        for outputs in (options.width, 2 * options.width, 2 * options.width):
            kernel = min(self.taps, 3)
            stride = 2 if self.taps > 7 else 1
            self.convolutions.append(nn.Conv2d(features, outputs, kernel, stride, bias=False))
            self.norms.append(BatchNorm2d(outputs, is_complex=False))
            features = outputs
            self.taps = (self.taps - kernel) // stride + 1
            self.tap_spacing *= stride
        self.head = nn.Sequential(
            nn.Dropout(options.dropout),
            nn.Linear(features * self.taps**2, _HIDDEN),
            nn.GELU(),
            nn.Linear(_HIDDEN, classes),
        )

    def encode(self, planes: Tensor, features: Tensor, spacing: int | None = None) -> list[Tensor]:
        """Map (N, H, W, F) features to (N, H', W', channels)."""
        if self.training and self.augments:
            flips_rows, flips_columns, transposes = torch.randint(2, (3,)).tolist()
            features = features.flip([axis for axis, flips in [(1, flips_rows), (2, flips_columns)] if flips])
            if transposes:
                features = features.transpose(1, 2)
            features = features.contiguous()
        x = features.movedim(-1, 1)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            if spacing is None:
                x = convolution(x)
            else:
                x = F.conv2d(x, convolution.weight, dilation=spacing)
                spacing *= convolution.stride[0]
            x = norm(x).relu()
        return [x.movedim(1, -1)]

    def classify(self, codes: list[Tensor], features_of: FeatureMap) -> Tensor:
        return self.head(codes[0].flatten(1))
