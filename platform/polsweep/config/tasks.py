"""What each task allows, and its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TaskDefaults:
    """The first of `normalizations` and of `losses` is the default."""

    model: str
    patch_size: int | None
    normalizations: tuple[str, ...]
    losses: tuple[str, ...]
    train: Mapping[str, Any]


_INPUTS, _TILE_LOSSES = ("log", "zscore", "log-amplitude", "raw"), ("focal", "ce", "poly", "mse")
PATCH_INPUTS = ("log-amplitude", "zscore", "raw")
_PIXEL_TRAINING = {"lr": 4e-3, "weight_decay": 0.2, "flips": True}
_TILE_TRAINING = {"batch_size": 16, "keep": "lowest-loss", "clip_norm": 2.5, "class_weights": "balanced"}
TASKS = {
    "pixel": TaskDefaults("cv-cpkan", 16, _INPUTS, ("poly", "ce", "mse", "focal"), _PIXEL_TRAINING),
    "image": TaskDefaults("resnet", None, PATCH_INPUTS, _TILE_LOSSES, _TILE_TRAINING),
    "segmentation": TaskDefaults("unet", 64, _INPUTS, _TILE_LOSSES, _TILE_TRAINING),
    "reconstruction": TaskDefaults(
        "autoencoder", 64, ("log-amplitude",), ("mse",), {"batch_size": 16, "keep": "lowest-loss", "weight_decay": 0}
    ),
}
