"""Which labelled items train, validate and test. An item is a pixel, a tile of a scene, or a patch of a collection.

Validation items never depend on a run's seed, so no item that steers a search is a test item of any run.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from polsweep.errors import InputError
from polsweep.support.paths import JobPath
from polsweep.support.section import Section

TRAIN, VAL, TEST = 1, 2, 3
# Pixels are plentiful and a buffer eats into the held-out regions; tiles are few, and the paper splits them 70/15/15.
PIXEL_REGIONS, TILE_REGIONS = (0.45, 0.22, 0.33), (0.7, 0.15, 0.15)
_DEFAULT_TRAIN_SHARE = 0.1
_DEFAULT_VAL_PIXELS = 2000
_MAX_BLOCKS = 20_000
_DEFAULT_FOLDS, _MOST_FOLDS, _DEFAULT_VAL_FIELDS = 5, 20, 0.15
# Raise it whenever the same settings come to give other folds: it is part of the name of every run on them.
FOLDS_VERSION = 1


class SplitSettings(Section):
    """`train`, `val` and `test` are shares of the scene's labelled items. `block_size` and `buffer` are in pixels.

    Training takes its share of each class. Validation and test are samples in which each item of their region has the
    same chance, so that they estimate the score on all of it. Each part then keeps the share `scale` of its items.
    Under folds, the validation sample comes from whole fields that hold the share `val_fields` of the items.
    """

    kind: Literal["folds", "blocks", "random", "mask"] = "folds"
    train: float | None = Field(None, gt=0, le=1)
    val: float | None = Field(None, ge=0, le=1)
    test: float | None = Field(None, gt=0, le=1)
    scale: float | None = Field(None, gt=0, le=1)
    seed: NonNegativeInt = 0
    path: JobPath | None = None
    block_size: PositiveInt | None = None
    buffer: int | None = Field(None, ge=0, le=4096)
    folds: int | None = Field(None, ge=2, le=_MOST_FOLDS)
    by: Literal["field", "block"] | None = None
    val_fields: float | None = Field(None, ge=0, le=0.5)

    @model_validator(mode="after")
    def _check_keys_of_kind(self) -> Self:
        if (self.kind == "mask") != (self.path is not None):
            raise ValueError("'kind: mask' and 'path' go together. Give both or neither.")
        if not self.is_buffered and (self.block_size, self.buffer) != (None, None):
            raise ValueError(f"'block_size' and 'buffer' belong to folds and blocks, not '{self.kind}'. Remove them.")
        if self.kind != "folds" and (self.folds, self.by, self.val_fields) != (None, None, None):
            raise ValueError(f"'folds', 'by' and 'val_fields' belong to 'kind: folds', not '{self.kind}'. Remove them.")
        if self.kind == "random" and (self.train or _DEFAULT_TRAIN_SHARE) + (self.val or 0) >= 1:
            raise ValueError("'train' and 'val' leave nothing to test on. They are shares: 0.01 is 1%.")
        return self

    @property
    def is_buffered(self) -> bool:
        """Whether a buffer keeps the patches of training and test apart."""
        return self.kind in ("folds", "blocks")

    @property
    def fold_numbers(self) -> list[int | None]:
        """The folds that each seed runs. A split of another kind has one run, without a fold."""
        return list(range(1, (self.folds or _DEFAULT_FOLDS) + 1)) if self.kind == "folds" else [None]

    def resolved(self, buffer: int, needs_validation: bool) -> Self:
        """Return the settings with what a campaign decides for all its runs, where they do not state it."""
        decided: dict[str, Any] = {"buffer": buffer} if self.is_buffered else {}
        if self.kind == "folds":
            validates = needs_validation if self.val is None else self.val > 0
            by = "field" if self.block_size is None else "block"
            decided |= {"folds": _DEFAULT_FOLDS, "by": by, "val_fields": _DEFAULT_VAL_FIELDS if validates else 0.0}
        return self.model_copy(update={key: value for key, value in decided.items() if getattr(self, key) is None})


@dataclass(frozen=True)
class Split:
    """Sorted int64 indices of the items in each part. A pixel's is row · width + column; a tile's, its top left's.

    A split of folds tests one `fold`, which may be one whole `scene`. It gives the group of each test item, and the
    classes whose only field was cut.
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    fold: int | None = None
    scene: str | None = None
    test_groups: np.ndarray | None = None
    cut_classes: tuple[int, ...] = ()

    def without_tests(self, is_withheld: np.ndarray) -> Self:
        """Return the split without the test items that this boolean array marks."""
        groups = None if self.test_groups is None else self.test_groups[~is_withheld]
        return replace(self, test=self.test[~is_withheld], test_groups=groups)

    @property
    def parts(self) -> dict[str, np.ndarray]:
        return {"train": self.train, "val": self.val, "test": self.test}


