"""A trained model with all that it needs to work on a scene. Loading one never runs code."""

import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import LogAmplitude, Normalization, diagonal_channels
from polsweep.data.patches import gather_patches
from polsweep.errors import InputError
from polsweep.models.registry import create_model
from polsweep.storage import FORMAT_VERSION, check_format, replacing
from polsweep.training.folder import RunFolder
from polsweep.training.losses import probabilities

# Patches go through a model in batches of about this many pixels: on a CPU, few enough for its cache.
_CPU_BATCH_PIXELS, _DEVICE_BATCH_PIXELS = 2**14, 2**18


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
class Predictor:
    """A model of square patches. `config` is the run's settings, and `preprocessing` what was done to its scene.

    Its inputs are complex64 values with `channels` in `basis`, along the last axis. An autoencoder has no `classes`.
    """

    config: dict[str, Any]
    basis: str
    channels: tuple[str, ...]
    patch_size: int
    preprocessing: dict[str, Any]
    classes: tuple[LabelClass, ...]
    normalization: Normalization | LogAmplitude

    def __post_init__(self) -> None:
        self.model: nn.Module = create_model(
            **self.config["model"],
            in_channels=len(self.channels),
            num_classes=len(self.classes) or None,
            patch_size=self.patch_size,
            real_channels=0 if self.basis == "S2" else diagonal_channels(len(self.channels)),
        )

    def prepare(self, patches: Tensor) -> Tensor:
        """(N, H, W, C) patches as the model's normalised (N, C, H, W) input."""
        return self.normalization(patches).permute(0, 3, 1, 2)

    def batches(self, items: Tensor) -> tuple[Tensor, ...]:
        """`items`, one for each patch, in portions that suit their device."""
        pixels = _CPU_BATCH_PIXELS if items.is_cpu else _DEVICE_BATCH_PIXELS
        return items.split(max(1, pixels // self.patch_size**2))

    @torch.no_grad()
    def probabilities(self, values: Tensor, pixels: Tensor) -> Tensor:
        """Float32 (N, classes), from the patches around the flat int64 (N,) `pixels` of (H, W, C) `values`."""
        self.model.eval()
        patches = (gather_patches(values, some, self.patch_size) for some in self.batches(pixels))
        return torch.cat([probabilities(self.model(self.prepare(some))) for some in patches])

    def save(self, path: Path) -> None:
        save_tensors(path, {**asdict(self), "weights": self.model.state_dict()})


def load_predictor(path: Path) -> Predictor:
    """The predictor in a run folder or its model file, on the CPU."""
    file = RunFolder(path).model_file if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Give the folder of a finished run: CAMPAIGN/runs/RUN_ID.")
    stored = load_tensors(file)
    if "normalization" not in stored:
        raise InputError(f"{file} is not a finished model. Give the run's folder, once the run has finished.")
    weights = stored.pop("weights")
    kind = LogAmplitude if stored["config"]["data"]["normalize"] == "log-amplitude" else Normalization
    stored["normalization"] = kind(**stored["normalization"])
    stored["classes"] = tuple(LabelClass(**entry) for entry in stored["classes"])
    predictor = Predictor(**stored)
    predictor.model.load_state_dict(weights)
    return predictor
