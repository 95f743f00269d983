"""A trained model with all that it needs to work on a scene. Loading one never runs code."""

import io
import math
import pickle
import zipfile
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import LogAmplitude, Normalization
from polsweep.errors import InputError
from polsweep.inference.dense import logits_at
from polsweep.inference.logits import probabilities
from polsweep.inference.value_range import ValueRange
from polsweep.models.registry import create_model
from polsweep.polarimetry.bases import Pair
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.records.run_folder import RunFolder
from polsweep.support.storage import FORMAT_VERSION, Place, check_format, write_bytes
from polsweep.user_code import is_reference
from polsweep.user_code.loading import blamed, sources_of
from polsweep.user_code.options import call

# Patches go through a model in batches of about this many pixels: on a CPU, few enough for its cache.
_CPU_BATCH_PIXELS, _DEVICE_BATCH_PIXELS = 2**14, 2**16


class DamagedCheckpointError(InputError):
    pass


def save_tensors(path: Place, content: dict[str, Any]) -> None:
    torch.save({"format_version": FORMAT_VERSION, **content}, file := io.BytesIO())
    write_bytes(path, file.getvalue())


def load_tensors(path: Place) -> dict[str, Any]:
    content = path.read_bytes()
    try:
        # Torch writes checksums, but would load flipped bits as weights.
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise DamagedCheckpointError(f"{path} is damaged, or is not a polsweep checkpoint.") from None
    return check_format(stored, path)


@dataclass
class Predictor:
    """A model of square patches. `config` is the run's settings, and `preprocessing` what was done to its scene.

    Its inputs are complex64 values with `channels` in `basis`, along the last axis. An autoencoder has no `classes`.
    `code` is the reference to a model of the user's. It comes from a job or a flag, never from a checkpoint.
    `pair` has a dual-pol training scene's polarisations in the order of its channels, if its product named them.
    """

    config: dict[str, Any]
    basis: str
    channels: tuple[str, ...]
    patch_size: int
    preprocessing: dict[str, Any]
    classes: tuple[LabelClass, ...]
    normalization: Normalization | LogAmplitude
    code: str | None = None
    pair: Pair | None = None
    value_range: ValueRange | None = None

    def __post_init__(self) -> None:
        options = dict(self.config["model"])
        name, channels = options.pop("name"), len(self.channels)
        sizes: Any = {"in_channels": channels, "num_classes": len(self.classes) or None, "patch_size": self.patch_size}
        if self.code is None:
            real_channels = 0 if self.basis == "S2" else diagonal_channels(channels)
            self.model: nn.Module = create_model(name, **sizes, **options, real_channels=real_channels)
            return
        with blamed(f"Cannot build {name}"):
            self.model = call(self.code, options, **sizes)
        if not isinstance(self.model, nn.Module):
            raise InputError(f"{name} must give a torch.nn.Module, not a {type(self.model).__name__}.")

    def prepare(self, patches: Tensor) -> Tensor:
        """(N, H, W, C) patches as the model's normalised (N, C, H, W) input."""
        return self.normalization(patches).permute(0, 3, 1, 2)

    def batches(self, items: Tensor) -> tuple[Tensor, ...]:
        """`items`, one for each patch, in portions that suit their device."""
        pixels = _CPU_BATCH_PIXELS if items.is_cpu else _DEVICE_BATCH_PIXELS
        # A model that first shrinks its patches says to what.
        return items.split(max(1, pixels // getattr(self.model, "working_side", self.patch_size) ** 2))

    def probabilities(self, values: Tensor, pixels: Tensor) -> Tensor:
        """Float32 (N, classes), from the patches around the flat int64 (N,) `pixels` of (H, W, C) `values`."""
        return probabilities(logits_at(self, values, pixels))

    def save(self, path: Place) -> None:
        digest = self.code and sources_of(self.code).digest
        save_tensors(path, {**asdict(self), "code": digest, "weights": self.model.state_dict()})


def load_predictor(path: Place, code: str | None = None) -> Predictor:
    """The predictor in a run folder or its model file, on the CPU. A model of the user's needs its `code` named."""
    file = path if path.is_file() else RunFolder(path).model_file
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Give the folder of a finished run: CAMPAIGN/runs/RUN_ID.")
    stored = load_tensors(file)
    if "normalization" not in stored:
        raise InputError(f"{file} is not a finished model. Give the run's folder, once the run has finished.")
    weights, name = stored.pop("weights"), stored["config"]["model"]["name"]
    _check_code(code, name, stored.pop("code"))
    kind = LogAmplitude if stored["config"]["data"]["normalize"] == "log-amplitude" else Normalization
    stored["normalization"] = kind(**stored["normalization"])
    stored["classes"] = tuple(LabelClass(**entry) for entry in _current_classes(stored["classes"], file))
    if "value_range" not in stored:
        stored["value_range"] = _range_from_statistics(stored)
    elif stored["value_range"]:
        stored["value_range"] = ValueRange(**stored["value_range"])
    predictor = Predictor(**stored, code=code)
    predictor.model.load_state_dict(weights)
    return predictor


def restyle_classes(file: Place, classes: list[dict[str, Any]]) -> None:
    """Give a stored model the names and colours that its job now has for the classes."""
    with suppress(DamagedCheckpointError):
        save_tensors(file, load_tensors(file) | {"classes": tuple(classes)})


def _current_classes(classes: list[dict[str, Any]], file: Place) -> list[dict[str, Any]]:
    """Return the names and colours that the report uses, if the model still lies in its run's folder."""
    if file.parent.parent.name != "runs":
        return classes
    reported = RunFolder(file.parent).config().get("classes", [])
    return reported if [entry["value"] for entry in reported] == [entry["value"] for entry in classes] else classes


def _range_from_statistics(stored: dict[str, Any]) -> ValueRange | None:
    """Return a wide range around the typical power, for a checkpoint that holds only its normalisation."""
    statistics, kind = stored["normalization"], stored["config"]["data"]["normalize"]
    if isinstance(statistics, LogAmplitude):
        low, high = (10 * math.log10(end) * (2 if stored["basis"] == "S2" else 1) for end in astuple(statistics))
        return ValueRange.around(10 ** ((low + high) / 20), (high - low) / 2 + 6)
    if stored["basis"] == "S2":
        return None
    powers = statistics.mean.real[: diagonal_channels(len(stored["channels"]))]
    typical = {"raw": statistics.std[0], "log": powers.exp().sum(), "zscore": powers.sum()}[kind]
    return ValueRange.around(float(typical), 27)


def _check_code(code: str | None, name: str, digest: str | None) -> None:
    if not is_reference(name):
        if code:
            raise InputError(f"{name} is one of polsweep's own models. Remove --model.")
    elif not is_reference(code):
        raise InputError(f"The model is {name}, and a checkpoint never runs code. Name it with --model FILE.py:NAME.")
    elif (sources_of(str(code)).digest, str(code).rpartition(":")[2]) != (digest, name.rpartition(":")[2]):
        raise InputError(f"{code} is not the {name} that was trained. The run's folder has a copy of that, in code/.")
