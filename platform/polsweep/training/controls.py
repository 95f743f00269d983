"""The classifiers that every network on a labelled scene has to beat."""

import time
from functools import partial

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.patches import shared_tensor
from polsweep.data.sampling.splits import representative_sample
from polsweep.inference.controls import AnyControl, ForestControl, NearestLabelControl, WishartControl
from polsweep.inference.members import save_control
from polsweep.polarimetry.wishart import WishartFit
from polsweep.records.metrics import classified
from polsweep.records.run_folder import Result
from polsweep.training import workers
from polsweep.training.boxcar_means import BoxcarMeans
from polsweep.training.experience import gather_experience, held_out_pixels
from polsweep.training.spec import RunSpec, layout_of
from polsweep.training.tasks.base import trained_layers

_TREES, _MOST_FOREST_PIXELS, _FOREST_WINDOWS = 100, 10_000, (3, 7)


def fit_nearest_label(scene: LabelledScene, train: np.ndarray) -> NearestLabelControl:
    pixels = np.sort(train)
    labels = torch.from_numpy(scene.labels.ravel()[pixels])
    return NearestLabelControl(
        scene.canvas.bounds[:, 2:].tolist(), torch.from_numpy(pixels), labels, len(scene.classes)
    )


def fit_wishart(scene: LabelledScene, train: np.ndarray, window: int, tile: int | None) -> WishartControl:
    fits = [WishartFit(len(scene.classes)) for _ in scene.layers]
    for part, layers in BoxcarMeans(scene, [window], tile).batches(train):
        for fit, matrices in zip(fits, layers, strict=True):
            fit.add(matrices[:, 0], shared_tensor(scene.labels.ravel()[train[part]]))
    fitted = [fit.classifier() for fit in fits]
    return WishartControl([window], [each.weights for each in fitted], [each.log_determinants for each in fitted])


def fit_forest(scene: LabelledScene, train: np.ndarray, window: int, tile: int | None, seed: int) -> ForestControl:
    sides, labels = sorted({*_FOREST_WINDOWS, window}), scene.labels.ravel()[train]
    chosen = representative_sample(labels, np.arange(len(train)), _MOST_FOREST_PIXELS, [seed])
    trained, names = BoxcarMeans(scene, sides, tile).at(train[chosen]), [layer.name for layer in scene.layers]
    return ForestControl(sides, trained, names, torch.from_numpy(labels[chosen]), len(scene.classes), _TREES, seed)


def nearest_label(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the label of the training pixel that is nearest to each of the `pixels`."""
    return fit_nearest_label(scene, train).predict(pixels)


def wishart(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray, window: int, tile: int | None) -> np.ndarray:
    """Classify `pixels` with the supervised Wishart classifier on boxcar means."""
    return _classify(fit_wishart(scene, train, window, tile), scene, pixels, tile)


def _classify(control: AnyControl, scene: LabelledScene, pixels: np.ndarray, tile: int | None) -> np.ndarray:
    if isinstance(control, NearestLabelControl):
        return control.predict(pixels)
    predicted = np.empty(len(pixels), np.int16)
    for part, layers in BoxcarMeans(scene, control.sides, tile).batches(pixels):
        predicted[part] = control.probabilities(layers).argmax(1).numpy()
    return predicted


def _probabilities(control: AnyControl, scene: LabelledScene, tile: int | None, pixels: np.ndarray) -> Tensor:
    if isinstance(control, NearestLabelControl):
        return control.probabilities(pixels)
    return control.probabilities(BoxcarMeans(scene, control.sides, tile).at(pixels))


class ControlRun:
    """A control has the interface of `Run`, and is done in one step."""

    is_paused = False

    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.settings, self.folder = spec, spec.settings, spec.folder
        self.done = False
        self.notices: list[str] = []

    def advance(self) -> None:
        self.done = True
        if workers.rank() != 0:
            return
        started, scene = time.perf_counter(), self.spec.data
        assert isinstance(scene, LabelledScene)
        train, val, test = map(layout_of(self.settings, scene).units, self.spec.split.parts.values())
        tile = self.settings.data.patch_size if self.settings.task == "segmentation" else None
        control = self._fit(scene, train, tile)
        predictions = np.split(_classify(control, scene, np.concatenate([val, test]), tile), [len(val)])
        result = Result("finished", trained_with=workers.describe_process(torch.device("cpu")))
        for part, units, predicted in zip(("val", "test"), (val, test), predictions, strict=True):
            if len(units):
                evaluation = classified(units, scene.labels.ravel()[units], predicted, len(scene.classes))
                result = result.scored(part, evaluation, self.spec.geography)
        self.folder.write_arrays({"units": evaluation.units, "predicted": evaluation.predicted})
        result = result.with_costs(evaluation_seconds=time.perf_counter() - started)
        self._save(control, scene, test, tile)
        self.folder.commit(result)

    def _fit(self, scene: LabelledScene, train: np.ndarray, tile: int | None) -> AnyControl:
        settings = self.settings
        if settings.control == "nearest-label":
            return fit_nearest_label(scene, train)
        if settings.control == "wishart":
            return fit_wishart(scene, train, settings.control_window, tile)
        return fit_forest(scene, train, settings.control_window, tile, settings.training_seed)

    def _save(self, control: AnyControl, scene: LabelledScene, test: np.ndarray, tile: int | None) -> None:
        layers = trained_layers(scene, self.spec.split.scene)
        held_out = held_out_pixels(self.spec, test, partial(_probabilities, control, scene, tile))
        experience = gather_experience(self.spec, layers, held_out)
        save_control(self.folder.model_file, control, self.settings.used(), layers, scene.classes, experience)
