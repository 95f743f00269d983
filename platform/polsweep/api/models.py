"""Using a trained model from Python. It needs neither Ray nor MLflow."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from polsweep.data.labels import LabelClass
from polsweep.data.opening import open_source
from polsweep.data.source import SceneSource
from polsweep.inference.adaptation import Corrections
from polsweep.inference.ensemble import Ensemble, load_ensemble
from polsweep.inference.members import Network
from polsweep.inference.prediction import predict_array, predict_map, probabilities_of_array
from polsweep.job.changes import explained
from polsweep.job.scene_argument import source_of

if TYPE_CHECKING:
    from polsweep.evaluation.accuracy import Accuracy

SceneArgument = str | Path | Sequence[str | Path] | Mapping[str, Any]
"""A scene is what the commands take as SCENE, a list of a stack's layers, or the keys of a job's `data:` section."""


class Model:
    """A run's trained model, or the mean of a campaign's. `load_model` gives one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble

    def __repr__(self) -> str:
        return f"<Model {self.ensemble.runs.title}, from {' '.join(self.channels)} to {len(self.classes)} classes>"

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        """The classes in the order of the probabilities, each with its `value`, `name` and `colour`."""
        return self.ensemble.classes

    @property
    def channels(self) -> tuple[str, ...]:
        """The names of the channels that an array must have."""
        return self.ensemble.channels

    @property
    def networks(self) -> list[nn.Module]:
        """The torch module of each run, which takes normalised patches. A control has none."""
        return [member.predictor.model for member in self.ensemble.members if isinstance(member, Network)]

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the (H, W) class numbers, or the reconstruction, of a complex (H, W, channels) array.

        The array is multilooked and filtered as the training scene was. A model of the image task takes
        (N, size, size, channels) patches instead, and gives (N,) numbers.
        """
        return predict_array(self.ensemble, np.asarray(values))

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return the calibrated float32 (H, W, classes) or (N, classes) probabilities for what `predict` takes."""
        return probabilities_of_array(self.ensemble, np.asarray(values))


def load_model(
    source: str | Path, *, arm: str | None = None, seeds: Sequence[int] | None = None, code: str | None = None
) -> Model:
    """Load the model of a campaign, a run or a model.pt. What it lacks is said in a warning.

    Args:
        source: A folder, a file or an S3 URL.
        arm: A campaign's arm or control. By default it is the base.
        seeds: The campaign's seeds to average. By default they are all that have finished.
        code: For a model of your own, its FILE.py:NAME. Nothing else is ever run.
    """
    ensemble = load_ensemble(source, arm, seeds, code)
    for note in ensemble.notes:
        warnings.warn(note, stacklevel=2)
    return Model(ensemble)


def predict(
    model: Model | str | Path,
    scene: SceneArgument,
    out: str | Path,
    *,
    probabilities: str | Path | None = None,
    gain: float = 1.0,
    swap_channels: bool = False,
    force: bool = False,
    device: str = "cpu",
    **keys: Any,
) -> Path:
    """Do what `polsweep predict` does, and return the map's path. Further `keys` are those of a job's `data:`."""
    source = _source(scene, keys)
    stored, corrections = open_source(source).scene, Corrections(source.dual_pol, gain, swap_channels, force)
    of_classes = None if probabilities is None else Path(probabilities)
    predict_map(_ensemble(model), stored, Path(out), device, corrections, probabilities_path=of_classes)
    return Path(out)


def evaluate(
    model: Model | str | Path,
    scene: SceneArgument,
    labels: str | Path | None = None,
    *,
    probability_sample: bool = False,
    areas: bool = True,
    gain: float = 1.0,
    swap_channels: bool = False,
    force: bool = False,
    device: str = "cpu",
    **keys: Any,
) -> "Accuracy":
    """Do what `polsweep evaluate` does. Further `keys` are those of a job's `data:`, such as `label_field`."""
    from polsweep.evaluation.scoring import evaluate_scene

    source = _source(scene, keys if labels is None else keys | {"labels": labels})
    corrections = Corrections(source.dual_pol, gain, swap_channels, force)
    return evaluate_scene(_ensemble(model), source, corrections, device, areas, probability_sample)


def export(model: Model | str | Path, out: str | Path) -> Path:
    """Do what `polsweep export` does, and return the ONNX file's path."""
    from polsweep.exporting import export_model

    export_model(_ensemble(model), Path(out))
    return Path(out)


def _ensemble(model: Model | str | Path) -> Ensemble:
    return (model if isinstance(model, Model) else load_model(model)).ensemble


def _source(scene: SceneArgument, keys: dict[str, Any]) -> SceneSource:
    with explained("The scene cannot be read"):
        if isinstance(scene, Mapping):
            return SceneSource.model_validate({**scene, **keys})
        chosen = keys.pop("scene_name", None)
        if isinstance(scene, str | Path):
            return source_of([str(scene)], keys, chosen=chosen)
        return source_of(list(map(str, scene)), keys, as_stack=True, chosen=chosen)
