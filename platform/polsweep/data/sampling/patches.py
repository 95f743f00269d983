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


def scramble(items: Tensor, key: int = 0) -> Tensor:
    """A number below 2¹⁶ for each int64 item and `key`, that looks random and is the same on every worker."""
    mixed = (items + key) % 2**31 * 1_103_515_245 % 2**31
    return (mixed ^ mixed >> 15) * 1_664_525 % 2**31 >> 15


def gather_patches(image: Tensor, pixels: Tensor, size: int, turns: Tensor | None = None) -> Tensor:
    """(N, size, size, C) patches of an (H, W, C) `image`, each with its pixel at index size // 2.

    `pixels` is int64 (N,), each row · W + column. The image's borders are reflected. The three lowest bits of the int64
    (N,) `turns` mirror a patch's rows, mirror its columns and transpose it, all about its pixel.
    """
    height, width, channels = image.shape
    down = across = torch.arange(size, device=image.device) - size // 2
    if turns is not None:
        down, across = (down * (1 - 2 * (turns[:, None] >> bit & 1)) for bit in (0, 1))
    rows, columns = reflect(pixels[:, None] // width + down, height), reflect(pixels[:, None] % width + across, width)
    flat = rows[:, :, None] * width + columns[:, None, :]
    if turns is not None:
        flat = torch.where(turns[:, None, None] & 4 > 0, flat.mT, flat)
    return image.flatten(0, 1).index_select(0, flat.flatten()).view(len(pixels), size, size, channels)
