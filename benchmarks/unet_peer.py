"""The polyphase UNet with learned sampling, on torchcvnn and torch's complex convolutions, for timing its training."""

from itertools import pairwise

import torch
import torch.nn.functional as F
import torchcvnn.nn as cvnn
from torch import Tensor, nn

_ORDER = 5


def _convolution(inputs: int, outputs: int, side: int, bias: bool = True) -> nn.Conv2d:
    padding = {"padding": 1, "padding_mode": "circular"} if side == 3 else {}
    return nn.Conv2d(inputs, outputs, side, bias=bias, dtype=torch.complex64, **padding)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, normalises: bool = True) -> None:
        super().__init__()
        self.layers, self.skip = nn.Sequential(), _convolution(inputs, outputs, 1, bias=False)
        for channels in (inputs, outputs):
            self.layers.append(_convolution(channels, outputs, 3))
            if normalises:
                self.layers.append(cvnn.BatchNorm2d(outputs))
            self.layers.append(cvnn.modReLU())

    def forward(self, z: Tensor) -> Tensor:
        return self.skip(z) + self.layers(z)


class _Polynomial(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.exponents = [(m, n) for m in range(_ORDER + 1) for n in range(_ORDER + 1 - m) if m + n]
        self.factors = nn.Parameter(torch.randn(1 + len(self.exponents)) / 10)

    def forward(self, z: Tensor) -> Tensor:
        real, imag = z.real.contiguous(), z.imag.contiguous()
        total, *factors = self.factors
        for factor, (m, n) in zip(factors, self.exponents, strict=True):
            total = total + factor * real**m * imag**n
        return total


def _blur(z: Tensor) -> Tensor:
    z = z.roll(1, -1) + z.roll(-1, -1) + 2 * z
    return (z.roll(1, -2) + z.roll(-1, -2) + 2 * z) / 16


class TorchcvnnUnet(nn.Module):
    def __init__(self, channels: int, classes: int, width: int, depth: int) -> None:
        super().__init__()
        levels = list(pairwise(width * 2**level for level in range(depth + 1)))
        self.first = _convolution(channels, width, 3)
        self.scorers = nn.ModuleList(nn.Sequential(_Residual(*each, False), _Polynomial()) for each in levels)
        self.encoder = nn.ModuleList(_Residual(*each) for each in levels)
        self.decoder = nn.ModuleList(_Residual(narrow + wide, narrow) for narrow, wide in reversed(levels))
        self.last = nn.Sequential(_convolution(width, classes, 1), _Polynomial())

    def forward(self, z: Tensor) -> Tensor:
        z, skipped = self.first(z), []
        for scorer, block in zip(self.scorers, self.encoder, strict=True):
            phases = F.pixel_unshuffle(_blur(z), 2).unflatten(1, (-1, 4)).transpose(1, 2)
            scores = scorer(phases.flatten(0, 1)).mean((1, 2, 3)).view(-1, 4)
            blend = F.gumbel_softmax(scores)[..., None, None, None]
            skipped.append((z, blend))
            z = block((blend * phases).sum(1))
        for block in self.decoder:
            features, blend = skipped.pop()
            spread = F.pixel_shuffle((blend * z[:, None]).transpose(1, 2).flatten(1, 2), 2)
            z = block(torch.cat([features, 4 * _blur(spread)], 1))
        return self.last(z)
