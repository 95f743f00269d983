"""The CV-CPKAN network (Section 2.6 of its paper)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from polsweep.models.cpkan.block import MultiBranchBlock
from polsweep.models.cpkan.dense import DenseCpkan
from polsweep.models.cpkan.options import CpkanOptions
from polsweep.models.options import Inputs
from polsweep.nn.kan import KanConv2d
from polsweep.nn.layers import AvgPool2d, Conv2d, PReLU
from polsweep.nn.norm import BatchNorm2d
from polsweep.nn.parts import as_real_channels
from polsweep.nn.spline import Grid


class Cpkan(nn.Module):
    """Maps complex (N, C, size, size) patches to (N, classes) logits, which are real if the domain is.

    `polsweep.create_model("cv-cpkan", ...)` builds it from plain arguments.

    Example:
        >>> model = Cpkan(Inputs(channels=6, classes=4, patch_size=4), CpkanOptions(width=2))
        >>> model(torch.randn(2, 6, 4, 4, dtype=torch.complex64)).dtype
        torch.complex64
    """

    def __init__(self, inputs: Inputs, options: CpkanOptions) -> None:
        super().__init__()
        self.is_complex = is_complex = options.domain == "complex"
        self.real_channels = inputs.real_channels

        def make_layer(in_channels: int, out_channels: int, size: tuple[int, int]) -> nn.Module:
            if options.layer == "conv":
                return Conv2d(in_channels, out_channels, size, is_complex)
            return KanConv2d(in_channels, out_channels, size, Grid(options.grid_size, options.grid_range), is_complex)

        def make_block(in_channels: int, out_channels: int) -> nn.Module:
            if options.block == "multi-branch":
                return MultiBranchBlock(in_channels, out_channels, options, make_layer)
            layer = make_layer(in_channels, out_channels, (options.kernel_size, options.kernel_size))
            return nn.Sequential(layer, BatchNorm2d(out_channels, is_complex))

        first = inputs.channels if is_complex else inputs.real_scalars
        widths = [first, *(options.width * 2**level for level in range(options.blocks))]
        self.stages = nn.Sequential(
            *(nn.Sequential(make_block(*step), PReLU(is_complex), AvgPool2d()) for step in pairwise(widths))
        )
        side = inputs.patch_size >> options.blocks
        self.head = nn.Linear(widths[-1] * side**2, inputs.logits, dtype=torch.complex64 if is_complex else None)

    def forward(self, z: Tensor) -> Tensor:
        if not self.is_complex:
            z = as_real_channels(z, self.real_channels)
        return self.head(self.stages(z).flatten(1))

    def dense_form(self, patch_size: int) -> DenseCpkan:
        return DenseCpkan(self, patch_size)
