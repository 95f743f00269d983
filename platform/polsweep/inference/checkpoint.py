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
from polsweep.data.normalization import AnyNormalization, LogAmplitude, Normalization, StackNormalization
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
    return read_tensors(path.read_bytes(), path)


def read_tensors(content: bytes, path: Place) -> dict[str, Any]:
    """Return what `load_tensors` would for a file with this `content`."""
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
    file = model_file_of(path)
    return restore_predictor(load_tensors(file), file, code)


def model_file_of(path: Place) -> Place:
    """Return the model file of a run's folder, or the file itself."""
    file = path if path.is_file() else RunFolder(path).model_file
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Give a campaign's folder, or that of a finished run: CAMPAIGN/runs/RUN_ID."
        )
    return file


def restore_predictor(stored: dict[str, Any], file: Place, code: str | None) -> Predictor:
    """Return the predictor of what `load_tensors` gave for a `file`."""
    if "normalization" not in stored:
        raise InputError(f"{file} is not a finished model. Give the run's folder, once the run has finished.")
    _check_code(code, stored["config"]["model"]["name"], stored["code"])
    restored: dict[str, Any] = {
        "normalization": stored_normalization(stored),
        "layers": stored_layers(stored) if stored.get("layers") else (),
        "classes": stored_classes(stored, file),
        "value_range": _stored_range(stored),
        "code": code,
    }
    predictor = Predictor(**{key: value for key, value in stored.items() if key != "weights"} | restored)
    predictor.model.load_state_dict(stored["weights"])
    return predictor


def stored_normalization(stored: dict[str, Any]) -> AnyNormalization:
    kind = LogAmplitude if stored["config"]["data"]["normalize"] == "log-amplitude" else Normalization
    if "sizes" in (statistics := stored["normalization"]):
        return StackNormalization(statistics["sizes"], tuple(kind(**layer) for layer in statistics["layers"]))
    return kind(**statistics)


def stored_layers(stored: dict[str, Any]) -> tuple[TrainedLayer, ...]:
    """Return the layers that a stored model takes, as `Predictor.each_layer` does."""
    if layers := stored.get("layers"):
        return tuple(TrainedLayer(**layer | {"value_range": _stored_range(layer)}) for layer in layers)
    described = stored["basis"], stored["channels"], stored.get("pair"), stored["preprocessing"]
    return (TrainedLayer("", *described, _stored_range(stored)),)


def stored_classes(stored: dict[str, Any], file: Place) -> tuple[LabelClass, ...]:
    return tuple(LabelClass(**entry) for entry in _current_classes(stored["classes"], file))


def _stored_range(stored: dict[str, Any]) -> ValueRange | None:
    if "value_range" not in stored:
        return _range_from_statistics(stored)
    return stored["value_range"] and ValueRange(**stored["value_range"])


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
    statistics, kind = stored_normalization(stored), stored["config"]["data"]["normalize"]
    if isinstance(statistics, LogAmplitude):
        low, high = (10 * math.log10(end) * (2 if stored["basis"] == "S2" else 1) for end in astuple(statistics))
        return ValueRange.around(10 ** ((low + high) / 20), (high - low) / 2 + 6)
    if stored["basis"] == "S2" or not isinstance(statistics, Normalization):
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
