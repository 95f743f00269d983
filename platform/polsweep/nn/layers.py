"""Convolution, PReLU and pooling on (N, C, H, W) tensors, complex or real."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.parts import from_parts, real_matrix, to_parts


class Conv2d(nn.Module):
    """An ordinary convolution with a bias, zero-padded to keep H and W. A complex one runs as one real one."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], is_complex: bool = True
    ) -> None:
        super().__init__()
        self.is_complex, self.padding = is_complex, (kernel_size[0] // 2, kernel_size[1] // 2)
        parts, bound = 1 + is_complex, 1 / math.sqrt(in_channels * math.prod(kernel_size))
        self.weight = nn.Parameter(torch.empty(parts, *kernel_size, in_channels, out_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels * parts).uniform_(-bound, bound))

    def forward(self, z: Tensor) -> Tensor:
        weight = real_matrix(self.weight[0], self.weight[1], in_axis=2) if self.is_complex else self.weight[0]
        y = F.conv2d(to_parts(z).permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), self.bias, padding=self.padding)
        return from_parts(y.permute(0, 2, 3, 1), self.is_complex)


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
