"""The uniform cubic B-spline grid of a KAN edge, and the KAN convolution as a torch formula."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    """The knots of a KAN layer's splines. Three more intervals lie on each side, in which the splines fade to zero.

    Args:
        size: The number of intervals on [-`range`, `range`].
        range: Half the width of the grid.

    Example:
        >>> grid = Grid(size=4, range=1.0)
        >>> grid.spacing, grid.first_knot, grid.coefficients
        (0.5, -2.5, 7)
    """

    size: int = 5
    range: float = 1.0

    @property
    def spacing(self) -> float:
        return 2 * self.range / self.size

    @property
    def first_knot(self) -> float:
        return -self.range - 3 * self.spacing

    @property
    def intervals(self) -> int:
        return self.size + 6

    @property
    def coefficients(self) -> int:
        return self.size + 3

    def centres(self, like: Tensor) -> Tensor:
        """Return the (coefficients,) positions of the splines' peaks, with the dtype and device of `like`."""
        knots = torch.arange(2, self.coefficients + 2, dtype=like.dtype, device=like.device)
        return self.first_knot + self.spacing * knots


def features(x: Tensor, grid: Grid) -> Tensor:
    """Return the terms of Eq. 2 at each value: its SiLU, then each B-spline in closed form.

    Args:
        x: A real tensor of any shape (...).
        grid: The knots.

    Returns:
        Real (..., 1 + grid.coefficients).

    Example:
        >>> features(torch.tensor(0.0), Grid(size=2))
        tensor([0.0000, 0.0000, 0.1667, 0.6667, 0.1667, 0.0000])
    """
    values, centres = x.reshape(-1, 1), grid.centres(like=x)
    distance = (values - centres).abs() / (centres[1] - centres[0])
    splines = (F.relu(2 - distance) ** 3 - 4 * F.relu(1 - distance) ** 3) / 6
    return torch.cat([F.silu(values), splines], dim=-1).view(*x.shape, 1 + grid.coefficients)


def kan_conv2d(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    """Compute a real KAN convolution (Eq. 3): the features once for each pixel, then one ordinary convolution.

    The input is padded with zeros, so a tap beyond the border adds φ(0).

    Args:
        x: Real (N, H, W, C).
        weight: Real (kernel height, kernel width, C, 1 + grid.coefficients, outputs).
        grid: The knots.

    Example:
        >>> kan_conv2d(torch.randn(2, 5, 5, 3), torch.randn(3, 3, 3, 9, 4), Grid(size=5)).shape
        torch.Size([2, 5, 5, 4])
    """
    down, across = (side // 2 for side in weight.shape[:2])
    padded = F.pad(x, (0, 0, across, across, down, down))
    expanded = features(padded, grid).flatten(3).permute(0, 3, 1, 2)
    return F.conv2d(expanded, weight.flatten(2, 3).permute(3, 2, 0, 1)).permute(0, 2, 3, 1)
