"""Complex dense layers and what goes between them, on complex tensors whose features lie along the last axis."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.parts import real_matrix

Activation = Callable[[Tensor], Tensor]
# With fewer images than this, torch takes a 1×1 convolution on one thread back to its matrix product.
_IMAGES = 16
_FEWEST_PRODUCTS = 2**21


def glorot_weight(shape: tuple[int, ...], fan_in: int, fan_out: int) -> nn.Parameter:
    """The parts of a complex weight, uniform with E|w|² = 2 / (fan-in + fan-out)."""
    bound = math.sqrt(3 / (fan_in + fan_out))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def on_parts(activation: Activation, z: Tensor) -> Tensor:
    """A real activation, on the real and the imaginary parts separately."""
    return torch.view_as_complex(activation(torch.view_as_real(z)))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` on real (rows, inputs). Large ones run as convolutions: oneDNN can be twice as fast as MKL."""
    if not x.is_cpu or len(x) % _IMAGES or len(x) * weight.numel() < _FEWEST_PRODUCTS:
        return F.linear(x, weight, bias)
    images = x.unflatten(0, (_IMAGES, 1, -1)).permute(0, 3, 1, 2)
    return F.conv2d(images, weight[..., None, None], bias).permute(0, 2, 3, 1).flatten(0, 2)


class ComplexLinear(nn.Module):
    """Complex (..., inputs) to (..., outputs). `weight` is (2, outputs, inputs): real parts, then imaginary."""

    is_complex, paired = True, ("weight", "bias")

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = glorot_weight((2, outputs, inputs), inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs, 2))

    def forward(self, z: Tensor) -> Tensor:
        x, outputs = torch.view_as_real(z.flatten(0, -2)), len(self.bias)
        if len(x) > outputs:
            y = linear(x.flatten(1), real_matrix(*self.weight.mT, in_axis=0).T, self.bias.flatten())
        else:
            # The weight is the larger factor, so it is used as it lies, and the four real products are joined after.
            products = linear(self.weight.flatten(0, 1), x.mT.flatten(0, 1))
            real, imag = torch.view_as_complex(products.view(2, outputs, len(x), 2))
            y = torch.view_as_real(real + 1j * imag).transpose(0, 1).contiguous() + self.bias
        return torch.view_as_complex(y.view(*z.shape[:-1], outputs, 2))


class ComplexDropout(nn.Dropout):
    """Drops both parts of a value together, so that the values which stay keep their phases."""

    def forward(self, z: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return z
        return z * F.dropout(z.real.new_ones(z.shape), self.p)


class ComplexMlp(nn.Module):
    """Dense layers between these `widths`, each followed by the activation and a dropout of its own rate."""

    def __init__(self, widths: Sequence[int], activation: Activation, dropouts: Sequence[float]) -> None:
        super().__init__()
        self.activation = activation
        self.layers = nn.ModuleList(ComplexLinear(*step) for step in pairwise(widths))
        self.dropouts = nn.ModuleList(map(ComplexDropout, dropouts))

    def forward(self, z: Tensor) -> Tensor:
        for layer, dropout in zip(self.layers, self.dropouts, strict=True):
            z = dropout(on_parts(self.activation, layer(z)))
        return z
