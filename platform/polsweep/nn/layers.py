"""Convolutions, PReLU and pooling on (N, C, H, W) tensors, complex or real."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn import circular
from polsweep.nn.parts import conv_weight, from_parts, part_count, require_channels, to_parts


def is_hooked(layer: nn.Module) -> bool:
    """Return whether a hook watches the layer, which must then be called, and not fused with its neighbours."""
    return any([layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks])


class Conv2d(nn.Module):
    """An ordinary convolution with a bias, zero-padded to keep H and W. A complex one runs as one real one.

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of the output.
        kernel_size: The kernel's height and width, both odd.
        is_complex: Whether the input, the weights and the output are complex.

    Example:
        >>> Conv2d(6, 8, (3, 3))(torch.randn(2, 6, 5, 5, dtype=torch.complex64)).shape
        torch.Size([2, 8, 5, 5])
    """

    paired = ("weight", "bias")

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], is_complex: bool = True
    ) -> None:
        super().__init__()
        self.is_complex = is_complex
        self.padding = (kernel_size[0] // 2, kernel_size[1] // 2)
        parts = part_count(is_complex)
        bound = 1 / math.sqrt(in_channels * math.prod(kernel_size))
        self.weight = nn.Parameter(torch.empty(parts, *kernel_size, in_channels, out_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_channels * parts).uniform_(-bound, bound))

    def forward(self, z: Tensor) -> Tensor:
        y = F.conv2d(to_parts(z).permute(0, 3, 1, 2), conv_weight(self.weight), self.bias, padding=self.padding)
        return from_parts(y.permute(0, 2, 3, 1), self.is_complex)


class CircularConv2d(Conv2d):
    """A square convolution with circular padding. Weights start normal with E|w|² = 1/fan-in, and biases at 0.01.

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of the output.
        kernel_size: The kernel's side, which is odd.
        is_complex: Whether the input, the weights and the output are complex.
        bias: Whether there is a bias.

    Example:
        >>> layer, z = CircularConv2d(2, 4, 3), torch.randn(1, 2, 6, 6, dtype=torch.complex64)
        >>> torch.allclose(layer(z.roll(1, 2)), layer(z).roll(1, 2), atol=1e-5)
        True
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, is_complex: bool = True, bias: bool = True
    ) -> None:
        super().__init__(in_channels, out_channels, (kernel_size, kernel_size), is_complex)
        parts = part_count(is_complex)
        with torch.no_grad():
            self.weight.normal_(std=1 / math.sqrt(parts * in_channels * kernel_size**2))
            self.bias.zero_()[::parts] = 0.01
        if not bias:
            self.register_parameter("bias", None)

    def forward(self, z: Tensor, inputs: slice | None = None) -> Tensor:
        """Convolve `z`. If it holds only some input channels, the slice `inputs` names them; the rest count as zero."""
        weight = self.weight if inputs is None else self.weight[..., inputs, :]
        # Kernels index without checks, so nothing of another shape or type may reach them.
        require_channels([z], weight.shape[3], self.is_complex)
        y = circular.convolve(to_parts(z), weight, self.bias, exact_shifts=not self.training)
        return from_parts(y, self.is_complex)


class PReLU(nn.Module):
    """Applies PReLU to each part, with one slope for real parts and another for imaginary parts. Both start at 0.25.

    Args:
        is_complex: Whether the input is complex.

    Example:
        >>> PReLU()(torch.tensor(2 - 4j).view(1, 1, 1, 1)).item()
        (2-1j)
    """

    def __init__(self, is_complex: bool = True) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.full((part_count(is_complex),), 0.25))

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z)
        y = F.prelu(x.flatten(0, 2), self.slopes.repeat(z.shape[1]))
        return from_parts(y.view(x.shape), z.is_complex())


class AvgPool2d(nn.Module):
    """Takes the mean of 2×2 cells. An odd last row and column are dropped.

    Example:
        >>> AvgPool2d()(torch.tensor([[[[1, 1j], [3, 3j]]]])).item()
        (1+1j)
    """

    def forward(self, z: Tensor) -> Tensor:
        return from_parts(F.avg_pool2d(to_parts(z).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1), z.is_complex())


class DenseMaxPool2d(nn.Module):
    """Max pooling at stride 1, which keeps the size: it takes the value of largest modulus in each circular 2×2 window.

    Real values are compared with their signs. Keeping every second row and column gives ordinary max pooling.

    Example:
        >>> DenseMaxPool2d()(torch.tensor([[[[1, 2j, 3, 0]]]])).flatten()
        tensor([0.+2.j, 3.+0.j, 3.+0.j, 1.+0.j])
    """

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z).unflatten(3, (z.shape[1], part_count(z.is_complex())))
        size = x.detach().square().sum(4, keepdim=True) if z.is_complex() else x.detach()
        for axis in (2, 1):
            neighbour = size.roll(-1, axis)
            x = torch.where(neighbour > size, x.roll(-1, axis), x)
            size = torch.maximum(neighbour, size)
        return from_parts(x.flatten(3), z.is_complex())
