"""Complex fully connected layers and what goes between them. Features lie along the last axis."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.baselines.products import LARGE_PRODUCT, contract, linear
from polsweep.nn.parts import real_matrix

Activation = Callable[[Tensor], Tensor]


def glorot_weight(shape: tuple[int, ...], fan_in: int, fan_out: int) -> nn.Parameter:
    """Return the parts of a new complex weight, uniform with E|w|² = 2 / (fan-in + fan-out)."""
    bound = math.sqrt(3 / (fan_in + fan_out))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def on_parts(activation: Activation, z: Tensor) -> Tensor:
    """Apply a real activation to the real and the imaginary parts separately."""
    return torch.view_as_complex(activation(torch.view_as_real(z)))


def as_complex(parts: Tensor, like: Tensor) -> Tensor:
    """Turn real (..., 2) into complex numbers of the dtype of `like`. Under autocast the parts are less precise."""
    return torch.view_as_complex(parts.to(like.dtype.to_real()).contiguous())


class ComplexLinear(nn.Module):
    """Maps complex (..., inputs) to (..., outputs). `weight` is (inputs, outputs, 2): real and imaginary parts.

    Example:
        >>> ComplexLinear(5, 3)(torch.randn(2, 5, dtype=torch.complex64)).shape
        torch.Size([2, 3])
    """

    is_complex = True
    paired = ("weight", "bias")

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot_weight((inputs, outputs, 2), inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs, 2))

    def forward(self, z: Tensor) -> Tensor:
        rows, outputs = z.flatten(0, -2), len(self.bias)
        if z.is_cpu and 4 * z.numel() * outputs < LARGE_PRODUCT:
            return F.linear(z, torch.view_as_complex(self.weight).T, torch.view_as_complex(self.bias))
        if len(rows) > outputs:
            weight = real_matrix(self.weight[..., 0], self.weight[..., 1], in_axis=0)
            y = linear(torch.view_as_real(rows).flatten(1), weight.T, self.bias.flatten())
            return as_complex(y.view(*z.shape[:-1], outputs, 2), z)
        # The weight is the larger factor, so it is used as it lies, and the four real products are joined after.
        products = contract(torch.view_as_real(rows.T.contiguous()).flatten(1), self.weight.flatten(1))
        from_real, from_imag = as_complex(products.view(len(rows), 2, outputs, 2), z).unbind(1)
        return (from_real + 1j * from_imag + torch.view_as_complex(self.bias)).view(*z.shape[:-1], outputs)


class ComplexDropout(nn.Dropout):
    """Drops both parts of a value together, so that the values which stay keep their phases."""

    def forward(self, z: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return z
        return z * F.dropout(z.real.new_ones(z.shape), self.p)


class ComplexMlp(nn.Module):
    """Linear layers between these `widths`, each followed by the activation and a dropout of its own rate."""

    def __init__(self, widths: Sequence[int], activation: Activation, dropouts: Sequence[float]) -> None:
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(ComplexLinear(*step) for step in pairwise(widths))
        self.dropouts = nn.ModuleList(map(ComplexDropout, dropouts))

    def forward(self, z: Tensor) -> Tensor:
        for layer, dropout in zip(self.layers, self.dropouts, strict=True):
            z = dropout(on_parts(self.activation, layer(z)))
        return z
