"""CV-CPKAN (doi 10.3390/rs18020330, Section 2.6), and the simpler networks of its Table 5."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from polsweep.models.options import CpkanOptions, Inputs
from polsweep.nn import kan
from polsweep.nn.kan import KanConv2d
from polsweep.nn.layers import AvgPool2d, Conv2d, PReLU
from polsweep.nn.norm import BatchNorm2d
from polsweep.nn.parts import as_real_channels, concatenate, from_parts, require_channels, to_parts
from polsweep.nn.spline import Grid

MakeLayer = Callable[[int, int, tuple[int, int]], nn.Module]


class MultiBranchBlock(nn.Module):
    """Eq. 10: k×k, 1×1, k×1 and 1×k branches; a 1×1 layer mixes their outputs, raw and normalised."""

    def __init__(self, in_channels: int, out_channels: int, options: CpkanOptions, make_layer: MakeLayer) -> None:
        super().__init__()
        k, width = options.kernel_size, options.expansion * in_channels
        self.branches = nn.ModuleList(make_layer(in_channels, width, size) for size in [(k, k), (1, 1), (k, 1), (1, k)])
        self.norm = BatchNorm2d(4 * width, options.domain == "complex")
        self.mix = make_layer(8 * width, out_channels, (1, 1))

    def forward(self, z: Tensor) -> Tensor:
        # A hook on a layer must see that layer called, with inputs that the fused form never makes.
        layers: list[Any] = [*self.branches, self.norm, self.mix]
        if not isinstance(self.mix, KanConv2d) or any(map(_is_hooked, layers)):
            raw = concatenate([branch(z) for branch in self.branches])
            return self.mix(concatenate([raw, self.norm(raw)]))
        require_channels([z], layers[0].in_channels, self.mix.is_complex)
        x = to_parts(z.contiguous(memory_format=torch.channels_last))
        raw = kan.convolve(x, [branch.functions() for branch in layers[:-2]], self.mix.grid)
        rows = raw.flatten(0, 2).unflatten(1, self.norm.bias.shape)
        mixed = kan.mix(rows, self.norm.matrix(rows), self.mix.functions(), self.mix.grid)
        return from_parts(mixed.unflatten(0, raw.shape[:3]), self.mix.is_complex)


def _is_hooked(layer: nn.Module) -> bool:
    return any([layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks])


class Cpkan(nn.Module):
    """Complex (N, C, size, size) patches to (N, classes) logits, which are real if the domain is."""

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
