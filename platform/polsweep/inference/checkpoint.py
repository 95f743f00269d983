"""The files that hold a trained model or a run's state. Loading one never runs code."""

import io
import math
import pickle
import zipfile
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any

import torch

from polsweep.data.labelled import LabelClass
from polsweep.data.normalization import LogAmplitude, Normalization, StackNormalization
from polsweep.errors import InputError
from polsweep.inference.predictor import Predictor, TrainedLayer
from polsweep.inference.value_range import ValueRange
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.records.run_folder import RunFolder
from polsweep.support.storage import FORMAT_VERSION, Place, check_format, write_bytes
from polsweep.user_code import is_reference
from polsweep.user_code.loading import sources_of


class DamagedCheckpointError(InputError):
    pass


def save_tensors(path: Place, content: dict[str, Any]) -> None:
    """Write tensors and plain values to `path`, atomically and with the format's version."""
    torch.save({"format_version": FORMAT_VERSION, **content}, file := io.BytesIO())
    write_bytes(path, file.getvalue())


def load_tensors(path: Place) -> dict[str, Any]:
    """Return what `save_tensors` wrote, on the CPU. Raise `DamagedCheckpointError` if it cannot be trusted."""
    content = path.read_bytes()
    try:
        # Torch writes checksums, but would load flipped bits as weights.
        if zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise zipfile.BadZipFile
        stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
        raise DamagedCheckpointError(f"{path} is damaged, or is not a polsweep checkpoint.") from None
    return check_format(stored, path)


def save_predictor(predictor: Predictor, path: Place) -> None:
    """Write a predictor to a model file. Of a user's code, only its digest is stored."""
    digest = sources_of(predictor.code).digest if predictor.code else None
    save_tensors(path, {**asdict(predictor), "code": digest, "weights": predictor.model.state_dict()})


def load_predictor(path: Place, code: str | None = None) -> Predictor:
    """Return a stored predictor, on the CPU.

    Args:
        path: The folder of a finished run, or its model.pt.
        code: For a user's model, its FILE.py:NAME. It must be the code that was trained.
    """
    file = path if path.is_file() else RunFolder(path).model_file
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Give the folder of a finished run: CAMPAIGN/runs/RUN_ID.")
    stored = load_tensors(file)
    if "normalization" not in stored:
        raise InputError(f"{file} is not a finished model. Give the run's folder, once the run has finished.")
    weights, name = stored.pop("weights"), stored["config"]["model"]["name"]
    _check_code(code, name, stored.pop("code"))
    kind = LogAmplitude if stored["config"]["data"]["normalize"] == "log-amplitude" else Normalization
    if "sizes" in (statistics := stored["normalization"]):
        layers = tuple(kind(**layer) for layer in statistics["layers"])
        stored["normalization"] = StackNormalization(statistics["sizes"], layers)
    else:
        stored["normalization"] = kind(**statistics)
    stored["layers"] = tuple(
        TrainedLayer(**layer | {"value_range": layer["value_range"] and ValueRange(**layer["value_range"])})
        for layer in stored.get("layers", ())
    )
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
