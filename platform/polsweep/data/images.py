"""A collection of labelled patches, ready for training."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polsweep.data.collection import open_collection, open_named_collection
from polsweep.data.datasets import DATASETS
from polsweep.data.labelled import memory_allowance
from polsweep.data.labels import LabelClass
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

_PATCHES_AT_ONCE = 256


@dataclass(frozen=True)
class LabelledImages:
    """The fields are `PatchCollection`'s. `patches` is complex64 (N, H, W, channels), or reads them if too many."""

    patches: np.ndarray | Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, int]
    channels: tuple[str, ...]
    labels: np.ndarray
    classes: tuple[LabelClass, ...]
    scenes: np.ndarray
    positions: np.ndarray | None
    digest: str
    basis: str = "S2"

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self.patches(indices) if callable(self.patches) else self.patches[indices]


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
    return LabelledImages(
        found.read if patches is None else patches,
        found.shape,
        found.channels,
        found.labels,
        found.classes,
        found.scenes,
        found.positions,
        digest.hexdigest(),
    )
