"""A collection of labelled patches, ready for training."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from polsweep.data.collections.folders import PatchCollection, open_collection, open_named_collection
from polsweep.data.collections.user_dataset import open_dataset
from polsweep.data.named.datasets import DATASETS
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.support.memory import memory_allowance

_PATCHES_AT_ONCE = 256


@dataclass(frozen=True)
class LabelledImages(PatchCollection):
    """These patches are ready for training.

    `patches` holds all of them as complex64 (N, H, W, channels), or is None if they are too many and stay on disk.
    """

    patches: np.ndarray | None
    digest: str
    basis: str = "S2"

    def read(self, indices: Iterable[int]) -> np.ndarray:
        return super().read(indices) if self.patches is None else self.patches[list(indices)]

    def window(self, size: int) -> tuple[slice, slice]:
        """Return the rows and columns of a patch's central square."""
        top, left = ((side - size) // 2 for side in self.shape)
        return slice(top, top + size), slice(left, left + size)

    def centre(self, size: int) -> np.ndarray:
        """Return the (size, size) flat indices, within a patch, of the central square's pixels."""
        return np.arange(self.shape[0] * self.shape[1]).reshape(self.shape)[self.window(size)]


def _open(source: SceneSource, task: str) -> PatchCollection:
    known = {"unlabelled"} | ({"dataset", "options", "bands", "classes"} if source.dataset else {"name", "path"})
    if others := source.model_dump(exclude_defaults=True, exclude_none=True, exclude=known):
        raise InputError(f"A collection of patches is read as it is. Remove data.{min(others)}.")
    if source.dataset:
        return open_dataset(source, task)
    if source.name and not DATASETS[source.name].is_collection:
        raise InputError(f"{source.name} is a scene, not a collection of patches. Use task: pixel or segmentation.")
    if source.path:
        return open_collection(source.path, unlabelled=source.unlabelled)
    return open_named_collection(str(source.name), source.unlabelled)


def load_images(source: SceneSource, task: str = "image") -> LabelledImages:
    found = _open(source, task)
    if task == "image" and len(found.classes) < 2:
        raise InputError(f"The patches have {len(found.classes)} class(es), and two are needed. Check 'unlabelled'.")
    shape = (len(found), *found.shape, len(found.channels))
    patches = np.empty(shape, np.complex64) if 8 * np.prod(shape) <= memory_allowance() else None
    places = None if found.positions is None else found.positions.tolist()
    facts = [shape, found.channels, [entry.value for entry in found.classes], found.scenes.tolist(), places]
    digest = hashlib.sha256(json.dumps(facts).encode() + found.labels.astype("<i2").tobytes())
    for start in range(0, len(found), _PATCHES_AT_ONCE):
        some = found.read(range(start, min(start + _PATCHES_AT_ONCE, len(found))))
        digest.update(some.tobytes())
        if patches is not None:
            patches[start : start + len(some)] = some
    return LabelledImages(**vars(found), patches=patches, digest=digest.hexdigest())
