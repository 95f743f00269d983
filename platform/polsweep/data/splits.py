"""Which labelled items train, validate and test. An item is a pixel, a tile of a scene, or a patch of a collection.

Validation items never depend on a run's seed, so no item that steers a search is a test item of any run.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from polsweep.errors import InputError
from polsweep.paths import JobPath
from polsweep.section import Section

TRAIN, VAL, TEST = 1, 2, 3
# Pixels are plentiful and a buffer eats into the held-out regions; tiles are few, and the paper splits them 70/15/15.
PIXEL_REGIONS, TILE_REGIONS = (0.45, 0.22, 0.33), (0.7, 0.15, 0.15)
_DEFAULT_TRAIN_SHARE = 0.1
_DEFAULT_VAL_PIXELS = 2000
_MAX_BLOCKS = 20_000


class SplitSettings(Section):
    """`train`, `val` and `test` are shares of each class's labelled items. `block_size` and `buffer` are in pixels.

    Each part then keeps the share `scale` of its items.
    """

    kind: Literal["blocks", "random", "mask"] = "blocks"
    train: float | None = Field(None, gt=0, le=1)
    val: float | None = Field(None, ge=0, le=1)
    test: float | None = Field(None, gt=0, le=1)
    scale: float | None = Field(None, gt=0, le=1)
    seed: NonNegativeInt = 0
    path: JobPath | None = None
    block_size: PositiveInt | None = None
    buffer: int | None = Field(None, ge=0, le=4096)

    @model_validator(mode="after")
    def _check_keys_of_kind(self) -> Self:
        if (self.kind == "mask") != (self.path is not None):
            raise ValueError("'kind: mask' and 'path' go together. Give both or neither.")
        if self.kind != "blocks" and (self.block_size, self.buffer) != (None, None):
            raise ValueError(f"'block_size' and 'buffer' belong to 'kind: blocks', not '{self.kind}'. Remove them.")
        if self.kind == "random" and (self.train or _DEFAULT_TRAIN_SHARE) + (self.val or 0) >= 1:
            raise ValueError("'train' and 'val' leave nothing to test on. They are shares: 0.01 is 1%.")
        return self


@dataclass(frozen=True)
class Split:
    """Sorted int64 indices of the items in each part. A pixel's is row · width + column; a tile's, its top left's."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def near(mask: np.ndarray, distance: int) -> np.ndarray:
    """Pixels whose row and column both lie within `distance` of one pixel of the boolean (H, W) `mask`."""
    from scipy.ndimage import maximum_filter

    return maximum_filter(mask, size=2 * distance + 1, mode="constant")


def block_regions(
    labels: np.ndarray, size: int, buffer: int, seed: int, shares: tuple[float, ...] = PIXEL_REGIONS
) -> np.ndarray:
    """A uint8 map of TRAIN, VAL, TEST and 0 for (H, W) `labels`, with more than `buffer` cells between regions."""
    rows, columns = np.nonzero(labels >= 0)
    edge = np.minimum(*(np.minimum(axis % size, size - 1 - axis % size) for axis in (rows, columns)))
    # Outside training a block's core is sure to survive the buffer, and its rim may.
    survival = np.where(edge >= buffer, 1, 0.2)
    blocks = rows // size * labels.shape[1] + columns // size
    regions = np.zeros(labels.shape, np.uint8)
    regions[rows, columns] = assign_blocks(blocks, labels[rows, columns], survival, seed, shares)
    regions[(regions != TRAIN) & near(regions == TRAIN, buffer)] = 0
    regions[(regions == TEST) & near(regions == VAL, buffer)] = 0
    return regions


