"""The complex vision transformer of HybridCVNet and CV-MsAtViT. Only its linear layers mix the two parts."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.baselines.fully_connected import ComplexDropout, ComplexLinear, ComplexMlp
from polsweep.nn.baselines.products import linear

_TOKEN_SIDE = 3


class PartNorm(nn.Module):
    """Applies a LayerNorm to each part of complex (..., width), and returns the real and the imaginary parts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList(nn.LayerNorm(width, eps=1e-6) for _ in range(2))

    def forward(self, z: Tensor) -> list[Tensor]:
        return [norm(part) for norm, part in zip(self.parts, torch.view_as_real(z).unbind(-1), strict=True)]


class WideAttention(nn.Module):
    """Self-attention on real (N, tokens, width), in which each head is as wide as a token.

    At that width a head's query and key weights make one square matrix, and its value and output weights another. So
    the tokens themselves are the keys and values of all heads, and two of the four projections are never computed.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        bound = math.sqrt(6 / ((1 + heads) * width))
        # Queries, keys and values, for each head: (inputs, outputs) weights, with the bias as one more input.
        self.projections = nn.Parameter(
            F.pad(torch.empty(3, heads, width, width).uniform_(-bound, bound), (0, 0, 0, 1))
        )
        self.output = nn.Parameter(torch.empty(heads, width, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        (images, tokens, width), heads = x.shape, len(self.output)
        query, key, value = self.projections
        # The key's bias adds the same to all scores of a query, which the softmax ignores.
        pairing = (key[:, :-1] @ query.mT).flatten(0, 1) / math.sqrt(width)
        queries = linear(x.flatten(0, 1), pairing[:, :-1], pairing[:, -1]).view(images, tokens * heads, width)
        weights = self.dropout((queries @ x.mT).softmax(2))
        # After dropout the weights no longer sum to 1, so the value's bias is weighed like any feature.
        mixed = (weights @ F.pad(x, (0, 1), value=1.0)).view(images * tokens, heads * (width + 1))
        return linear(mixed, (value @ self.output).flatten(0, 1).T, self.bias).view(x.shape).to(x.dtype)


class ComplexEncoderLayer(nn.Module):
    """Applies pre-norm residual attention to each part of complex (N, tokens, width), then a complex MLP."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = PartNorm(width), PartNorm(width)
        self.attention = nn.ModuleList(WideAttention(width, heads, dropout) for _ in range(2))
        self.mlp = ComplexMlp([width, 2 * width, width], F.gelu, [dropout, dropout])

    def forward(self, z: Tensor) -> Tensor:
        real, imag = (attend(part) for attend, part in zip(self.attention, self.attention_norm(z), strict=True))
        z = z + torch.complex(real, imag)
        return z + self.mlp(torch.complex(*self.mlp_norm(z)))


class ComplexVit(nn.Module):
    """Maps complex (N, side, side, maps) to (N, `head_width` // 2) features. Zeros complete the last 3×3 tokens."""

    def __init__(
        self, side: int, maps: int, width: int, depth: int, heads: int, head_width: int, dropout: float
    ) -> None:
        super().__init__()
        tokens = math.ceil(side / _TOKEN_SIDE) ** 2
        self.embed = ComplexLinear(_TOKEN_SIDE**2 * maps, width)
        self.positions = nn.Parameter(torch.empty(tokens, width).uniform_(-0.05, 0.05))
        self.layers = nn.Sequential(*(ComplexEncoderLayer(width, heads, dropout) for _ in range(depth)))
        self.norm, self.dropout = PartNorm(width), ComplexDropout(0.5)
        self.mlp = ComplexMlp([tokens * width, head_width, head_width // 2], F.gelu, [0.3, 0.3])

    def forward(self, z: Tensor) -> Tensor:
        if missing := -z.shape[1] % _TOKEN_SIDE:
            z = F.pad(z, (0, 0, 0, missing, 0, missing))
        grid = (z.shape[1] // _TOKEN_SIDE, _TOKEN_SIDE)
        tokens = z.unflatten(2, grid).unflatten(1, grid).transpose(2, 3).flatten(3).flatten(1, 2)
        encoded = self.layers(self.embed(tokens) + self.positions)
        return self.mlp(self.dropout(torch.complex(*self.norm(encoded)).flatten(1)))
