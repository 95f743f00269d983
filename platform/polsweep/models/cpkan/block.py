"""The multi-branch block of CV-CPKAN."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from polsweep.models.cpkan.options import CpkanOptions
from polsweep.nn import kan
from polsweep.nn.kan import KanConv2d
from polsweep.nn.layers import is_hooked
from polsweep.nn.norm import BatchNorm2d
from polsweep.nn.parts import concatenate, from_parts, require_channels, to_parts

MakeLayer = Callable[[int, int, tuple[int, int]], nn.Module]


class MultiBranchBlock(nn.Module):
    """Eq. 10: k×k, 1×1, k×1 and 1×k branches, whose outputs a 1×1 layer mixes, both raw and normalised.

    Args:
        in_channels: The channels of the (N, C, H, W) input.
        out_channels: The channels of the output.
        options: They give k, the branches' width and the domain.
        make_layer: Builds a layer from its input channels, its output channels and its kernel's (height, width).

    Example:
        >>> from functools import partial
        >>> block = MultiBranchBlock(2, 5, CpkanOptions(), partial(KanConv2d, grid=kan.Grid()))
        >>> block(torch.randn(3, 2, 4, 4, dtype=torch.complex64)).shape
        torch.Size([3, 5, 4, 4])
    """

    def __init__(self, in_channels: int, out_channels: int, options: CpkanOptions, make_layer: MakeLayer) -> None:
        super().__init__()
        k, width = options.kernel_size, options.expansion * in_channels
        self.branches = nn.ModuleList(make_layer(in_channels, width, size) for size in [(k, k), (1, 1), (k, 1), (1, k)])
        self.norm = BatchNorm2d(4 * width, options.domain == "complex")
        self.mix = make_layer(8 * width, out_channels, (1, 1))

    def forward(self, z: Tensor) -> Tensor:
        # A hook on a layer must see that layer called, with inputs that the fused form never makes.
        layers: list[Any] = [*self.branches, self.norm, self.mix]
        if not isinstance(self.mix, KanConv2d) or any(map(is_hooked, layers)):
            raw = concatenate([branch(z) for branch in self.branches])
            return self.mix(concatenate([raw, self.norm(raw)]))
        require_channels([z], layers[0].in_channels, self.mix.is_complex)
        x = to_parts(z.contiguous(memory_format=torch.channels_last))
        raw = kan.convolve(x, [branch.functions() for branch in layers[:-2]], self.mix.grid)
        rows = raw.flatten(0, 2).unflatten(1, self.norm.bias.shape)
        mixed = kan.normalise_and_mix(rows, self.norm, self.mix.functions(), self.mix.grid)
        return from_parts(mixed.unflatten(0, raw.shape[:3]), self.mix.is_complex)
