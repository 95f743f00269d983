"""A collection of labelled patches, ready for training."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from polsweep.data.collection import PatchCollection, open_collection, open_named_collection
from polsweep.data.datasets import DATASETS
from polsweep.data.labelled import memory_allowance
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

_PATCHES_AT_ONCE = 256


@dataclass(frozen=True)
class LabelledImages(PatchCollection):
    """`patches` is all of them as complex64 (N, H, W, channels), or None if they are too many and stay on disk."""

    patches: np.ndarray | None
    digest: str
    basis: str = "S2"

    def read(self, indices: Iterable[int]) -> np.ndarray:
        return super().read(indices) if self.patches is None else self.patches[list(indices)]


def load_images(source: SceneSource) -> LabelledImages:
    if source.model_dump(exclude_defaults=True, exclude={"name", "path"}):
        raise InputError("The image task reads a collection of patches as it is. Give only data.path or data.name.")
    if source.name and not DATASETS[source.name].is_collection:
        raise InputError(f"{source.name} is a scene, not a collection of patches. Use task: pixel or segmentation.")
    found = open_collection(source.path) if source.path else open_named_collection(str(source.name))
    shape = (len(found), *found.shape, len(found.channels))
    patches = np.empty(shape, np.complex64) if 8 * np.prod(shape) <= memory_allowance() else None
    places = None if found.positions is None else found.positions.tolist()
    facts = [shape, found.channels, found.labels.tolist(), found.scenes.tolist(), places]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for start in range(0, len(found), _PATCHES_AT_ONCE):
        some = found.read(range(start, min(start + _PATCHES_AT_ONCE, len(found))))
        digest.update(some.tobytes())
        if patches is not None:
            patches[start : start + len(some)] = some
    return LabelledImages(**vars(found), patches=patches, digest=digest.hexdigest())
