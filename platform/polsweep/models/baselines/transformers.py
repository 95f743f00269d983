"""The real transformers: a plain ViT (after Dong, Zhang and Zou, TGRS 2022), and CFAT."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from polsweep.models.baselines.options import CfatOptions, EncoderOptions, VitOptions
from polsweep.models.options import Inputs
from polsweep.nn.parts import as_real_channels

_CFAT_MAPS, _CFAT_HEAD_WIDTH = 4, 128


class _Encoder(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu or not self.training:
            return super().forward(x)
        # On a GPU, the gradients of torch's fused attention add in an order that changes from run to run.
        with sdpa_kernel(SDPBackend.MATH):
            return super().forward(x)


def _encoder(options: EncoderOptions, hidden: int, **style: Any) -> nn.Module:
    """Return encoder layers for real (N, tokens, width), then a LayerNorm.

    `nn.TransformerEncoder` would start all layers with equal weights.
    """
    layers = (
        nn.TransformerEncoderLayer(options.width, options.heads, hidden, options.dropout, batch_first=True, **style)
        for _ in range(options.depth)
    )
    return _Encoder(*layers, nn.LayerNorm(options.width))


class Vit(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits. Zeros complete the last tokens."""

    def __init__(self, inputs: Inputs, options: VitOptions) -> None:
        super().__init__()
        side, width = options.token_size, options.width
        self.real_channels, self.missing = inputs.real_channels, -inputs.patch_size % side
        self.embed = nn.Conv2d(inputs.real_scalars, width, side, stride=side)
        self.class_token = nn.Parameter(torch.zeros(width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + math.ceil(inputs.patch_size / side) ** 2, width))
        self.encoder = _encoder(options, 4 * width, activation="gelu", norm_first=True)
        self.head = nn.Linear(width, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        x = F.pad(as_real_channels(z, self.real_channels), (0, self.missing, 0, self.missing))
        tokens = torch.cat([self.class_token.expand(len(x), 1, -1), self.embed(x).flatten(2).mT], dim=1)
        return self.head(self.encoder(tokens + self.positions)[:, 0])


class Cfat(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits. A token is a whole map, or its transpose."""

    def __init__(self, inputs: Inputs, options: CfatOptions) -> None:
        super().__init__()
        tokens, values, width = 4 * _CFAT_MAPS, math.ceil(inputs.patch_size / 2) ** 2, options.width
        self.real, self.imag = (nn.Conv2d(inputs.channels, _CFAT_MAPS, 3, stride=2, padding=1) for _ in range(2))
        self.positions = nn.Parameter(torch.zeros(tokens, values))
        self.token_weights = nn.Parameter(torch.empty(tokens, values, width).uniform_(-1, 1) / values**0.5)
        self.token_biases = nn.Parameter(torch.empty(tokens, width).uniform_(-1, 1) / values**0.5)
        self.encoder = _encoder(options, width)
        self.mlp = nn.Sequential(nn.Linear(tokens * width, _CFAT_HEAD_WIDTH), nn.ReLU())
        self.head = nn.Linear(_CFAT_HEAD_WIDTH, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        maps = torch.cat([self.real(z.real), self.imag(z.imag)], dim=1).relu()
        tokens = torch.cat([maps, maps.mT], dim=1).flatten(2) + self.positions
        embedded = torch.einsum("ntv,tvw->ntw", tokens, self.token_weights) + self.token_biases
        return self.head(self.mlp(self.encoder(embedded).flatten(1)))
