"""Which labelled items train, validate and test. An item is a pixel, a tile of a scene, or a patch of a collection.

Validation items never depend on a run's seed, so no item that steers a search is a test item of any run.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from polsweep.data.canvas import Canvas, portions
from polsweep.data.labels.fields import count_labelled, labelled_pixels
from polsweep.data.sampling.distances import FAR, contains, distances
from polsweep.data.sampling.fields import renumbered, sizes_of
from polsweep.errors import InputError
from polsweep.support.paths import JobPath
from polsweep.support.section import Section

TRAIN, VAL, TEST = 1, 2, 3
# Pixels are plentiful and a buffer eats into the held-out regions; tiles are few, and the paper splits them 70/15/15.
PIXEL_REGIONS, TILE_REGIONS = (0.45, 0.22, 0.33), (0.7, 0.15, 0.15)
_DEFAULT_TRAIN_SHARE = 0.1
_DEFAULT_VAL_PIXELS = 2000
_MAX_BLOCKS, _SURVIVAL_AT_THE_RIM = 20_000, 0.2
_DEFAULT_FOLDS, _MOST_FOLDS, _DEFAULT_VAL_FIELDS = 5, 20, 0.15
# Raise it whenever the same settings come to give other folds: it is part of the name of every run on them.
FOLDS_VERSION = 1


class SplitSettings(Section):
    """`train`, `val` and `test` are shares of the scene's labelled items. `block_size` and `buffer` are in pixels.

    Training takes its share of each class. Validation and test are samples in which each item of their region has the
    same chance, so that they estimate the score on all of it. Each part then keeps the share `scale` of its items.
    Under folds, the validation sample comes from whole fields that hold the share `val_fields` of the items.
    With `by: scene` each scene is a fold, whatever `folds` says.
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
    by: Literal["field", "block", "scene"] | None = None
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
    """Sorted int64 indices of the items in each part. A pixel's is flat on the canvas; a tile's, its top left's.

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


def block_regions(
    labels: np.ndarray, canvas: Canvas, size: int, buffer: int, seed: int, shares: tuple[float, ...] = PIXEL_REGIONS
) -> np.ndarray:
    """Return a uint8 map of TRAIN, VAL, TEST and 0 for (H, W) `labels`, with over `buffer` cells between regions."""
    pixels = labelled_pixels(labels)
    places = canvas.places(pixels)
    # Outside training a block's core is sure to survive the buffer, and its rim may.
    is_core = ((places[:, :2] % size >= buffer) & (places[:, :2] % size < size - buffer)).all(1)
    found = assign_blocks(renumbered(places // size), labels.ravel()[pixels], is_core, seed, shares)
    for kept, dropped in [(TRAIN, found != TRAIN), (VAL, found == TEST)]:
        is_near = distances(canvas, pixels[dropped], pixels[found == kept], buffer) < FAR
        found[np.flatnonzero(dropped)[is_near]] = 0
    regions = np.zeros(labels.shape, np.uint8)
    regions.ravel()[pixels] = found
    return regions


def assign_blocks(
    blocks: np.ndarray, labels: np.ndarray, is_core: np.ndarray, seed: int, shares: tuple[float, ...]
) -> np.ndarray:
    """Return a region for each item, the same within a block, that spreads every class over all regions.

    From a random start, blocks move while that raises Σ share·log(items) over regions and classes. The sum is highest
    when each class is divided in `shares`; a class that lies in one block goes to training. Outside training an item
    counts for less unless it is in its block's core. `blocks` are numbered from 0 without gaps.
    """
    if blocks.max() >= _MAX_BLOCKS:
        raise InputError(f"The split would have more than {_MAX_BLOCKS:,} blocks. Raise split.block_size.")
    counts = np.zeros((blocks.max() + 1, 3, labels.max() + 1))
    for part in portions(len(blocks)):
        survival = np.where(is_core[part], 1, _SURVIVAL_AT_THE_RIM)
        for index, weight in enumerate([np.ones_like(survival), survival, survival]):
            np.add.at(counts[:, index], (blocks[part], labels[part]), weight)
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
    return (TRAIN + region).astype(np.uint8)[blocks]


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
    val = min(_DEFAULT_VAL_PIXELS / count_labelled(labels), 0.05 if regions is None else 1)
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
    flat, free = labels.ravel(), labelled_pixels(labels)
    sizes = sizes_of(flat[free])

    def pool_of(region: int) -> np.ndarray:
        return free if regions is None else free[regions.ravel()[free] == region]

    def sampled(pool: np.ndarray, share: float | None, region: int) -> np.ndarray:
        count = len(pool) if share is None else min(max(round(share * sizes.sum()), int(share > 0)), len(pool))
        return representative_sample(flat, pool, math.ceil(count * (settings.scale or 1)), [region, settings.seed])

    val, val_share = pool_of(VAL), default_val if settings.val is None else settings.val
    if regions is None and val_share is not None:
        # Without regions, the share sets validation items aside. A class's only item is left to training.
        val = sample_by_class(flat, val, np.minimum(_quota(sizes, val_share), sizes - 1), [VAL, settings.seed])
        free, val_share = free[~contains(val, free)], None

    entropy = [TRAIN, settings.seed, seed]
    share = settings.train or default_train
    train = training_sample(flat, pool_of(TRAIN), sizes, share, None, entropy)
    free = free[~contains(train, free)]  # Items that `scale` then leaves out of training are not tested instead.
    train = training_sample(flat, train, sizes, None, settings.scale, entropy)
    return Split(train, sampled(val, val_share, VAL), sampled(pool_of(TEST), settings.test, TEST))


def _quota(sizes: np.ndarray, share: float) -> np.ndarray:
    return np.maximum(np.round(share * sizes), share > 0)


def training_sample(
    labels: np.ndarray,
    pool: np.ndarray,
    sizes: np.ndarray,
    share: float | None,
    scale: float | None,
    entropy: list[int],
) -> np.ndarray:
    """Return that `share` of the `sizes` of the classes, as far as the `pool` has it, or else the whole pool.

    The pool is sorted, and indexes the flat `labels`.
    """
    if share is not None:
        pool = sample_by_class(labels, pool, _quota(sizes, share), entropy)
    if scale is not None:
        pool = sample_by_class(labels, pool, np.ceil(scale * sizes_of(labels[pool])), entropy)
    return pool


def _ranks(pool: np.ndarray, entropy: list[int]) -> np.ndarray:
    """Return a random number for each item of the sorted `pool`, from one stream with a number for every index.

    Ranks belong to items, so a larger share holds the smaller one, and runs on it stay paired.
    """
    generator, ranks = np.random.default_rng(entropy), np.empty(len(pool), np.float32)
    for part in portions(int(pool.max(initial=-1)) + 1):
        first, last = np.searchsorted(pool, [part.start, part.stop])
        ranks[first:last] = generator.random(part.stop - part.start, np.float32)[pool[first:last] - part.start]
    return ranks


def _first_of_each_class(
    labels: np.ndarray, pool: np.ndarray, counts: np.ndarray, entropy: list[int]
) -> list[np.ndarray]:
    """Shuffle each class c of the `pool`, and return its first `counts[c]` items in that order."""
    ranks, classes, chosen = _ranks(pool, entropy), labels[pool], []
    for label, count in enumerate(counts.astype(int).tolist()):
        is_candidate = classes == label
        if 0 <= count < np.count_nonzero(is_candidate):
            is_candidate &= ranks <= np.partition(ranks[is_candidate], count)[count]
        rows = np.flatnonzero(is_candidate)
        chosen.append(pool[rows[np.argsort(ranks[rows], kind="stable")[: max(count, 0)]]])
    return chosen


def sample_by_class(labels: np.ndarray, pool: np.ndarray, quota: np.ndarray, entropy: list[int]) -> np.ndarray:
    """Return up to `quota[c]` items of each class c in the sorted `pool`, which indexes the flat `labels`."""
    return np.sort(np.concatenate([pool[:0], *_first_of_each_class(labels, pool, quota, entropy)]))


def representative_sample(labels: np.ndarray, pool: np.ndarray, count: int, entropy: list[int]) -> np.ndarray:
    """Return `count` items of the sorted `pool`, in which each class has the share that it has in the pool."""
    if count >= len(pool):
        return pool
    sizes = sizes_of(labels[pool])
    # Each class's items are spread evenly over 0 to 1 from a random start, and the lowest are taken.
    starts = np.random.default_rng([*entropy, 1]).random(len(sizes))
    most = np.ceil(sizes * (count + len(sizes)) / len(pool)) + 1
    chosen = _first_of_each_class(labels, pool, most, entropy)
    spread = [(np.arange(len(items)) + start) / size for items, start, size in zip(chosen, starts, sizes, strict=True)]
    return np.sort(np.concatenate(chosen)[np.argsort(np.concatenate(spread), kind="stable")[:count]])
