"""CV-CPKAN on inkan's compiled layer, the fastest published one that we measured, at any searchable shape.

Real and imaginary parts lie along a first axis of two. The norm is torch's real one, which is cheaper than ours.
"""

import torch
import torch.nn.functional as F
from inkan import KANLayer
from torch import Tensor, nn


class _Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, height: int, width: int, grid_size: int) -> None:
        super().__init__()
        self.size = height, width
        self.functions = nn.ModuleList(
            KANLayer(inputs * height * width, outputs, grid_size=grid_size) for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(2, N, H, W, inputs) to (2, N, H, W, outputs)."""
        height, width = self.size
        padded = F.pad(x, (0, 0, width // 2, width // 2, height // 2, height // 2))
        rows = padded.unfold(2, height, 1).unfold(3, width, 1).flatten(4).flatten(0, 3)
        real, imag = (function(rows).view(*x.shape[:4], -1) for function in self.functions)
        return torch.stack([real[0] - imag[1], real[1] + imag[0]])


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, k: int, grid_size: int) -> None:
        super().__init__()
        sizes = [(k, k), (1, 1), (k, 1), (1, k)]
        self.branches = nn.ModuleList(_Convolution(inputs, 4 * inputs, *size, grid_size) for size in sizes)
        self.norm, self.slope = nn.BatchNorm1d(16 * inputs), nn.PReLU()
        self.mix = _Convolution(32 * inputs, outputs, 1, 1, grid_size)

    def forward(self, x: Tensor) -> Tensor:
        raw = torch.cat([branch(x) for branch in self.branches], 4)
        mixed = self.slope(self.mix(torch.cat([raw, self.norm(raw.flatten(0, 3)).view_as(raw)], 4)))
        return F.avg_pool2d(mixed.flatten(0, 1).movedim(3, 1), 2).movedim(1, 3).unflatten(0, (2, -1))


class InkanCpkan(nn.Module):
    def __init__(self, patch_size: int = 16, grid_size: int = 5, kernel_size: int = 3) -> None:
        super().__init__()
        self.blocks = nn.Sequential(_Block(6, 5, kernel_size, grid_size), _Block(5, 10, kernel_size, grid_size))
        self.head = nn.Linear(10 * (patch_size // 4) ** 2, 15, dtype=torch.complex64)

    def forward(self, z: Tensor) -> Tensor:
        return self.head(torch.complex(*self.blocks(torch.stack([z.real, z.imag]).movedim(2, 4)).flatten(2)))
