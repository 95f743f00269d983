"""Real and complex KAN layers (CV-CPKAN, doi 10.3390/rs18020330, Eqs. 1–7)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from polsweep.nn import cpu, spline
from polsweep.nn.norm import Affine
from polsweep.nn.parts import real_weight
from polsweep.nn.spline import Grid

# The mixing kernels compute every spline. On finer grids it is faster to look up the four active ones.
_FINEST_MIXED_GRID = 16


def convolve(x: Tensor, branches: Sequence[Tensor], grid: Grid) -> Tensor:
    """KAN convolutions of one input, side by side: real (N, H, W, C·P) to (N, H, W, branches·outputs·P).

    Each branch is a layer's `functions`. They have P parts, C inputs and the same number of outputs.
    """
    parts, *_, outputs = branches[0].shape
    for branch in branches:
        _require_fit(branch, (parts, x.shape[3] / parts, 1 + grid.coefficients, outputs))
    if all(map(cpu.serves, [x, *branches])):
        from polsweep.nn.cpu.kan import convolution as kan

        return kan.convolve(x, branches, grid)
    return torch.cat([spline.kan_conv2d(x, real_weight(branch), grid) for branch in branches], dim=3)


def mix(x: Tensor, matrix: Tensor, functions: Tensor, grid: Grid) -> Tensor:
    """A 1×1 layer of 2C inputs, x and then matrix·[x, 1]: real (rows, C, P) and (C, P, P + 1) to (rows, outputs·P)."""
    _, channels, parts = x.shape
    _require_fit(functions, (parts, 2 * channels, 1 + grid.coefficients, functions.shape[-1]))
    if cpu.serves(x) and cpu.serves(functions) and grid.size <= _FINEST_MIXED_GRID:
        from polsweep.nn.cpu.kan import mixing as mix

        return mix.mix(x, matrix.expand(channels, parts, parts + 1), functions, grid)
    both = torch.cat([x, Affine.apply(x, matrix)], dim=1)
    return convolve(both.flatten(1)[:, None, None], [functions], grid)[:, 0, 0]


def _require_fit(functions: Tensor, expected: tuple[float, ...]) -> None:
    # The CPU kernels index without checks, so nothing of another shape may reach them.
    if (len(functions), *functions.shape[3:]) != expected:
        raise ValueError(f"expected (parts, inputs, terms, outputs) of {expected}, got {tuple(functions.shape)}")
