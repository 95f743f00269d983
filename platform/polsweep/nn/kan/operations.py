"""The computations of KAN layers, as functions of real tensors whose parts alternate (see `polsweep.nn.parts`).

P is the number of parts: two for a complex layer, and one for a real one. A layer's `functions` are what
`KanConv2d.functions` returns: (P, kernel height, kernel width, inputs, terms, outputs).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from polsweep.nn import spline
from polsweep.nn.backends import operation
from polsweep.nn.norm import Affine, BatchNorm2d
from polsweep.nn.parts import real_weight
from polsweep.nn.spline import Grid


def convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """Apply several KAN convolutions to one input, and join their outputs along the channels.

    Args:
        x: Real (N, H, W, C·P).
        branches: The `functions` of each layer. All have P parts, C inputs and the same number of outputs.
        grid: The grid that the layers share.

    Returns:
        Real (N, H, W, branches·outputs·P).

    Example:
        >>> from polsweep.nn.kan import KanConv2d
        >>> branches = [KanConv2d(3, 4, size, Grid()).functions() for size in [(3, 3), (1, 1)]]
        >>> convolve(torch.randn(1, 8, 8, 3 * 2), branches, Grid()).shape
        torch.Size([1, 8, 8, 16])
    """
    parts, *_, outputs = branches[0].shape
    for branch in branches:
        _require_shape(branch, (parts, x.shape[3] / parts, 1 + grid.coefficients, outputs))
    return unchecked_convolve(x, branches, grid)


def mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """Apply a 1×1 KAN layer to `x` and to an affine image of `x`, such as its batch norm.

    Args:
        x: Real (rows, C, P).
        matrix: Real (C, P, P + 1). The layer's inputs are the C channels of x, then those of matrix·[x, 1].
        functions: Those of a 1×1 layer with 2C inputs.
        grid: The layer's grid.

    Returns:
        Real (rows, outputs·P).

    Example:
        >>> from polsweep.nn.kan import KanConv2d
        >>> functions = KanConv2d(2 * 3, 5, (1, 1), Grid()).functions()
        >>> mix(torch.randn(7, 3, 2), torch.randn(3, 2, 3), functions, Grid()).shape
        torch.Size([7, 10])
    """
    _require_mixing_shape(x, functions, grid)
    return unchecked_mix(x, matrix, functions, grid)


def normalise_and_mix(x: Tensor, norm: BatchNorm2d, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `mix` with the map of a batch norm."""
    _require_mixing_shape(x, functions, grid)
    return unchecked_normalise_and_mix(x, norm, functions, grid)


@operation
def edge_functions(x: Tensor, spline_scale: Tensor, coefficients: Tensor) -> Tensor:
    """Join the SiLU's weights `x` and the scaled coefficients along their axis of terms, the last but one."""
    return torch.cat([x, spline_scale * coefficients], dim=-2)


@operation
def unchecked_convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """Compute `convolve` for shapes that are known to fit."""
    return torch.cat([spline.kan_conv2d(x, real_weight(branch), grid) for branch in branches], dim=3)


@operation
def unchecked_mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `mix` for shapes that are known to fit."""
    both = torch.cat([x, Affine.apply(x, matrix)], dim=1)
    return unchecked_convolve(both.flatten(1)[:, None, None], [functions], grid)[:, 0, 0]


@operation
def unchecked_normalise_and_mix(x: Tensor, norm: BatchNorm2d, functions: Tensor, grid: Grid) -> Tensor:
    """Compute `normalise_and_mix` for shapes that are known to fit."""
    return unchecked_mix(x, norm.matrix(x), functions, grid)


def _require_mixing_shape(x: Tensor, functions: Tensor, grid: Grid) -> None:
    _, channels, parts = x.shape
    _require_shape(functions, (parts, 2 * channels, 1 + grid.coefficients, functions.shape[-1]))


def _require_shape(functions: Tensor, expected: tuple[float, ...]) -> None:
    # Kernels index without checks, so nothing of another shape may reach them.
    if (len(functions), *functions.shape[3:]) != expected:
        raise ValueError(f"expected (parts, inputs, terms, outputs) of {expected}, got {tuple(functions.shape)}")
