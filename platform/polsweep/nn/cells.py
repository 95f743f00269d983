"""The costly steps of the multiview ensemble, which works on small square grids of cells around each pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.nn.backends import operation

# This is subtracted from the score of a cell without data, which leaves it no share.
NO_DATA_PENALTY = 1e4
_CPU_SQUARES_AT_ONCE, _DEVICE_SQUARES_AT_ONCE = 2**7, 2**12


@operation
def embed(x: Tensor, weight: Tensor, bias: Tensor, last_weight: Tensor, last_bias: Tensor) -> Tensor:
    """Apply a linear layer, GELU and another linear layer to each cell: from real (N, H, W, F) to (N, D, H, W).

    The weights are (D, F) and (D, D), as `nn.Linear` holds them.
    """
    return F.linear(F.gelu(F.linear(x, weight, bias)), last_weight, last_bias).permute(0, 3, 1, 2)


@operation
def mean_shift(x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor) -> Tensor:
    """Average the cells that resemble the central one, in two steps of mean shift for each of several heads.

    In each step a cell's share is the softmax of its prior less its weighted squared distance from the head's centre,
    and the centre then moves to the mean under those shares.

    Args:
        x: The real (N, D, side, side) embeddings of the cells. The side is odd.
        planes: Real (N, P, side, side) values to average. The last plane is 1 where there is data, and else 0.
        weights: The positive (heads, D) weight of each squared difference.
        prior: Real (heads, side, side).

    Returns:
        Real (N, D + P, heads): the final centres, and then the means of the planes under the final shares.

    Example:
        >>> x = torch.tensor([0.0, 0, 0, 0, 0, 0, 9, 9, 9]).view(1, 1, 3, 3)  # The last row is another field.
        >>> planes = torch.cat([x + 2, torch.ones_like(x)], 1)
        >>> mean_shift(x, planes, torch.ones(1, 1), torch.zeros(1, 3, 3)).flatten().round().tolist()
        [0.0, 2.0, 1.0]
    """
    cells, planes = x.flatten(2), planes.flatten(2)
    biases = prior.flatten(1) + NO_DATA_PENALTY * (planes[:, -1:] - 1) - weights @ cells.square()
    centres = cells[:, None, :, cells.shape[2] // 2]
    for _ in range(2):
        # This is minus the weighted squared distance from the centre, but for a term that the softmax cancels.
        shares = torch.baddbmm(biases, centres * (2 * weights), cells).softmax(-1)
        centres = shares @ cells.mT
    return torch.cat([centres, shares @ planes.mT], 2).mT


@operation
def mean_shift_at(x: Tensor, planes: Tensor, weights: Tensor, prior: Tensor, corners: Tensor, spacing: int) -> Tensor:
    """Compute `mean_shift`, without gradients, for overlapping squares of one (D, H, W) `x` and (P, H, W) `planes`.

    Each square's first cell has the int64 (N,) flat index `corners`, and its cells lie `spacing` apart.
    """
    table, found = torch.cat([x, planes]).permute(1, 2, 0).contiguous(), []
    for some in corners.split(_CPU_SQUARES_AT_ONCE if x.is_cpu else _DEVICE_SQUARES_AT_ONCE):
        squares = gather_squares(table, some, prior.shape[1], spacing).permute(0, 3, 1, 2)
        found.append(mean_shift(squares[:, : len(x)], squares[:, len(x) :], weights, prior))
    return torch.cat(found)


def gather_squares(table: Tensor, corners: Tensor, side: int, spacing: int) -> Tensor:
    """Return the (N, side, side, C) squares of a contiguous (H, W, C) `table`, as `mean_shift_at` places them."""
    steps = torch.arange(side, device=table.device) * spacing
    return F.embedding(corners[:, None, None] + (steps[:, None] * table.shape[1] + steps), table.flatten(0, 1))


@operation
def convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Correlate small real (N, H, W, C) images with an (outputs, C, side, side) `weight`, without padding."""
    return F.conv2d(x.permute(0, 3, 1, 2), weight, stride=stride).permute(0, 2, 3, 1)
