"""Real and complex KAN layers (CV-CPKAN, doi 10.3390/rs18020330, Eqs. 1–7)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polsweep.nn import cpu, spline
from polsweep.nn.norm import Affine
from polsweep.nn.parts import from_parts, real_weight, require_channels, to_parts
from polsweep.nn.spline import Grid

# The mixing kernels compute every spline. On finer grids it is faster to look up the four active ones.
_FINEST_MIXED_GRID = 16


def convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """KAN convolutions of one input, side by side: real (N, H, W, C·P) to (N, H, W, branches·outputs·P).

    Each branch is a layer's `functions`. They have P parts, C inputs and the same number of outputs.
    """
    parts, *_, outputs = branches[0].shape
    for branch in branches:
        _require_fit(branch, (parts, x.shape[3] / parts, 1 + grid.coefficients, outputs))
    if all(map(cpu.serves, [x, *branches])):
        from polsweep.nn.cpu import kan

        return kan.convolve(x, branches, grid)
    return torch.cat([spline.kan_conv2d(x, real_weight(branch), grid) for branch in branches], dim=3)


def mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """A 1×1 layer of 2C inputs, x and then matrix·[x, 1]: real (rows, C, P) and (C, P, P + 1) to (rows, outputs·P)."""
    _, channels, parts = x.shape
    _require_fit(functions, (parts, 2 * channels, 1 + grid.coefficients, functions.shape[-1]))
    if cpu.serves(x) and cpu.serves(functions) and grid.size <= _FINEST_MIXED_GRID:
        from polsweep.nn.cpu import mix

        return mix.mix(x, matrix.expand(channels, parts, parts + 1), functions, grid)
    both = torch.cat([x, Affine.apply(x, matrix)], dim=1)
    return convolve(both.flatten(1)[:, None, None], [functions], grid)[:, 0, 0]


def _require_fit(functions: Tensor, expected: tuple[float, ...]) -> None:
    # The CPU kernels index without checks, so nothing of another shape may reach them.
    if (len(functions), *functions.shape[3:]) != expected:
        raise ValueError(f"expected (parts, inputs, terms, outputs) of {expected}, got {tuple(functions.shape)}")


class KanConv2d(nn.Module):
    """A convolution whose every edge is a learned function φ(x) = w₁·SiLU(x) + w₂·Σ sᵢBᵢ(x).

    A complex edge has two independent functions and gives [φʳ(xʳ) − φⁱ(xⁱ)] + j[φʳ(xⁱ) + φⁱ(xʳ)].
    Takes and returns (N, C, H, W), complex or real as `is_complex` says. Kernel sides are odd, and H and W stay.
    Parameters are real, with axes (φʳ and φⁱ, kernel height, kernel width, input, term, output).
    """

    paired = ("silu_weight", "spline_scale", "coefficients")

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], grid: Grid, is_complex: bool = True
    ) -> None:
        super().__init__()
        if any(side % 2 == 0 for side in kernel_size):
            raise ValueError(f"kernel sides must be odd, not {kernel_size}")
        self.grid, self.is_complex, self.in_channels = grid, is_complex, in_channels
        edges = (1 + is_complex, *kernel_size, in_channels)
        bound = 1 / math.sqrt(in_channels * math.prod(kernel_size))
        self.silu_weight = nn.Parameter(torch.empty(*edges, 1, out_channels).uniform_(-bound, bound))
        self.spline_scale = nn.Parameter(torch.empty(*edges, 1, out_channels).uniform_(-bound, bound))
        # Each spline starts as the smallest one that passes through faint noise at the knots.
        noise = torch.empty(*edges, grid.size + 1, out_channels).uniform_(-0.05 / grid.size, 0.05 / grid.size)
        at_knots = spline.features(torch.linspace(-grid.range, grid.range, grid.size + 1), grid)[:, 1:]
        self.coefficients = nn.Parameter(torch.linalg.pinv(at_knots) @ noise)

    def functions(self) -> Tensor:
        """The weights of each edge's terms, on the parameters' axes: the SiLU's, then the scaled coefficients."""
        return torch.cat([self.silu_weight, self.spline_scale * self.coefficients], dim=-2)

    def forward(self, z: Tensor) -> Tensor:
        require_channels([z], self.in_channels, self.is_complex)
        return from_parts(convolve(to_parts(z), [self.functions()], self.grid), self.is_complex)


class KanLinear(nn.Module):
    """A fully connected KAN layer (Eqs. 1 and 6): (N, in_features) to (N, out_features), complex or real."""

    def __init__(self, in_features: int, out_features: int, grid: Grid, is_complex: bool = True) -> None:
        super().__init__()
        self.edges = KanConv2d(in_features, out_features, (1, 1), grid, is_complex)

    def forward(self, z: Tensor) -> Tensor:
        return self.edges(z[:, :, None, None])[:, :, 0, 0]
