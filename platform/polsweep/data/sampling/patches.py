"""Patches gathered by index from the one copy of a scene."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from polsweep.data.canvas import BLOCK

if TYPE_CHECKING:  # The kernels use this module on a bare torch image, where the readers of labels cannot load.
    from polsweep.data.held_values import HeldValues


def shared_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the memory of `array`, which may be read-only shared memory. Never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def reflect(positions: Tensor, length: int | Tensor) -> Tensor:
    """Fold positions into range(length), mirrored about the first and last, which are not repeated."""
    period = (2 * length - 2).clamp(min=1) if isinstance(length, Tensor) else max(2 * length - 2, 1)
    folded = positions % period
    return torch.minimum(folded, period - folded)


def scramble(items: Tensor, key: Tensor | int = 0) -> Tensor:
    """A number below 2¹⁶ for each int64 item and `key`, that looks random and is the same on every worker."""
    mixed = (items + key) % 2**31 * 1_103_515_245 % 2**31
    return (mixed ^ mixed >> 15) * 1_664_525 % 2**31 >> 15


@dataclass(frozen=True)
class HeldTensors:
    """These are `HeldValues` on a device. The functions below take them wherever they take an (H, W, C) image.

    Attributes:
        shape: The canvas's height and width, and the number of channels.
        pixels: The held pixels, complex64 (N, C), block after block.
        starts: For each block of the canvas, the int64 index of its first pixel in `pixels`.
        scenes: For each block of the canvas, the int64 number of its scene.
        bounds: Each scene's top, left, height and width, int64 (scenes, 4).
    """

    shape: tuple[int, int, int]
    pixels: Tensor
    starts: Tensor
    scenes: Tensor
    bounds: Tensor

    @classmethod
    def of(cls, values: "HeldValues", device: torch.device | str = "cpu") -> Self:
        """Return the values on a device. On the CPU their pixels are not copied."""
        tables = values.table.astype(np.int64) * BLOCK**2, values.canvas.scene_of_block, values.canvas.bounds
        starts, scenes, bounds = (shared_tensor(table).to(device, torch.int64) for table in tables)
        return cls(values.shape, shared_tensor(values.blocks).flatten(0, 2).to(device), starts, scenes, bounds)


Image = Tensor | HeldTensors


def scene_numbers(image: Image, pixels: Tensor) -> Tensor:
    """Return the number of the scene in which each of the flat int64 `pixels` lies."""
    if isinstance(image, Tensor):
        return torch.zeros_like(pixels)
    return image.scenes[pixels // image.shape[1] // BLOCK, pixels % image.shape[1] // BLOCK]


def gather_patches(image: Image, pixels: Tensor, size: int, turns: Tensor | None = None) -> Tensor:
    """Return (N, size, size, C) patches of an (H, W, C) `image`, each with its pixel at index size // 2.

    `pixels` is int64 (N,), each row · W + column. Each scene's borders are reflected. The three lowest bits of the
    int64 (N,) `turns` mirror a patch's rows, mirror its columns and transpose it, all about its pixel.
    """
    down = across = torch.arange(size, device=pixels.device) - size // 2
    if turns is not None:
        down, across = (down * (1 - 2 * (turns[:, None] >> bit & 1)) for bit in (0, 1))
    stored, flat = _locate(image, pixels, down, across)
    if turns is not None:
        flat = torch.where(turns[:, None, None] & 4 > 0, flat.mT, flat)
    return stored.index_select(0, flat.flatten()).view(len(pixels), size, size, image.shape[2])


def gather_window(image: Image, pixel: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Return the (h, w, C) values at the offsets `down` (h,) and `across` (w,) from one pixel, reflected likewise."""
    stored, flat = _locate(image, pixel.reshape(1), down, across)
    return stored.index_select(0, flat.flatten()).view(len(down), len(across), image.shape[2])


def _locate(image: Image, pixels: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
    """Return the image's (n, C) stored pixels, and the (N, h, w) indices into them of the offsets from `pixels`."""
    height, width, _ = image.shape
    rows, columns = pixels[:, None] // width + down, pixels[:, None] % width + across
    if isinstance(image, Tensor):
        return image.flatten(0, 1), reflect(rows, height)[:, :, None] * width + reflect(columns, width)[:, None, :]
    top, left, heights, widths = image.bounds[scene_numbers(image, pixels)].split(1, dim=1)
    rows, columns = top + reflect(rows - top, heights), left + reflect(columns - left, widths)
    blocks = (rows // BLOCK * image.starts.shape[1])[:, :, None] + (columns // BLOCK)[:, None, :]
    flat = image.starts.flatten().index_select(0, blocks.flatten()).view_as(blocks)
    return image.pixels, flat.add_((rows % BLOCK * BLOCK)[:, :, None]).add_((columns % BLOCK)[:, None, :])
