"""One run's trained model, be it a network or a control, as it works on the windows of a scene."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labels import LabelClass
from polsweep.errors import InputError
from polsweep.inference import checkpoint
from polsweep.inference.controls import CONTROL_TYPES, AnyControl, NearestLabelControl
from polsweep.inference.dense import probabilities_at
from polsweep.inference.experience.record import Experience
from polsweep.inference.precision import gpu_arithmetic
from polsweep.inference.predictor import Predictor, TrainedLayer
from polsweep.inference.scene_window import SceneWindow
from polsweep.inference.tiling import blend_tiles
from polsweep.support.storage import Place


@dataclass(frozen=True)
class Member(ABC):
    """A member takes `layers` and gives `classes`, of which an autoencoder has none. `config` is its run's."""

    config: dict[str, Any]
    layers: tuple[TrainedLayer, ...]
    classes: tuple[LabelClass, ...]
    experience: Experience | None

    @property
    @abstractmethod
    def margin(self) -> int:
        """How far beyond a window the member reads."""

    @abstractmethod
    def outputs(self, window: SceneWindow) -> Tensor:
        """Return the (N, classes) probabilities at the window's pixels, or their (N, C) normalised reconstruction."""


@dataclass(frozen=True)
class Network(Member):
    predictor: Predictor

    @classmethod
    def of(cls, predictor: Predictor) -> "Network":
        experience = Experience.restored(predictor.experience) if predictor.experience else None
        return cls(predictor.config, predictor.each_layer, predictor.classes, experience, predictor)

    @property
    def margin(self) -> int:
        size = self.predictor.patch_size
        return size // 2 if self.config["task"] == "pixel" else size

    def outputs(self, window: SceneWindow) -> Tensor:
        self.predictor.model.to(window.values.device)
        precision = self.config.get("train", {}).get("precision", "float32")
        with nullcontext() if window.values.is_cpu else gpu_arithmetic(precision):
            return self._outputs(window)

    def _outputs(self, window: SceneWindow) -> Tensor:
        if self.config["task"] == "pixel":
            return probabilities_at(self.predictor, window.values, window.pixels).cpu()
        blended = blend_tiles(self.predictor, window.values, window.inner, window.corner).cpu()
        return blended[:, torch.from_numpy(window.is_mapped)].T


@dataclass(frozen=True)
class Control(Member):
    classifier: AnyControl

    @property
    def margin(self) -> int:
        return 0 if isinstance(self.classifier, NearestLabelControl) else max(self.classifier.sides) // 2

    def outputs(self, window: SceneWindow) -> Tensor:
        if isinstance(self.classifier, NearestLabelControl):
            return self.classifier.probabilities(self._training_pixels(self.classifier, window))
        by_layer = zip(*map(window.means, self.classifier.sides), strict=True)
        return self.classifier.probabilities([torch.stack(means, 1) for means in by_layer]).float()

    def _training_pixels(self, classifier: NearestLabelControl, window: SceneWindow) -> np.ndarray:
        """Return the window's pixels on the canvas of the training scenes."""
        assert self.experience is not None
        centres = np.argwhere(window.is_mapped) + window.corner + 0.5
        for number, footprint in enumerate(self.experience.footprints):
            for alignment in window.lookup.alignments(footprint.ground):
                places = np.floor(alignment.to_training(centres))
                if ((places >= 0) & (places < footprint.ground.shape)).all():
                    return classifier.canvas.pixels_at(number, *places.astype(int).T)
        raise InputError(
            "nearest-label knows only where its training pixels lay, so it maps only its training scene or a part of "
            "that. Give that scene with the job's --crop, or choose another --arm."
        )


def save_control(
    path: Place,
    classifier: AnyControl,
    config: dict[str, Any],
    layers: Sequence[TrainedLayer],
    classes: Sequence[LabelClass],
    experience: Experience,
) -> None:
    state = {field.name: getattr(classifier, field.name) for field in fields(classifier)}
    described = {"layers": list(map(asdict, layers)), "classes": list(map(asdict, classes))}
    checkpoint.save_tensors(path, {"control": state, "config": config, "experience": experience.stored(), **described})


def load_member(path: Place, code: str | None = None) -> Member:
    """Return the model of a finished run's folder, or of its model.pt. A user's model needs its `code`."""
    file = checkpoint.model_file_of(path)
    stored = checkpoint.load_tensors(file)
    if "control" not in stored:
        return Network.of(checkpoint.restore_predictor(stored, file, code))
    classifier = CONTROL_TYPES[stored["config"]["model"]["name"]](**stored["control"])
    layers, classes = checkpoint.stored_layers(stored), checkpoint.stored_classes(stored, file)
    return Control(stored["config"], layers, classes, Experience.restored(stored["experience"]), classifier)
