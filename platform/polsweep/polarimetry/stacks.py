"""Stacks of matrices: several dates or frequencies of one pixel.

A stack is packed like one block-diagonal matrix: the powers of all layers first, and then the cross products of all
layers. Its `sizes` are the number of channels in each layer: 6 for T3, 3 for C2, and 1 or 2 for intensities.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from polsweep.polarimetry.bases import MATRIX_SIZE


def split_layers(stack: Tensor, sizes: Sequence[int], axis: int = -1) -> list[Tensor]:
    """Return the packed matrices of each layer, whose channels lie along `axis`.

    Example:
        >>> [layer.tolist() for layer in split_layers(torch.tensor([1, 2, 3, 4, 5]), sizes=[3, 2])]
        [[1, 2, 5], [3, 4]]
    """
    if len(sizes) == 1:
        return [stack]
    powers = [MATRIX_SIZE[size] for size in sizes]
    parts = stack.split([*powers, *(size - MATRIX_SIZE[size] for size in sizes)], axis)
    return [torch.cat(pair, axis) for pair in zip(parts[: len(sizes)], parts[len(sizes) :], strict=True)]


def join_layers(layers: Sequence[Tensor], axis: int = -1) -> Tensor:
    """Return the stack of these layers. This is the inverse of `split_layers`."""
    if len(layers) == 1:
        return layers[0]
    powers, products = zip(
        *(layer.tensor_split([MATRIX_SIZE[layer.shape[axis]]], axis) for layer in layers), strict=True
    )
    return torch.cat([*powers, *products], axis)
