"""Convolutions, PReLU and pooling on (N, C, H, W) tensors, complex or real."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn import circular
from polsweep.nn.parts import from_parts, real_weight, require_channels, to_parts


class Conv2d(nn.Module):
    """An ordinary convolution with a bias, zero-padded to keep H and W. A complex one runs as one real one."""

    paired = ("weight", "bias")

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], is_complex: bool = True
    ) -> None:
        super().__init__()
        self.is_complex, self.padding = is_complex, (kernel_size[0] // 2, kernel_size[1] // 2)
        parts, bound = 1 + is_complex, 1 / math.sqrt(in_channels * math.prod(kernel_size))
        self.weight = nn.Parameter(torch.empty(parts, *kernel_size, in_channels, out_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels * parts).uniform_(-bound, bound))

    def forward(self, z: Tensor) -> Tensor:
        weight = real_weight(self.weight).permute(3, 2, 0, 1)
        y = F.conv2d(to_parts(z).permute(0, 3, 1, 2), weight, self.bias, padding=self.padding)
        return from_parts(y.permute(0, 2, 3, 1), self.is_complex)


class CircularConv2d(Conv2d):
    """A square convolution with circular padding. Weights start normal with E|w|² = 1/fan-in, and biases at 0.01."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, is_complex: bool = True, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, (kernel_size, kernel_size), is_complex)
        parts = 1 + is_complex
        with torch.no_grad():
            self.weight.normal_(std=1 / math.sqrt(parts * in_channels * kernel_size**2))
            self.bias.zero_()[::parts] = 0.01
        if not bias:
            self.register_parameter("bias", None)

    def forward(self, z: Tensor, inputs: slice | None = None) -> Tensor:
        """If `z` holds only some input channels, `inputs` says which; the others count as zero."""
        weight = self.weight if inputs is None else self.weight[..., inputs, :]
        # The CPU kernels index without checks, so nothing of another shape or type may reach them.
        require_channels([z], weight.shape[3], self.is_complex)
        y = circular.convolve(to_parts(z), weight, self.bias, exact_shifts=not self.training)
        return from_parts(y, self.is_complex)


class PReLU(nn.Module):
    """PReLU on each part, with one slope for real parts and another for imaginary parts."""

    def __init__(self, is_complex: bool = True) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.full((1 + is_complex,), 0.25))

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z)
        y = F.prelu(x.flatten(0, 2), self.slopes.repeat(z.shape[1]))
        return from_parts(y.view(x.shape), z.is_complex())


class AvgPool2d(nn.Module):
    """The mean of 2×2 cells. An odd last row and column are dropped."""

    def forward(self, z: Tensor) -> Tensor:
        return from_parts(F.avg_pool2d(to_parts(z).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1), z.is_complex())


class DenseMaxPool2d(nn.Module):
    """The value of largest modulus in each circular 2×2 window, at stride 1. Real values are compared with their signs.

    Keeping every second row and column of the result gives ordinary max pooling.
    """

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z).unflatten(3, (z.shape[1], 1 + z.is_complex()))
        size = x.detach().square().sum(4, keepdim=True) if z.is_complex() else x.detach()
        for axis in (2, 1):
            neighbour = size.roll(-1, axis)
            x, size = torch.where(neighbour > size, x.roll(-1, axis), x), torch.maximum(neighbour, size)
        return from_parts(x.flatten(3), z.is_complex())
