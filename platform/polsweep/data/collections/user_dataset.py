"""A torch Dataset of the user's as a collection of patches."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polsweep.data.collections.folders import PatchCollection
from polsweep.data.impossible import mark_impossible
from polsweep.data.labels import UNLABELLED, LabelClass, LabelMap, index_classes
from polsweep.data.labels.label_map import BLANK
from polsweep.data.scene import has_data
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS
from polsweep.user_code.loading import blamed, portable
from polsweep.user_code.options import call


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed every generator for a while.

    Random transforms must draw the same each time, or a run's name would change and nothing would resume.
    """
    import torch

    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                reseed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@dataclass
class _Items:
    """This reader is pickled without its Dataset, which each process that reads from it builds anew."""

    reference: str
    options: dict[str, Any]

    @cached_property
    def dataset(self) -> Any:
        with blamed(f"Cannot build {portable(self.reference)}"), _seeded(0):
            return call(self.reference, self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Items, (self.reference, self.options)

    def pair(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return an item's complex (H, W, C) image, and its target if it has one."""
        name = portable(self.reference)
        with blamed(f"Cannot read item {index} of {name}"), _seeded(1 + index):
            item = self.dataset[index]
            image, target = [*item, None][:2] if isinstance(item, tuple | list) else (item, None)
            image, target = np.asarray(image), None if target is None else np.asarray(target).squeeze()
        if not np.iscomplexobj(image) or image.ndim not in (2, 3):
            raise InputError(
                f"{name} must give a complex (C, H, W) image, alone or with its target; "
                f"item {index} has {image.dtype} {image.shape}."
            )
        return np.moveaxis(image.reshape(-1, *image.shape[-2:]), 0, -1), target

    def image(self, index: int) -> np.ndarray:
        return self.pair(index)[0]


def open_dataset(source: SceneSource, task: str) -> PatchCollection:
    """Return the user's Dataset as a collection. Its labels are (N,) for the image task, and else (N, H, W)."""
    assert source.dataset is not None
    items, name = _Items(source.dataset, source.options or {}), portable(source.dataset)
    with blamed(f"Cannot count the items of {name}"):
        count = len(items.dataset)
    if count < 3:
        raise InputError(f"{name} has {count} item(s), and a split needs at least three. Check data.options.")
    shape = items.image(0).shape
    if not np.array_equal(items.image(0), items.image(0), equal_nan=True):
        raise InputError(f"{name} gives another image each time it is read, so nothing could resume. Seed it by index.")
    channels = source.bands or (CHANNELS["S2"] if shape[2] == 4 else [f"channel {n + 1}" for n in range(shape[2])])
    if len(channels) != shape[2]:
        raise InputError(f"data.bands names {len(channels)} channels, but the images of {name} have {shape[2]}.")
    wanted, targets = () if task == "image" else shape[:2], []
    for index in range(count):
        image, target = items.pair(index)
        if image.shape != shape:
            raise InputError(f"The images of {name} differ in size: item {index} and the first. Crop them alike.")
        if task == "reconstruction":
            valid = has_data(mark_impossible(image.astype(np.complex64), channels))
            target = np.where(valid, np.int16(0), np.int16(UNLABELLED))
        elif target is None or target.shape != wanted or target.dtype.kind not in "iuf" or (target % 1 != 0).any():
            kind = "a class number" if task == "image" else "an (H, W) map of class numbers"
            raise InputError(f"For the {task} task, {name} must give {kind} with each image; item {index} has none.")
        targets.append(target)
    stacked = np.stack(targets)
    labels, classes = (stacked, ()) if task == "reconstruction" else _indexed(stacked, source, name)
    scenes = np.full(count, "")
    return PatchCollection(name, shape[:2], tuple(channels), labels, classes, scenes, None, items.image)


def _indexed(targets: np.ndarray, source: SceneSource, name: str) -> tuple[np.ndarray, tuple[LabelClass, ...]]:
    """Return class indices and classes. Targets are read as a label map is, but a negative one is never a class."""
    values = targets.astype(np.int64)
    values[values < 0] = BLANK
    labels, classes = index_classes(LabelMap(name, values), source.unlabelled, source.classes)
    if len(classes) < 2:
        raise InputError(
            f"The Dataset has {len(classes)} class(es), and at least two are needed. "
            "If 0 is a class, set 'unlabelled: []'."
        )
    return labels, classes
