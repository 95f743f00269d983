"""Every model by name. A model's code, and torch with it, loads only when the model is built."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from polsweep.errors import InputError, suggest
from polsweep.models.baselines.entries import BASELINES
from polsweep.models.cpkan.options import CpkanOptions
from polsweep.models.entry import ModelEntry
from polsweep.models.multiview.options import MultiviewOptions
from polsweep.models.options import Inputs
from polsweep.models.polyphase.options import AutoencoderOptions, PolyphaseOptions

if TYPE_CHECKING:
    from torch import nn

MODELS = {
    "cv-cpkan": ModelEntry(
        "Complex-valued convolutional Kolmogorov–Arnold network, with its CNN and real ablations",
        CpkanOptions,
        "polsweep.models.cpkan.network:Cpkan",
        tasks=("pixel",),
        results_version=1,
    ),
    "resnet": ModelEntry(
        "Shift-invariant residual classifier with polyphase sampling, complex or real",
        PolyphaseOptions,
        "polsweep.models.polyphase.networks:ResNet",
        tasks=("image", "pixel"),
        results_version=1,
        space="polyphase",
    ),
    "unet": ModelEntry(
        "Shift-equivariant UNet with polyphase sampling, complex or real",
        PolyphaseOptions,
        "polsweep.models.polyphase.networks:UNet",
        tasks=("segmentation",),
        results_version=1,
        space="polyphase",
    ),
    "autoencoder": ModelEntry(
        "Shift-equivariant autoencoder with polyphase sampling, complex or real",
        AutoencoderOptions,
        "polsweep.models.polyphase.networks:Autoencoder",
        tasks=("reconstruction",),
        results_version=1,
        space="polyphase",
    ),
    "multiview": ModelEntry(
        "Ensemble of small real networks that pool or convolve a pixel's surroundings at several grains",
        MultiviewOptions,
        "polsweep.models.multiview.network:Multiview",
        tasks=("pixel",),
        results_version=1,
        defaults={
            "data.patch_size": 31,
            "train.epochs": 40,
            "train.batch_size": 64,
            "train.lr": 5e-3,
            "train.weight_decay": 0.5,
            "train.loss": "ce",
            "train.label_smoothing": 0.1,
            "train.flips": False,
            "train.keep": "last",
        },
        reads_raw=True,
        is_ensemble=True,
    ),
    **BASELINES,
}


def find_model(name: str, option_names: list[str]) -> ModelEntry:
    """The entry for `name`, which must know all of `option_names`."""
    if name not in MODELS:
        raise InputError(f"unknown model '{name}'. {suggest(name, MODELS)}")
    known = [field.name for field in fields(MODELS[name].options)]
    for option in option_names:
        if option not in known:
            raise InputError(f"{name} has no option '{option}'. {suggest(option, known)}")
    return MODELS[name]


def create_model(
    name: str,
    *,
    in_channels: int,
    num_classes: int | None,
    patch_size: int = 16,
    real_channels: int = 0,
    **options: Any,
) -> "nn.Module":
    """Build a model on its tuned path, with the paper's sizes unless `options` say otherwise.

    It takes complex64 (N, in_channels, H, W). cv-cpkan needs H = W = `patch_size` and returns (N, num_classes) logits,
    complex unless the model is real. The others take any size: resnet returns real (N, num_classes) logits, unet real
    (N, num_classes, H, W) logits, and autoencoder (`num_classes=None`) a complex tensor like its input.
    A real model drops the imaginary parts of the first `real_channels` channels.
    """
    entry = find_model(name, list(options))
    settings = entry.options(**options)
    settings.check_patch_size(patch_size)
    return resolve_name(entry.module)(Inputs(in_channels, num_classes, patch_size, real_channels), settings)
