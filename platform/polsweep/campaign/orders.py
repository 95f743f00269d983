"""From a run's settings to an order for it: its data, its name and its folder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polsweep.data.labelled import LabelledScene, load_labelled_scene
from polsweep.data.labels import read_integer_map
from polsweep.data.splits import Split, block_regions, check_mask, draw_split
from polsweep.errors import InputError
from polsweep.models.registry import MODELS
from polsweep.training.folder import RunFolder
from polsweep.training.settings import RESULTS_VERSION, RunSettings


def fingerprint(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Order:
    """A run to bring to its end. `identity` is all that decides its result, and its hash the run's name."""

    settings: RunSettings
    identity: dict[str, Any]
    folder: RunFolder
    test: bool
    scene: LabelledScene
    split: Split

    @property
    def run_id(self) -> str:
        return self.folder.path.name

    def settled(self) -> bool:
        result = self.folder.result()
        return result is not None and result.settles(self.test)

    def prepare_folder(self) -> None:
        self.folder.clear_failure()
        self.folder.write_config(
            self.identity
            | {
                "origin": self.settings.data.origin(),
                "classes": [vars(entry) for entry in self.scene.classes],
                "items": {part: len(items) for part, items in vars(self.split).items()},
            }
        )


class OrderBook:
    """Makes orders, reading each scene and drawing each split once."""

    def __init__(self, campaign: Path) -> None:
        self._runs = campaign / "runs"
        self._scenes: dict[str, LabelledScene] = {}
        self._regions: dict[tuple[str, str], tuple[np.ndarray | None, str | None]] = {}
        self._splits: dict[tuple[str, str, int], Split] = {}

    def order(self, settings: RunSettings, test: bool) -> Order:
        source = settings.data.source()
        scene_key = source.model_dump_json()
        if scene_key not in self._scenes:
            self._scenes[scene_key] = load_labelled_scene(source)
        scene, key = self._scenes[scene_key], (scene_key, settings.split.model_dump_json())
        if key not in self._regions:
            self._regions[key] = _regions(scene, settings)
        regions, mask_digest = self._regions[key]
        if (*key, settings.seed) not in self._splits:
            split = draw_split(scene.labels, regions, settings.split, settings.seed)
            _check_parts(split, settings)
            self._splits[*key, settings.seed] = split
        identity = {
            "settings": settings.used(),
            "data": {"scene": scene.digest, "mask": mask_digest},
            "versions": {"training": RESULTS_VERSION, "model": MODELS[settings.model["name"]].results_version},
        }
        folder = RunFolder(self._runs / fingerprint(identity))
        return Order(settings, identity, folder, test, scene, self._splits[*key, settings.seed])


def _regions(scene: LabelledScene, settings: RunSettings) -> tuple[np.ndarray | None, str | None]:
    split = settings.split
    if split.path is not None:
        mask = check_mask(read_integer_map(split.path), scene.labels, split)
        return mask, hashlib.sha256(mask.tobytes()).hexdigest()
    return (block_regions(scene.labels, split) if split.kind == "blocks" else None), None


def _check_parts(split: Split, settings: RunSettings) -> None:
    advice = {
        "blocks": f"The labels lie too close together for blocks {settings.split.buffer} pixels apart. "
        "Use a smaller data.patch_size or split.block_size, or draw the regions yourself with 'kind: mask'.",
        "random": "Lower split.train and split.val.",
        "mask": f"Mark labelled pixels with 1 (training) and 3 (test) in {settings.split.path}.",
    }
    for part, items in (("training", split.train), ("test", split.test)):
        if not len(items):
            raise InputError(f"The split leaves no {part} pixels. {advice[settings.split.kind]}")
