"""The split of folds: every labelled item is tested once for each seed, by a model that never saw its surroundings."""

import math

import numpy as np

from polsweep.data.sampling.fields import Items, enough_and_not_too_many, group_fields, members_of, renumbered, sizes_of
from polsweep.data.sampling.fold_layout import Groups
from polsweep.data.sampling.layouts import Layout
from polsweep.data.sampling.splits import TEST, TRAIN, VAL, Split, SplitSettings, representative_sample, training_sample
from polsweep.errors import InputError

_TRAIN_SHARE, _LEAST_TRAIN_PIXELS, _VAL_PIXELS = 0.1, 2000, 2000
_FOLDS_WITHIN_A_SCENE = 5


class Folds:
    """The folds of one data set, for `settings` that `SplitSettings.resolved` has completed.

    The groups, the validation groups and the samples of validation and test items are the same for every seed. Which
    fold tests a group, and which items train, is drawn by the seed. With `by: scene`, fold n tests the nth scene.
    """

    def __init__(self, layout: Layout, settings: SplitSettings) -> None:
        assert settings.folds and settings.buffer is not None
        self._layout, self._settings, self._count = layout, settings, settings.folds
        self._items = items = layout.items()
        gap = layout.gap(settings.buffer)
        self._cut_classes: list[int] = []
        needed = self._count + bool(settings.val_fields)
        fields = None if settings.by == "block" else layout.fields_of(items)
        if fields is not None and settings.by == "scene":
            assert items.places is not None
            numbers = enough_and_not_too_many(renumbered(fields), items.places, needed)
        elif fields is not None:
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
        self._numbers = numbers
        if settings.by == "scene":
            self._validates = self._validation_in_each_scene(gap)
        else:
            self._groups = Groups.measure(items, numbers, gap)
            self._validates = self._groups.choose_validation(self._count, settings.val_fields or 0, settings.seed)
        is_val = self._validates[numbers]
        default_val = _VAL_PIXELS / len(numbers) if layout.has_pixel_items else None
        self._val = self._sample(is_val, default_val if settings.val is None else settings.val, VAL)
        self._is_tested = np.zeros(len(numbers), bool)
        self._is_tested[self._sample(~is_val, settings.test, TEST)] = True
        self._parts: dict[int, np.ndarray] = {}

    def draw(self, seed: int, fold: int | None) -> Split:
        """Return the split that tests one `fold` of the seed's layout, or without a fold the split of a search."""
        if fold is not None and self._settings.by == "scene":
            return self._without_scene(seed, fold)
        items, numbers = self._items, self._numbers
        is_held, tested = self._validates[numbers], self._val[:0]
        if fold is not None:
            is_in_fold = (self._layout_of(seed) == fold)[numbers]
            is_held, tested = is_held | is_in_fold, self._tested_among(is_in_fold)
        is_free = ~self._layout.near(items, is_held, self._settings.buffer or 0)
        train = self._training(is_free, sizes_of(items.labels), seed, fold)
        train, val, test = (items.indices[rows] for rows in (train, self._val, tested))
        return Split(train, val, test, fold, test_groups=numbers[tested], cut_classes=tuple(self._cut_classes))

    def _without_scene(self, seed: int, fold: int) -> Split:
        """Return the split that tests one scene. Nothing of it trains, validates or sizes the training sample."""
        items, canvas = self._items, self._layout.canvas
        assert canvas is not None
        is_in_scene, is_val = canvas.scene_of(items.indices) == fold - 1, self._validates[self._numbers]
        tested = self._tested_among(is_in_scene & ~is_val)
        is_free = ~is_in_scene & ~self._layout.near(items, is_val & ~is_in_scene, self._settings.buffer or 0)
        train = self._training(is_free, sizes_of(items.labels[~is_in_scene]), seed, fold)
        train, val, test = (items.indices[rows] for rows in (train, self._val[~is_in_scene[self._val]], tested))
        # The fields of a scene share what makes it differ from the others, so intervals take the scene as one group.
        return Split(train, val, test, fold, canvas.names[fold - 1], np.full(len(test), fold - 1, np.int16))

    def _validation_in_each_scene(self, gap: int) -> np.ndarray:
        """Return whether each group validates. Every scene gives its share, so that every fold has some."""
        items, canvas, share = self._items, self._layout.canvas, self._settings.val_fields
        assert canvas is not None and items.places is not None
        validates = np.zeros(self._numbers.max() + 1, bool)
        if not share:
            return validates
        for rows in members_of(canvas.scene_of(items.indices)):
            groups = np.unique(self._numbers[rows])
            if len(groups) > 1:
                own = Items(items.indices[rows], items.labels[rows], items.places[rows])
                measured = Groups.measure(own, renumbered(self._numbers[rows]), gap)
                # The choice spares the groups that a class needs for training, which it judges by a few folds.
                folds = min(len(groups) - 1, _FOLDS_WITHIN_A_SCENE)
                validates[groups] = measured.choose_validation(folds, share, self._settings.seed)
        return validates

    def _tested_among(self, is_in_fold: np.ndarray) -> np.ndarray:
        tested = np.flatnonzero(is_in_fold & self._is_tested)
        return tested if len(tested) else np.flatnonzero(is_in_fold)[:1]  # A small sample may miss a whole fold.

    def _training(self, is_free: np.ndarray, sizes: np.ndarray, seed: int, fold: int | None) -> np.ndarray:
        """Return the rows of the training items: a share of these `sizes` of the classes, from the free items."""
        settings, share = self._settings, self._settings.train
        if share is None and self._layout.has_pixel_items:
            share = min(max(_TRAIN_SHARE, _LEAST_TRAIN_PIXELS / sizes.sum()), 1)
        entropy = [TRAIN, settings.seed, seed, fold or 0]
        return training_sample(self._items.labels, np.flatnonzero(is_free), sizes, share, settings.scale, entropy)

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