def near(mask: np.ndarray, distance: int) -> np.ndarray:
    """Return the pixels whose row and column both lie within `distance` of one pixel of the boolean (H, W) `mask`."""
    from scipy.ndimage import maximum_filter

    return maximum_filter(mask, size=2 * distance + 1, mode="constant")


def block_regions(
    labels: np.ndarray, size: int, buffer: int, seed: int, shares: tuple[float, ...] = PIXEL_REGIONS
) -> np.ndarray:
    """Return a uint8 map of TRAIN, VAL, TEST and 0 for (H, W) `labels`, with over `buffer` cells between regions."""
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
    """Return a region for each item, the same within a block, that spreads every class over all regions.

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
    """Return `mask` as a uint8 map of regions, if it is one for these labels."""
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
    """Draw the pixels of each part. `seed` is the run's, and draws the training pixels."""
    val = min(_DEFAULT_VAL_PIXELS / np.count_nonzero(labels >= 0), 0.05 if regions is None else 1)
    return _draw(labels, regions, settings, seed, None if settings.kind == "mask" else _DEFAULT_TRAIN_SHARE, val)


def tile_split(labels: np.ndarray, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
    """Draw tiles or patches: by default all of each region, or a random 70/15/15 that every seed shares."""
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
    """Draw each part from its region, or from all items if there are no `regions`."""
    flat = labels.ravel()
    sizes = np.bincount(flat[flat >= 0])
    free = flat >= 0

    def pool_of(region: int) -> np.ndarray:
        return np.flatnonzero(free if regions is None else free & (regions.ravel() == region))

    def sampled(pool: np.ndarray, share: float | None, region: int) -> np.ndarray:
        count = len(pool) if share is None else min(max(round(share * sizes.sum()), int(share > 0)), len(pool))
        return representative_sample(flat, pool, math.ceil(count * (settings.scale or 1)), [region, settings.seed])

    val, val_share = pool_of(VAL), default_val if settings.val is None else settings.val
    if regions is None and val_share is not None:
        # Without regions, the share sets validation items aside. A class's only item is left to training.
        val = sample_by_class(flat, val, np.minimum(_quota(flat, val_share), sizes - 1), [VAL, settings.seed])
        free[val], val_share = False, None

    entropy = [TRAIN, settings.seed, seed]
    share = settings.train or default_train
    train = training_sample(flat, pool_of(TRAIN), share, None, entropy)
    free[train] = False  # Items that `scale` then leaves out of training are not tested instead.
    train = training_sample(flat, train, None, settings.scale, entropy)
    return Split(train, sampled(val, val_share, VAL), sampled(pool_of(TEST), settings.test, TEST))


def _quota(labels: np.ndarray, share: float) -> np.ndarray:
    return np.maximum(np.round(share * np.bincount(labels[labels >= 0])), share > 0)


def training_sample(
    labels: np.ndarray, pool: np.ndarray, share: float | None, scale: float | None, entropy: list[int]
) -> np.ndarray:
    """Return that `share` of each class in the flat `labels`, as far as the `pool` has it, or else the whole pool."""
    if share is not None:
        pool = sample_by_class(labels, pool, _quota(labels, share), entropy)
    if scale is not None:
        pool = sample_by_class(labels, pool, np.ceil(scale * np.bincount(labels[pool])), entropy)
    return pool


def _shuffled_by_class(labels: np.ndarray, pool: np.ndarray, entropy: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `pool` sorted by class and shuffled within each, and each item's place in its class."""
    # Ranks belong to items, so a larger share holds the smaller one, and runs on it stay paired.
    rank = np.random.default_rng(entropy).random(len(labels), np.float32)[pool]
    pool = pool[np.lexsort((rank, labels[pool]))]
    return pool, np.arange(len(pool)) - np.searchsorted(labels[pool], labels[pool])


def sample_by_class(labels: np.ndarray, pool: np.ndarray, quota: np.ndarray, entropy: list[int]) -> np.ndarray:
    """Return up to `quota[c]` items of each class c in the `pool`, which indexes the flat `labels`."""
    pool, place = _shuffled_by_class(labels, pool, entropy)
    return np.sort(pool[place < quota[labels[pool]]])


def representative_sample(labels: np.ndarray, pool: np.ndarray, count: int, entropy: list[int]) -> np.ndarray:
    """Return `count` items of the `pool`, in which each class has the share that it has in the pool."""
    if count >= len(pool):
        return pool
    pool, place = _shuffled_by_class(labels, pool, entropy)
    sizes = np.bincount(labels[pool])
    # Each class's items are spread evenly over 0 to 1 from a random start, and the lowest are taken.
    starts = np.random.default_rng([*entropy, 1]).random(len(sizes))
    spread = (place + starts[labels[pool]]) / sizes[labels[pool]]
    return np.sort(pool[np.argsort(spread, kind="stable")[:count]])
