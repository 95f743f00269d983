"""The split of folds: every labelled item is tested once for each seed, by a model that never saw its surroundings."""

import math

import numpy as np

from polsweep.data.sampling.fields import enough_and_not_too_many, group_fields, renumbered
from polsweep.data.sampling.fold_layout import Groups
from polsweep.data.sampling.layouts import Layout
from polsweep.data.sampling.splits import TEST, TRAIN, VAL, Split, SplitSettings, representative_sample, training_sample
from polsweep.errors import InputError

_TRAIN_SHARE, _LEAST_TRAIN_PIXELS, _VAL_PIXELS = 0.1, 2000, 2000


class Folds:
    """The folds of one data set, for `settings` that `SplitSettings.resolved` has completed.

    The groups, the validation groups and the samples of validation and test items are the same for every seed. Which
    fold tests a group, and which items train, is drawn by the seed.
    """

    def __init__(self, layout: Layout, settings: SplitSettings) -> None:
        assert settings.folds and settings.buffer is not None
        self._layout, self._settings, self._count = layout, settings, settings.folds
        self._items = items = layout.items()
        gap = layout.gap(settings.buffer)
        self._cut_classes: list[int] = []
        needed = self._count + bool(settings.val_fields)
        fields = layout.fields_of(items) if settings.by == "field" else None
        if fields is not None:
            numbers, self._cut_classes = group_fields(items, fields, needed, gap)
        else:
            numbers = renumbered(layout.block_keys(items, settings.block_size, gap))
            if items.places is not None:
                numbers = enough_and_not_too_many(numbers, items.places, needed)
        if numbers.max() + 1 < needed:
            raise InputError(
                f"The labels make {numbers.max() + 1} field(s) or block(s), and this split needs {needed}. "
                "Lower split.folds, or label more places."
            )
        self._groups = Groups.measure(items, numbers, gap)
        self._validates = self._groups.choose_validation(self._count, settings.val_fields or 0, settings.seed)
        is_val = self._validates[numbers]
        default_val = _VAL_PIXELS / len(numbers) if layout.has_pixel_items else None
        self._val = self._sample(is_val, default_val if settings.val is None else settings.val, VAL)
        self._tested = self._sample(~is_val, settings.test, TEST)
        self._parts: dict[int, np.ndarray] = {}

    def draw(self, seed: int, fold: int | None) -> Split:
        """Return the split that tests one `fold` of the seed's layout, or without a fold the split of a search."""
        settings, items, numbers = self._settings, self._items, self._groups.numbers
        is_held, tested = self._validates[numbers], self._tested[:0]
        if fold is not None:
            is_tested = self._layout_of(seed)[numbers] == fold
            is_held, tested = is_held | is_tested, self._tested[is_tested[self._tested]]
            if not len(tested):  # A small sample may miss a whole fold.
                tested = np.flatnonzero(is_tested)[:1]
        pool = np.flatnonzero(~self._layout.near(items, is_held, settings.buffer or 0))
        share = settings.train
        if share is None and self._layout.has_pixel_items:
            share = min(max(_TRAIN_SHARE, _LEAST_TRAIN_PIXELS / len(numbers)), 1)
        train = training_sample(items.labels, pool, share, settings.scale, [TRAIN, settings.seed, seed, fold or 0])
        train, val, test = (items.indices[rows] for rows in (train, self._val, tested))
        return Split(train, val, test, fold, test_groups=numbers[tested], cut_classes=tuple(self._cut_classes))

    def _layout_of(self, seed: int) -> np.ndarray:
        if seed not in self._parts:
            self._parts[seed] = self._groups.lay_out(self._count, self._validates, [self._settings.seed, seed])
        return self._parts[seed]

    def _sample(self, is_eligible: np.ndarray, share: float | None, part: int) -> np.ndarray:
        pool, settings = np.flatnonzero(is_eligible), self._settings
        count = len(pool) if share is None else min(math.ceil(share * len(is_eligible)), len(pool))
        return representative_sample(
            self._items.labels, pool, math.ceil(count * (settings.scale or 1)), [part, settings.seed]
        )
