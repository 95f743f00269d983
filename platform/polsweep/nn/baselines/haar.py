"""One level of the Haar transform, in the form that Haar-CNN uses."""

import torch
from torch import Tensor


def haar_level(x: Tensor) -> Tensor:
    """Map real (N, C, H, W) to (N, 4C, H // 2, W // 2). An odd last row and column are dropped.

    Neighbours a and b give (a + b) / 2 and |a − b|: first those in adjacent rows, then those in adjacent columns.

    Example:
        >>> haar_level(torch.tensor([[[[1.0, 3], [1, 3]]]])).flatten()
        tensor([2., 0., 2., 0.])
    """
    for axis in (2, 3):
        pairs = x.shape[axis] // 2
        first, second = x.narrow(axis, 0, 2 * pairs).unflatten(axis, (pairs, 2)).unbind(axis + 1)
        x = torch.cat([(first + second) / 2, (first - second).abs()], dim=1)
    return x
