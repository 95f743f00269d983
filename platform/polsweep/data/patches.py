"""Patches gathered by index from the one copy of a scene."""

import warnings

import numpy as np
import torch
from torch import Tensor


def shared_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the memory of `array`, which may be read-only shared memory. Never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def reflect(positions: Tensor, length: int) -> Tensor:
    """Fold positions into range(length), mirrored about the first and last, which are not repeated."""
    period = max(2 * length - 2, 1)
    folded = positions % period
    return torch.minimum(folded, period - folded)


def gather_patches(image: Tensor, pixels: Tensor, size: int) -> Tensor:
    """(N, size, size, C) patches of an (H, W, C) `image`, each with its pixel at index size // 2.

    `pixels` is int64 (N,), each row · W + column. The image's borders are reflected.
    """
    height, width, channels = image.shape
    offsets = torch.arange(size, device=image.device) - size // 2
    rows, columns = (
        reflect(pixels[:, None] // width + offsets, height),
        reflect(pixels[:, None] % width + offsets, width),
    )
    flat = (rows[:, :, None] * width + columns[:, None, :]).flatten()
    return image.flatten(0, 1).index_select(0, flat).view(len(pixels), size, size, channels)
