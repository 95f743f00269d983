"""CV-CNN-SE (IGARSS 2023) and SDF2Net (arXiv 2402.17672): three branches of growing depth, gated and fused."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.baselines.options import BranchedOptions
from polsweep.models.options import Inputs
from polsweep.nn.baselines.fully_connected import ComplexLinear, ComplexMlp
from polsweep.nn.baselines.gates import SqueezeExcitation
from polsweep.nn.baselines.volume import RectifiedConv3d, as_plane, as_volume

_BRANCHES, _GATE_BLOCKS, _REDUCTION = 3, 3, 8


class BranchedNetwork(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits, the moduli of the last layer's outputs."""

    is_3d: bool

    def __init__(self, inputs: Inputs, options: BranchedOptions) -> None:
        super().__init__()
        side, filters, width = options.kernel_size, options.filters, options.head_width
        kernel = (side, side, 3 if self.is_3d else 1)
        depth, first = (inputs.channels, 1) if self.is_3d else (1, inputs.channels)
        # Level n holds the nth convolution of every branch that has one: three calls cost less than six.
        self.levels = nn.ModuleList(
            RectifiedConv3d(filters if level else first, filters, kernel, groups=_BRANCHES - level)
            for level in range(_BRANCHES)
        )
        self.filters = filters
        maps = _BRANCHES * filters
        self.gates = SqueezeExcitation(maps, max(maps // _REDUCTION, 1), _GATE_BLOCKS)
        dropouts = [options.dropout, options.dropout if self.is_3d else 0]
        self.mlp = ComplexMlp([inputs.patch_size**2 * depth * maps, width, width // 2], F.relu, dropouts)
        self.head = ComplexLinear(width // 2, inputs.logits)

    def forward(self, z: Tensor) -> Tensor:
        volume = as_volume(z) if self.is_3d else as_plane(as_volume(z))
        ends = []
        for level in self.levels:
            # With the batch last in memory, neither the gates nor the wide linear layer has to transpose the maps.
            maps = level(volume).movedim(0, -1).contiguous()
            end, rest = maps.split([self.filters, maps.shape[3] - self.filters], dim=3)
            ends.append(end)
            volume = rest.movedim(-1, 0)
        return self.head(self.mlp(self.gates(torch.cat(ends, dim=3).flatten(0, 2)).flatten(0, 1).T)).abs()


class CvCnnSe(BranchedNetwork):
    """CV-CNN-SE has 2-D convolutions, whose input maps are the polarimetric elements."""

    is_3d = False


class Sdf2Net(BranchedNetwork):
    """SDF2Net has 3-D convolutions, which also slide along the polarimetric elements."""

    is_3d = True
