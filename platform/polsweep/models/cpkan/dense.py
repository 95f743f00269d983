"""The dense form of CV-CPKAN, which computes only once what the overlapping patches of a window share.

Two patches agree on an activation unless the zero padding of one of them has reached it. That is decided along each
axis separately, so the distinct activations of a layer form a grid of nodes: (distinct rows, distinct columns,
channels). With 3×3 kernels, a pixel has 3² nodes in the first block and 5² in the second, where its patch has 16²
and 8².
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.cpkan.block import MultiBranchBlock
from polsweep.models.protocol import DenseForm
from polsweep.nn import kan
from polsweep.nn.kan import KanConv2d
from polsweep.nn.layers import Conv2d
from polsweep.nn.norm import affine
from polsweep.nn.parts import as_real_channels, from_parts, real_weight, to_parts

# For `cost`: gathering adds about half to the layers' time, and a block's fixed costs equal this many uses of a weight.
_GATHERING, _FIXED_USES = 1.5, 4e7


@dataclass(frozen=True)
class _Axis:
    """One block's nodes along one axis. Node number `inputs` is the padding."""

    inputs: int
    taps: Tensor  # (nodes, kernel size): the inputs that each node of the convolution reads
    pairs: Tensor  # (pooled nodes, 2): the nodes of the convolution that each pooled one averages
    patches: Tensor  # (patches, pooled side): the pooled nodes of each patch

    def reads(self, side: int) -> Tensor:
        """Return `taps` for a branch whose kernel has this side. With a side of 1, its nodes are just its inputs."""
        return self.taps if side == self.taps.shape[1] else torch.arange(self.inputs)[:, None]

    def spread(self, side: int) -> Tensor:
        """Return (nodes, 1): the node of such a branch that stands for each node of the block."""
        kernel = self.taps.shape[1]
        return torch.arange(len(self.taps))[:, None] if side == kernel else self.taps[:, kernel // 2, None]


@lru_cache(maxsize=256)
def _axes(patches: int, size: int, kernel: int, blocks: int) -> list[_Axis]:
    """Return each block's nodes, for this many neighbouring patches."""

    def distinct(windows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        found, numbers = np.unique(windows.reshape(-1, windows.shape[2]), axis=0, return_inverse=True)
        return torch.from_numpy(found), numbers.reshape(windows.shape[:2])

    axes, inputs, nodes = [], patches + size - 1, np.arange(patches)[:, None] + np.arange(size)
    for _ in range(blocks):
        padded = np.pad(nodes, ((0, 0), (kernel // 2, kernel // 2)), constant_values=inputs)
        windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, axis=1)
        taps, nodes = distinct(windows[:, : nodes.shape[1] // 2 * 2])
        pairs, nodes = distinct(nodes.reshape(patches, -1, 2))
        axes.append(_Axis(inputs, taps, pairs, torch.from_numpy(nodes)))
        inputs = len(pairs)
    return axes


def _branches(block: Any) -> list[KanConv2d | Conv2d]:
    return list(block.branches) if isinstance(block, MultiBranchBlock) else [block[0]]  # type: ignore[arg-type]


def _shape(layer: KanConv2d | Conv2d) -> tuple[int, int, int]:
    """Return the kernel's height and width, and the number of real outputs."""
    parts, height, width, *_, outputs = (layer.coefficients if isinstance(layer, KanConv2d) else layer.weight).shape
    return height, width, parts * outputs


def _weight_count(layer: nn.Module) -> int:
    return sum(parameter.numel() for parameter in layer.parameters())


def _gather_sums(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return y[r, c] = Σ values[rows[r, a], columns[c, b], a, b] over a and b, for (R, C, A, B, D) `values`.

    (R, C, D) values serve every a and b.
    """
    width, depth, height, breadth = values.shape[1], values.shape[-1], rows.shape[1], columns.shape[1]
    taps = height * breadth if values.ndim == 5 else 1
    down = (rows * (width * taps)).repeat_interleave(breadth, dim=1) + torch.arange(taps)
    down, across = (part.to(values.device, torch.int32) for part in (down, (columns * taps).repeat(1, height)))
    bags = (down[:, None] + across).flatten(0, 1)
    return F.embedding_bag(bags, values.reshape(-1, depth), mode="sum").view(len(rows), len(columns), depth)


def _convolve(layer: KanConv2d | Conv2d, x: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    """Each tap meets each input node once, however many nodes then read the result."""
    height, width, _ = _shape(layer)
    if isinstance(layer, KanConv2d):
        functions = layer.functions().flatten(1, 2).movedim(1, -2).flatten(-2)[:, None, None]
        by_tap = kan.convolve(x[None], [functions], layer.grid)[0]
    else:
        by_tap = x @ real_weight(layer.weight).movedim(2, 0).flatten(1)
    y = _gather_sums(by_tap.unflatten(2, (height, width, -1)), rows.reads(height), columns.reads(width))
    return y if isinstance(layer, KanConv2d) else y.add_(layer.bias)


def _multi_branch(block: MultiBranchBlock, x: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    """The mixing layer is a sum over the branches, so each is mixed on its own nodes, of which most have fewer."""
    branches, mix, parts = _branches(block), block.mix, block.norm.bias.shape[1]
    assert isinstance(mix, KanConv2d | Conv2d)
    matrices = block.norm.matrix(x.new_empty(0, *block.norm.bias.shape)).chunk(len(branches))
    weights = (mix.functions() if isinstance(mix, KanConv2d) else mix.weight).unflatten(3, (2, len(branches), -1))
    total: Any = 0 if isinstance(mix, KanConv2d) else mix.bias
    for branch, matrix, weight in zip(branches, matrices, weights.unbind(4), strict=True):
        raw = _convolve(branch, x, rows, columns)
        nodes, weight = raw.flatten(0, 1).unflatten(1, (-1, parts)), weight.flatten(3, 4)
        if isinstance(mix, KanConv2d):
            mixed = kan.mix(nodes, matrix, weight, mix.grid)
        else:
            mixed = torch.cat([nodes, affine(nodes, matrix)], dim=1).flatten(1) @ real_weight(weight)[0, 0]
        height, width, _ = _shape(branch)
        total = _gather_sums(mixed.unflatten(0, raw.shape[:2]), rows.spread(height), columns.spread(width)).add_(total)
    return total


class DenseCpkan(DenseForm):
    """Evaluates a `Cpkan` on the nodes of a window, and then gathers each patch's inputs to the head."""

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__(model, size)
        self.stages = list(self.model.stages)

    def _plan(self, height: int, width: int) -> list[tuple[Any, _Axis, _Axis]]:
        kernel = _shape(_branches(self.stages[0][0])[0])[0]
        rows, columns = (_axes(side, self.size, kernel, len(self.stages)) for side in (height, width))
        return list(zip(self.stages, rows, columns, strict=True))

    def logits(self, window: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
        is_complex, z = self.model.is_complex, window[None]
        x = to_parts(z if is_complex else as_real_channels(z, self.model.real_channels))[0]
        for (block, activation, _), rows, columns in self._plan(*(side - self.size + 1 for side in z.shape[2:])):
            x = F.pad(x, (0, 0, 0, 1, 0, 1))
            if isinstance(block, MultiBranchBlock):
                z = from_parts(_multi_branch(block, x, rows, columns)[None], is_complex)
            else:
                z = block[1](from_parts(_convolve(block[0], x, rows, columns)[None], is_complex))
            x = _gather_sums(to_parts(activation(z))[0], rows.pairs, columns.pairs).div_(4)
        down, across = rows.patches.to(x.device)[tops], columns.patches.to(x.device)[lefts]
        nodes = down[:, :, None] * x.shape[1] + across[:, None]
        pooled = x.flatten(0, 1).index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
        return self.model.head(from_parts(pooled, is_complex).flatten(1))

    def cost(self, height: int, width: int) -> float:
        dense = single = 0.0
        for level, ((block, *_), rows, columns) in enumerate(self._plan(height, width)):
            branches = _branches(block)
            mixing = _weight_count(block.mix) / len(branches) if isinstance(block, MultiBranchBlock) else 0
            for branch in branches:
                down, across, _ = _shape(branch)
                nodes = len(rows.reads(down)) * len(columns.reads(across))
                dense += _weight_count(branch) * rows.inputs * columns.inputs + mixing * nodes
                single += (_weight_count(branch) + mixing) * (self.size >> level) ** 2
        return (_GATHERING * dense + _FIXED_USES * len(self.stages)) / single

    def largest_tensor(self, height: int, width: int) -> int:
        sizes = [height * width * self.model.head.in_features]
        for (block, *_), rows, columns in self._plan(height, width):
            down, across, outputs = _shape(_branches(block)[0])
            sizes.append(rows.inputs * columns.inputs * down * across * outputs)
            sizes.append(len(rows.taps) * len(columns.taps) * max(outputs, down * across))
        return max(sizes)
