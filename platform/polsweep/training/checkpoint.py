"""A trained model with all that it needs to classify a scene. Loading one never runs code."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import Normalization, diagonal_channels
from polsweep.data.patches import gather_patches
from polsweep.errors import InputError
from polsweep.models.registry import create_model
from polsweep.storage import FORMAT_VERSION, check_format, replacing
from polsweep.training.folder import RunFolder
from polsweep.training.losses import probabilities

# Patches go through a model in batches of about this many pixels: small enough for a CPU's cache.
_BATCH_PIXELS = {"cpu": 2**14}
_DEVICE_BATCH_PIXELS = 2**18


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def load_tensors(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            return check_format(torch.load(file, map_location="cpu", weights_only=True), path)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, IndexError, KeyError):
            raise InputError(f"{path} is damaged, or is not a polsweep checkpoint.") from None


@dataclass
class Classifier:
    """A model of patches. `config` is the run's settings, and `preprocessing` what was done to its scene."""

    config: dict[str, Any]
    basis: str
    preprocessing: dict[str, Any]
    classes: tuple[LabelClass, ...]
    normalization: Normalization

    def __post_init__(self) -> None:
        channels = len(self.normalization.mean)
        self.patch_size: int = self.config["data"]["patch_size"]
        self.model: nn.Module = create_model(
            **self.config["model"],
            in_channels=channels,
            num_classes=len(self.classes),
            patch_size=self.patch_size,
            real_channels=diagonal_channels(channels),
        )

    def inputs(self, matrices: Tensor, pixels: Tensor) -> Tensor:
        """Normalised complex64 (N, n, size, size) patches around the flat int64 (N,) `pixels` of (H, W, n) matrices."""
        return self.normalization(gather_patches(matrices, pixels, self.patch_size)).permute(0, 3, 1, 2)

    @torch.no_grad()
    def logits(self, matrices: Tensor, pixels: Tensor) -> Tensor:
        """The (N, classes) outputs at `pixels`, in evaluation mode. Model and tensors share a device."""
        self.model.eval()
        batch = max(1, _BATCH_PIXELS.get(matrices.device.type, _DEVICE_BATCH_PIXELS) // self.patch_size**2)
        return torch.cat([self.model(self.inputs(matrices, some)) for some in pixels.split(batch)])

    def probabilities(self, matrices: Tensor, pixels: Tensor) -> Tensor:
        """The float32 (N, classes) probabilities at `pixels`."""
        return probabilities(self.logits(matrices, pixels))

    def save(self, path: Path) -> None:
        save_tensors(path, {**asdict(self), "weights": self.model.state_dict()})


def load_classifier(path: Path) -> Classifier:
    """The classifier in a run folder or its model file, on the CPU."""
    file = RunFolder(path).model_file if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Give the folder of a finished run: CAMPAIGN/runs/RUN_ID.")
    stored = load_tensors(file)
    if "normalization" not in stored:
        raise InputError(f"{file} is not a finished model. Give the run's folder, once the run has finished.")
    classes = tuple(LabelClass(**entry) for entry in stored["classes"])
    normalization = Normalization(**stored["normalization"])
    classifier = Classifier(stored["config"], stored["basis"], stored["preprocessing"], classes, normalization)
    classifier.model.load_state_dict(stored["weights"])
    return classifier
