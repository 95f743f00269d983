"""The convolutional and the fully connected KAN layer."""

import math

import torch
from torch import Tensor, nn

from polsweep.nn import spline
from polsweep.nn.kan.operations import convolve, edge_functions
from polsweep.nn.kan.probe import KanProbe
from polsweep.nn.parts import from_parts, part_count, require_channels, to_parts
from polsweep.nn.spline import Grid


class KanConv2d(nn.Module):
    """A convolution whose every edge is a learned function φ(x) = w₁·SiLU(x) + w₂·Σ sᵢBᵢ(x).

    A complex edge has two independent functions and gives [φʳ(xʳ) − φⁱ(xⁱ)] + j[φʳ(xⁱ) + φⁱ(xʳ)].
    The layer takes and returns (N, C, H, W), and keeps H and W. Its parameters are real, with the axes
    (φʳ and φⁱ, kernel height, kernel width, input, term, output).

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of the output.
        kernel_size: The kernel's height and width, both odd.
        grid: The knots of the splines Bᵢ.
        is_complex: Whether the input and the output are complex.

    Example:
        >>> KanConv2d(6, 8, (3, 3), Grid(size=5))(torch.randn(2, 6, 4, 4, dtype=torch.complex64)).shape
        torch.Size([2, 8, 4, 4])
    """

    paired = ("silu_weight", "spline_scale", "coefficients")
    probe_class = KanProbe

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], grid: Grid, is_complex: bool = True
    ) -> None:
        super().__init__()
        if any(side % 2 == 0 for side in kernel_size):
            raise ValueError(f"kernel sides must be odd, not {kernel_size}")
        self.grid, self.is_complex, self.in_channels = grid, is_complex, in_channels
        edges = (part_count(is_complex), *kernel_size, in_channels)
        bound = 1 / math.sqrt(in_channels * math.prod(kernel_size))
        self.silu_weight = nn.Parameter(torch.empty(*edges, 1, out_channels).uniform_(-bound, bound))
        self.spline_scale = nn.Parameter(torch.empty(*edges, 1, out_channels).uniform_(-bound, bound))
        # Each spline starts as the smallest one that passes through faint noise at the knots.
        noise = torch.empty(*edges, grid.size + 1, out_channels).uniform_(-0.05 / grid.size, 0.05 / grid.size)
        at_knots = spline.features(torch.linspace(-grid.range, grid.range, grid.size + 1), grid)[:, 1:]
        self.coefficients = nn.Parameter(torch.linalg.pinv(at_knots) @ noise)

    def functions(self) -> Tensor:
        """Return the weights of each edge's terms, on the parameters' axes: the SiLU's, then each spline's."""
        return edge_functions(self.silu_weight, self.spline_scale, self.coefficients)

    def forward(self, z: Tensor) -> Tensor:
        require_channels([z], self.in_channels, self.is_complex)
        return from_parts(convolve(to_parts(z), [self.functions()], self.grid), self.is_complex)


class KanLinear(nn.Module):
    """A fully connected KAN layer (Eqs. 1 and 6), from (N, in_features) to (N, out_features).

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        grid: The knots of the splines.
        is_complex: Whether the input and the output are complex.

    Example:
        >>> KanLinear(6, 3, Grid())(torch.randn(2, 6, dtype=torch.complex64)).shape
        torch.Size([2, 3])
    """

    def __init__(self, in_features: int, out_features: int, grid: Grid, is_complex: bool = True) -> None:
        super().__init__()
        self.edges = KanConv2d(in_features, out_features, (1, 1), grid, is_complex)

    def forward(self, z: Tensor) -> Tensor:
        return self.edges(z[:, :, None, None])[:, :, 0, 0]
