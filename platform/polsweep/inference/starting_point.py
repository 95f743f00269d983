"""Starts a new model from a trained one's weights."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labels import LabelClass
from polsweep.data.labels.matching import Legend
from polsweep.errors import InputError
from polsweep.inference import checkpoint
from polsweep.inference.chosen_runs import config_beside
from polsweep.inference.class_matching import find_classes
from polsweep.inference.experience.footprints import Footprint
from polsweep.inference.experience.record import Experience, footprints_of_whole_scenes
from polsweep.inference.predictor import Predictor, TrainedLayer
from polsweep.support.phrases import listed
from polsweep.support.storage import Place

_ENCODER = "encoder."
_WITH_THE_ENCODER = {"resnet", "unet", "autoencoder"}


@dataclass(frozen=True)
class StartingPoint:
    """A trained run, as it travels to the workers. They need no access to its folder.

    Attributes:
        content: Its model.pt.
        digest: A checksum of all that it gives a new run: its weights, its normalisation and its classes.
        config: Its settings.
        classes: Its classes, under their latest names.
        footprints: Where it learnt from labels, or None if that is unknown.
        data_digest: The checksum of its data, if it still lies in its campaign.
        patch_keys: The int64 (N,) keys of the patches of a collection that trained it.
    """

    content: bytes
    digest: str
    config: dict[str, Any]
    classes: tuple[LabelClass, ...]
    footprints: list[Footprint] | None
    data_digest: str | None
    patch_keys: np.ndarray

    @classmethod
    def read(cls, path: Place) -> Self:
        """Return the starting point in a finished run's folder, or in its model.pt."""
        file = checkpoint.model_file_of(path)
        stored = checkpoint.read_tensors(content := file.read_bytes(), file)
        if "normalization" not in stored:
            raise InputError(f"{file} holds no finished network, so nothing can start from it.")
        classes, digest = checkpoint.stored_classes(stored, file), hashlib.sha256()
        for part in _flattened([stored["weights"], stored["normalization"], [entry.value for entry in classes]]):
            digest.update(part)
        footprints: list[Footprint] | None = []
        patch_keys, beside = np.zeros(0, np.int64), config_beside(file)
        if stored.get("experience"):
            experience = Experience.restored(stored["experience"])
            footprints, patch_keys = experience.footprints, experience.patch_keys.numpy()
        elif classes:
            footprints = footprints_of_whole_scenes(beside)
        data_digest = beside["checksums"]["scene"] if beside else None
        return cls(content, digest.hexdigest(), stored["config"], classes, footprints, data_digest, patch_keys)

    def has_classes(self, classes: tuple[LabelClass, ...]) -> bool:
        """Return whether these are its own classes in its own order, so that its head serves them."""
        return len(classes) == len(self.classes) and find_classes(self.classes, Legend(classes)) == [
            *range(len(classes))
        ]

    def apply(self, predictor: Predictor) -> None:
        """Give a new predictor the weights that fit it. Raise `InputError` if it is another network.

        It also gets the normalisation that those weights are used to, unless its scene is calibrated otherwise.
        """
        stored = checkpoint.read_tensors(self.content, Path("model.pt"))
        layers, weights = checkpoint.stored_layers(stored), stored["weights"]
        _check_inputs(self.config, layers, predictor)
        own, names = predictor.model.state_dict(), {each["model"]["name"] for each in (self.config, predictor.config)}
        if len(names) == 1:
            wanted = set(own) if self.has_classes(predictor.classes) else set(own) - _head(predictor)
        elif names <= _WITH_THE_ENCODER:
            wanted = {name for name in own if name.startswith(_ENCODER)}
            weights = {name: value for name, value in weights.items() if name.startswith(_ENCODER)}
        else:
            theirs = self.config["model"]["name"]
            raise InputError(
                f"It is a {theirs}, and cannot start a {predictor.config['model']['name']}. Set model.name."
            )
        if set(weights) - set(own) or any(
            name not in weights or weights[name].shape != own[name].shape for name in wanted
        ):
            raise InputError(
                f"Its weights have other shapes than this job's model. {_differences(self.config, predictor)}"
            )
        predictor.model.load_state_dict({name: weights[name] for name in wanted}, strict=False)
        if all(map(_is_calibrated_alike, layers, predictor.each_layer)):
            predictor.normalization = checkpoint.stored_normalization(stored)


def _flattened(tree: Any) -> list[bytes]:
    if isinstance(tree, Tensor):
        return [repr(tuple(tree.shape)).encode(), tree.contiguous().flatten().view(torch.uint8).numpy().tobytes()]
    if isinstance(tree, dict):
        tree = [[key, tree[key]] for key in sorted(tree)]
    return (
        [part for each in tree for part in _flattened(each)]
        if isinstance(tree, list | tuple)
        else [repr(tree).encode()]
    )


def _head(predictor: Predictor) -> set[str]:
    """Return the names of the weights whose shapes depend on the number of classes."""
    with torch.random.fork_rng(devices=[]):
        wider = replace(predictor, classes=(*predictor.classes, predictor.classes[0])).model.state_dict()
    own = predictor.model.state_dict()
    return {name for name, value in own.items() if name not in wider or wider[name].shape != value.shape}


def _check_inputs(config: dict[str, Any], layers: tuple[TrainedLayer, ...], predictor: Predictor) -> None:
    def kinds(each: tuple[TrainedLayer, ...]) -> list[str]:
        return [f"{layer.basis} ({', '.join(layer.channels)})" for layer in each]

    if (theirs := config["data"]["normalize"]) != predictor.config["data"]["normalize"]:
        raise InputError(f"Its inputs were normalised otherwise. Set data.normalize to {theirs}.")
    if kinds(layers) != kinds(predictor.each_layer):
        raise InputError(
            f"It takes {listed(kinds(layers))}, and this job's data is {listed(kinds(predictor.each_layer))}."
        )
    for old, new in zip(layers, predictor.each_layer, strict=True):
        if old.pair and new.pair and tuple(old.pair) != tuple(new.pair):
            raise InputError(f"It takes {'-'.join(old.pair)}, and this job's data is {'-'.join(new.pair)}.")


def _differences(config: dict[str, Any], predictor: Predictor) -> str:
    """Return advice on the settings in which the new run differs from the trained one."""
    options = {key: value for key, value in config["model"].items() if key != "name"}
    changes = [f"model.{key}: {value}" for key, value in options.items() if predictor.config["model"].get(key) != value]
    if (size := config["data"].get("patch_size")) != predictor.config["data"].get("patch_size"):
        changes.append(f"data.patch_size: {size}")
    return f"It was trained with {listed(changes)}." if changes else "Give the job the same model."


def _is_calibrated_alike(old: TrainedLayer, new: TrainedLayer) -> bool:
    if not (old.value_range and new.value_range):
        return True
    medians = np.array(new.value_range.percentiles)[None, :, 2]
    try:
        old.value_range.check(medians, new.value_range.pixels, new.channels)
    except InputError:
        return False
    return True
