"""A run's experience as a whole, and its form in a checkpoint."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from polsweep.data.canvas import portions
from polsweep.data.collections.images import LabelledImages
from polsweep.data.opening import open_source
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.inference.experience.familiarity import Examples
from polsweep.inference.experience.footprints import Footprint, Ground

_PATCHES_AT_ONCE = 256


@dataclass(frozen=True)
class HeldOut:
    """A sample of a run's test: int64 (N,) `units` and `labels`, and the model's float32 (N, classes) probabilities."""

    units: Tensor
    labels: Tensor
    probabilities: Tensor


@dataclass(frozen=True)
class Experience:
    """A classifier gains its experience when it is tested.

    Attributes:
        held_out: The predictions on which its probabilities are calibrated.
        footprints: Where it learnt from labels: on each of the job's scenes, and then wherever its starting point did.
        examples: The pixels by which others are judged familiar. A model of a collection has none.
        patch_keys: The int64 (N,) `keys_of_patches` that trained it, if any did.
    """

    held_out: HeldOut
    footprints: list[Footprint]
    examples: Examples | None
    patch_keys: Tensor

    def stored(self) -> dict[str, Any]:
        """Return the experience as tensors and plain values."""
        parts = {"held_out": vars(self.held_out), "examples": self.examples and vars(self.examples)}
        return vars(self) | parts | {"footprints": [each.stored() for each in self.footprints]}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        footprints = [Footprint.restored(each) for each in stored["footprints"]]
        examples = stored["examples"] and Examples(**stored["examples"])
        return cls(HeldOut(**stored["held_out"]), footprints, examples, stored["patch_keys"])


def keys_of_patches(images: LabelledImages, items: np.ndarray) -> Tensor:
    """Return an int64 (N,) number for each of a collection's patches, by which a copy of it is recognised."""
    digests = bytearray()
    for part in portions(len(items), _PATCHES_AT_ONCE):
        for middle_row in images.read(items[part])[:, images.shape[0] // 2]:
            digests += hashlib.blake2b(middle_row.tobytes(), digest_size=8).digest()
    return torch.from_numpy(np.frombuffer(digests, "<i8"))


def footprints_of_whole_scenes(config: dict[str, Any]) -> list[Footprint] | None:
    """Return footprints that cover all of a run's scenes, for a run that has kept none of its own.

    The scenes are read from where the run's config.json says that they were. The result is None if they are gone.
    """
    if not config:
        return None
    keys = {**config["settings"]["data"], **config["origin"]}
    try:
        source = SceneSource.model_validate({key: keys[key] for key in keys.keys() & SceneSource.model_fields.keys()})
        scenes = [open_source(each).scene for each in source.each_scene().values()]
        return [Footprint(Ground.of(scene, source.multilook), None) for scene in scenes]
    except (InputError, ValidationError, OSError):
        return None
