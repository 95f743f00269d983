"""Gathering patches from a scene, and normalising them. Neither has a gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from polsweep.data import canvas
from polsweep.data.normalization import Normalization
from polsweep.data.sampling.patches import HeldTensors
from polsweep.nn.cuda.launching import Pointer, kernel, launch, piece, pieces, unravel
from polsweep.polarimetry.log_features import diagonal_channels

_ELEMENTS = tl.constexpr(256)
_SIDE = tl.constexpr(canvas.BLOCK)
_LARGEST = tl.constexpr(torch.finfo(torch.float32).max)


@triton.jit
def _scramble(items: tl.tensor, key: tl.tensor) -> tl.tensor:
    mixed = (((items + key) & 0x7FFFFFFF) * 1_103_515_245) & 0x7FFFFFFF
    return ((((mixed ^ (mixed >> 15)) * 1_664_525) & 0x7FFFFFFF) >> 15).to(tl.int32)


@triton.jit
def _reflected(position: tl.tensor, first: Pointer, inside: tl.tensor) -> tl.tensor:
    """Fold a position into its scene, whose start along this axis lies at `first`, and its length two further on."""
    start, length = tl.load(first, inside, 0).to(tl.int32), tl.load(first + 2, inside, 1).to(tl.int32)
    period = tl.maximum(2 * length - 2, 1)
    folded = tl.abs(position - start) % period
    return start + tl.minimum(folded, period - folded)


@kernel
def _gather(
    patches: Pointer,
    items: Pointer,
    key: Pointer,
    pixels: Pointer,
    starts: Pointer,
    scenes: Pointer,
    bounds: Pointer,
    count: tl.int32,
    size: tl.int32,
    numbers: tl.int32,
    width: tl.int32,
    blocks_across: tl.int32,
    has_key: tl.int32,
) -> None:
    """A pixel has so many real `numbers`. Places in the scene are int64, since it may have more than 2³¹ of them."""
    index = piece(tl.program_id(0), _ELEMENTS)
    number, y, x, c = unravel(index, size, size, numbers)
    inside = index < count
    item = tl.load(items + number, inside, 0)
    turns = tl.zeros((_ELEMENTS,), tl.int32)
    if has_key != 0:
        turns = _scramble(item, tl.load(key))
    down = (tl.where((turns & 4) != 0, x, y) - size // 2) * (1 - 2 * (turns & 1))
    across = (tl.where((turns & 4) != 0, y, x) - size // 2) * (1 - (turns & 2))

    row, column = (item // width).to(tl.int32), (item % width).to(tl.int32)
    own_bounds = bounds + 4 * tl.load(scenes + row // _SIDE * blocks_across + column // _SIDE, inside, 0)
    row, column = _reflected(row + down, own_bounds, inside), _reflected(column + across, own_bounds + 1, inside)
    start = tl.load(starts + row // _SIDE * blocks_across + column // _SIDE, inside, 0)
    pixel = start + row % _SIDE * _SIDE + column % _SIDE
    tl.store(patches + index, tl.load(pixels + pixel * numbers + c, inside, 0.0), inside)


def gather(x: Tensor, image: HeldTensors, size: int, key: Tensor | int | None) -> Tensor:
    """Compute `polsweep.nn.inputs.gather` for a key that is a tensor, or for none."""
    pixels = torch.view_as_real(image.pixels)
    patches = pixels.new_empty(len(x), size, size, *pixels.shape[1:])
    tensors = x, key if isinstance(key, Tensor) else x, pixels, image.starts, image.scenes, image.bounds
    sizes = patches.numel(), size, 2 * image.shape[2], image.shape[1], image.starts.shape[1], int(key is not None)
    launch(_gather, (pieces(patches.numel(), _ELEMENTS),), patches, *(each.contiguous() for each in tensors), *sizes)
    return torch.view_as_complex(patches)


@triton.jit
def _at_least(value: tl.tensor, least: tl.tensor) -> tl.tensor:
    """Unlike `tl.maximum`, this keeps a NaN, which stands for no data."""
    return tl.where(value < least, least, value)


@triton.jit
def _finite(value: tl.tensor) -> tl.tensor:
    return tl.where(value == value, tl.minimum(tl.maximum(value, -_LARGEST), _LARGEST), 0.0)


@kernel
def _normalise(
    x: Pointer,
    y: Pointer,
    mean: Pointer,
    deviation: Pointer,
    count: tl.int32,
    channels: tl.int32,
    powers: tl.int32,
    floor: tl.float32,
) -> None:
    """Each matrix starts with so many `powers`. With none, its elements are z-scored as they are."""
    index = piece(tl.program_id(0), _ELEMENTS)
    inside, c = index < count, index % channels
    a, b = tl.load(x + 2 * index, inside, 0.0), tl.load(x + 2 * index + 1, inside, 0.0)
    if powers != 0:
        # The cross products are those of the powers (0, 1), (0, 2) and (1, 2).
        pair, matrix = tl.maximum(c - powers, 0), x + 2 * (index - c)
        is_product = inside & (c >= powers)
        first = _at_least(tl.load(matrix + 2 * (pair // 2), is_product, 1.0), floor)
        second = _at_least(tl.load(matrix + 2 * tl.minimum(pair + 1, 2), is_product, 1.0), floor)
        scale = tl.sqrt_rn(first) * tl.sqrt_rn(second)
        real, imag = a / scale, b / scale
        shrink = tl.rsqrt(_at_least(real * real + imag * imag, 1.0))
        a, b = (
            tl.where(c < powers, tl.log(_at_least(a, floor)), real * shrink),
            tl.where(c < powers, 0.0, imag * shrink),
        )
    spread = tl.load(deviation + 2 * c)
    tl.store(y + 2 * index, _finite((a - tl.load(mean + 2 * c)) / spread), inside)
    tl.store(y + 2 * index + 1, _finite((b - tl.load(mean + 2 * c + 1)) / spread), inside)


def normalise(x: Tensor, normalization: Normalization) -> Tensor:
    """Compute `polsweep.nn.inputs.normalise` for a z-score, with or without log features."""
    parts, channels = torch.view_as_real(x.resolve_conj()).contiguous(), x.shape[-1]
    y, (mean, deviation) = torch.empty_like(parts), normalization.statistics_on(x.device)
    powers, floor = (0, 0.0) if normalization.floor is None else (diagonal_channels(channels), normalization.floor)
    tensors = parts, y, torch.view_as_real(mean.contiguous()), deviation
    launch(_normalise, (pieces(x.numel(), _ELEMENTS),), *tensors, x.numel(), channels, powers, float(floor))
    return torch.view_as_complex(y)
