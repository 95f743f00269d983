"""Every built-in model by name. A model's code, and torch with it, loads only when the model is built."""

from dataclasses import fields
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from polsweep.errors import InputError, suggest
from polsweep.models.entry import ModelEntry
from polsweep.models.options import Inputs

if TYPE_CHECKING:
    from torch import nn

# Each of these modules has a dictionary `ENTRIES`, from names to `ModelEntry`s, and imports no torch.
_ENTRY_MODULES = [
    "polsweep.models.cpkan.options",
    "polsweep.models.polyphase.options",
    "polsweep.models.multiview.options",
    "polsweep.models.baselines.entries",
]


def _collect_entries(modules: list[str]) -> dict[str, ModelEntry]:
    entries: dict[str, ModelEntry] = {}
    for module in modules:
        for name, entry in import_module(module).ENTRIES.items():
            if name in entries:
                raise ValueError(f"{module} registers the model '{name}' a second time")
            entries[name] = entry
    return entries


MODELS = _collect_entries(_ENTRY_MODULES)


def find_model(name: str, option_names: list[str]) -> ModelEntry:
    """Return the entry for `name`. Raise `InputError` if there is none, or if it lacks one of the `option_names`."""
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
    layer_sizes: tuple[int, ...] = (),
    **options: Any,
) -> "nn.Module":
    """Build a built-in model, with its paper's sizes unless `options` say otherwise.

    Every model takes complex64 (N, in_channels, H, W). Those of the pixel task need H = W = `patch_size`, and return
    (N, num_classes) logits, which are complex for a complex cv-cpkan. The polyphase networks take any size: resnet
    returns real (N, num_classes) logits, unet real (N, num_classes, H, W) logits, and autoencoder a complex tensor
    like its input.

    Args:
        name: One of those that `polsweep list models` prints.
        in_channels: The complex channels of a pixel.
        num_classes: The number of classes, or None for the autoencoder.
        patch_size: The side of a patch.
        real_channels: How many of the first channels have no imaginary part. A real model drops those parts.
        layer_sizes: The channels of each layer, if the input is a stack.
        **options: The keys of a job's `model` section.

    Raises:
        InputError: If the name, an option or the patch size is not valid.

    Example:
        >>> import torch
        >>> model = create_model("cv-cpkan", in_channels=6, num_classes=15, patch_size=8, grid_size=3)
        >>> model(torch.randn(2, 6, 8, 8, dtype=torch.complex64)).shape
        torch.Size([2, 15])
    """
    entry = find_model(name, list(options))
    settings = entry.options(**options)
    settings.check_patch_size(patch_size)
    inputs = Inputs(in_channels, num_classes, patch_size, real_channels, layer_sizes)
    return resolve_name(entry.module)(inputs, settings)
