"""Attention by complex gates: the maps are multiplied by values whose parts both lie between 0 and 1."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.baselines.fully_connected import ComplexLinear, on_parts


def _mean(z: Tensor, axis: int) -> Tensor:
    return torch.view_as_complex(torch.view_as_real(z).sum(axis)) / z.shape[axis]


class SqueezeExcitation(nn.Module):
    """Applies `blocks` squeeze-and-excitation blocks in a row (Hu et al., CVPR 2018) to complex (pixels, maps, N)."""

    def __init__(self, maps: int, hidden: int, blocks: int) -> None:
        super().__init__()
        self.squeeze = nn.ModuleList(ComplexLinear(maps, hidden) for _ in range(blocks))
        self.excite = nn.ModuleList(ComplexLinear(hidden, maps) for _ in range(blocks))

    def forward(self, z: Tensor) -> Tensor:
        # A gate scales a map's mean as it scales the map, so the maps are multiplied only once, by all gates.
        means = _mean(z, 0).T
        gates = torch.ones_like(means)
        for squeeze, excite in zip(self.squeeze, self.excite, strict=True):
            gates = gates * on_parts(torch.sigmoid, excite(on_parts(F.relu, squeeze(means * gates))))
        return z * gates.T.contiguous()


class CoordinateAttention(nn.Module):
    """Gates each row and each column of each map (Hou et al., CVPR 2021) of complex (N, H, W, maps)."""

    def __init__(self, maps: int, hidden: int) -> None:
        super().__init__()
        self.squeeze = ComplexLinear(maps, hidden)
        self.rows, self.columns = ComplexLinear(hidden, maps), ComplexLinear(hidden, maps)

    def forward(self, z: Tensor) -> Tensor:
        rows, columns = (
            on_parts(torch.sigmoid, excite(on_parts(F.hardswish, self.squeeze(_mean(z, axis)))))
            for excite, axis in [(self.rows, 2), (self.columns, 1)]
        )
        return z * rows[:, :, None] * columns[:, None]