def assign_blocks(
    blocks: np.ndarray, labels: np.ndarray, survival: np.ndarray | float, seed: int, shares: tuple[float, ...]
) -> np.ndarray:
    """A region for each item, the same within a block, that spreads every class over all regions.

    From a random start, blocks move while that raises Σ share·log(items) over regions and classes. The sum is highest
    when each class is divided in `shares`; a class that lies in one block goes to training. Outside training an item
    counts by its chance of `survival`.
    """
    names, block_of = np.unique(blocks, return_inverse=True)
    if len(names) > _MAX_BLOCKS:
        raise InputError(f"The split would have more than {_MAX_BLOCKS:,} blocks. Raise split.block_size.")
    counts = np.zeros((len(names), 3, labels.max() + 1))
    for index, weight in enumerate([1, survival, survival]):
        np.add.at(counts[:, index], (block_of, labels), weight)
    generator = np.random.default_rng(seed)
    region = generator.choice(3, len(counts), p=shares)
    held = np.stack([counts[region == index, index].sum(0) for index in range(3)])
    for _ in range(10):
        before = region.copy()
        for block in generator.permutation(len(counts)):
            held[region[block]] -= counts[block, region[block]]
            gains = np.log1p(counts[block] / (0.01 + held.clip(min=0))).sum(1)
            region[block] = np.argmax(gains * shares)
            held[region[block]] += counts[block, region[block]]
        if (region == before).all():
            break
    return TRAIN + region[block_of]


def check_mask(mask: np.ndarray, labels: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """`mask` as a uint8 map of regions, if it is one for these labels."""
    if mask.shape != labels.shape:
        raise InputError(
            f"The split mask {settings.path} has {mask.shape[0]}×{mask.shape[1]} pixels, but the scene has "
            f"{labels.shape[0]}×{labels.shape[1]}. Give a mask of the scene's size, after any crop and multilook."
        )
    if mask.min() < 0 or mask.max() > TEST:
        raise InputError(
            f"The split mask {settings.path} holds values from {mask.min()} to {mask.max()}. "
            "Use 1 for training, 2 for validation, 3 for test and 0 for none."
        )
    return mask.astype(np.uint8)


def pixel_split(labels: np.ndarray, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
    """Pixels for each part. `seed` is the run's, and draws the training pixels."""
    val = min(_DEFAULT_VAL_PIXELS / np.count_nonzero(labels >= 0), 0.05 if regions is None else 1)
    return _draw(labels, regions, settings, seed, None if settings.kind == "mask" else _DEFAULT_TRAIN_SHARE, val)


def tile_split(labels: np.ndarray, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
    """Tiles or patches for each part: by default all of each region, or a random 70/15/15 that every seed shares."""
    if regions is None:
        return _draw(labels, None, settings, 0, *TILE_REGIONS[:2])
    return _draw(labels, regions, settings, seed, None, None)


def _draw(
    labels: np.ndarray,
    regions: np.ndarray | None,
    settings: SplitSettings,
    seed: int,
    default_train: float | None,
    default_val: float | None,
) -> Split:
    """Draw each part from its region, class by class, or from all items if there are no `regions`."""
    flat = labels.ravel()
    sizes = np.bincount(flat[flat >= 0])
    free = flat >= 0

    def sample(pool: np.ndarray, quota: np.ndarray, entropy: list[int]) -> np.ndarray:
        # Ranks belong to items, so a larger share holds the smaller one, and runs on it stay paired.
        rank = np.random.default_rng(entropy).random(len(flat), np.float32)[pool]
        pool = pool[np.lexsort((rank, flat[pool]))]
        place = np.arange(len(pool)) - np.searchsorted(flat[pool], flat[pool])
        return np.sort(pool[place < quota[flat[pool]]])

    def draw(region: int, share: float | None, *entropy: int) -> np.ndarray:
        pool = np.flatnonzero(free if regions is None else free & (regions.ravel() == region))
        if share is not None:
            quota = np.maximum(np.round(share * sizes), share > 0)
            if regions is None and region == VAL:
                quota = np.minimum(quota, sizes - 1)  # a class's only item trains
            pool = sample(pool, quota, [region, *entropy])
        free[pool] = False
        if settings.scale is not None:
            return sample(pool, np.ceil(settings.scale * np.bincount(flat[pool])), [region, *entropy])
        return pool

    val = draw(VAL, default_val if settings.val is None else settings.val, settings.seed)
    train = draw(TRAIN, settings.train or default_train, settings.seed, seed)
    return Split(train, val, draw(TEST, settings.test, settings.seed))
