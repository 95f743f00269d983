"""The uniform cubic B-spline grid of a KAN edge, and the KAN convolution as a torch formula."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    """`size` intervals on [-`range`, `range`], and three more on each side in which the splines fade to zero."""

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


def _features(x: Tensor, centres: Tensor) -> Tensor:
    distance = (x.unsqueeze(-1) - centres).abs() / (centres[1] - centres[0])
    splines = (F.relu(2 - distance) ** 3 - 4 * F.relu(1 - distance) ** 3) / 6
    return torch.cat([F.silu(x).unsqueeze(-1), splines], dim=-1)


@cache
def _features_on(device_type: str) -> Callable[[Tensor, Tensor], Tensor]:
    # Triton builds its launchers with the machine's C compiler. One shape-generic kernel serves every layer.
    fused = device_type == "cuda" and find_spec("triton") and (shutil.which("gcc") or shutil.which("clang"))
    return torch.compile(_features, dynamic=True) if fused else _features


def features(x: Tensor, grid: Grid) -> Tensor:
    """Real `x` (...) to (..., 1 + grid.coefficients): its SiLU, then each B-spline in closed form (Eq. 2)."""
    centres = grid.first_knot + grid.spacing * torch.arange(2, grid.coefficients + 2, dtype=x.dtype, device=x.device)
    return _features_on(x.device.type)(x.flatten(), centres).view(*x.shape, 1 + grid.coefficients)


def kan_conv2d(x: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    """Real KAN convolution (Eq. 3): features once per pixel, then one ordinary convolution.

    `x` is (N, H, W, C) and `weight` (kernel height, kernel width, C, 1 + grid.coefficients, outputs); the result is
    (N, H, W, outputs). The input is padded with zeros, so a tap beyond the border adds φ(0).
    """
    down, across = (side // 2 for side in weight.shape[:2])
    padded = F.pad(x, (0, 0, across, across, down, down))
    expanded = features(padded, grid).flatten(3).permute(0, 3, 1, 2)
    return F.conv2d(expanded, weight.flatten(2, 3).permute(3, 2, 0, 1)).permute(0, 2, 3, 1)
