"""The classifiers that every network on a labelled scene has to beat."""

import time

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labelled import LabelledScene
from polsweep.data.normalization import fit_layer
from polsweep.data.sampling.distances import nearest
from polsweep.data.sampling.fields import sizes_of
from polsweep.data.sampling.patches import shared_tensor
from polsweep.data.sampling.splits import representative_sample
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.polarimetry.wishart import WishartFit
from polsweep.records.metrics import classified
from polsweep.records.run_folder import Result
from polsweep.training import workers
from polsweep.training.boxcar_means import BoxcarMeans
from polsweep.training.spec import RunSpec, layout_of

_TREES, _MOST_FOREST_PIXELS, _FOREST_WINDOWS = 100, 10_000, (3, 7)


def nearest_label(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the label of the nearest training pixel. It uses no radar data, so it scores what position alone gives.

    In a scene without training pixels position says nothing, and the answer is the commonest class of training.
    """
    labels, found = scene.labels.ravel(), nearest(scene.canvas, pixels, train)
    return np.where(found >= 0, labels[found], np.int16(sizes_of(labels[train]).argmax()))


def wishart(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray, window: int, tile: int | None) -> np.ndarray:
    """Classify `pixels` with the supervised Wishart classifier on boxcar means.

    A stack's layers count as independent, so a pixel's distances add up over the layers in which it has data.
    """
    means, classes = BoxcarMeans(scene, [window], tile), len(scene.classes)
    fits = [WishartFit(classes) for _ in scene.layers]
    for part, layers in means.batches(train):
        for fit, matrices in zip(fits, layers, strict=True):
            fit.add(matrices[:, 0], shared_tensor(scene.labels.ravel()[train[part]]))
    classifiers = [fit.classifier() for fit in fits]
    is_known = torch.stack([each.log_determinants.isfinite() for each in classifiers])
    # A layer that has no data for some trained class would only ever count against that class.
    is_fair = (is_known == is_known.any(0)).all(1)
    used = (is_fair if is_fair.any() else is_known.any(1)).nonzero()[:, 0].tolist()

    predicted = np.empty(len(pixels), np.int16)
    for part, layers in means.batches(pixels):
        total = torch.where(is_known.any(0), 0, torch.inf).double().repeat(len(layers[0]), 1)
        for index in used:
            total += classifiers[index].distances(layers[index][:, 0]).nan_to_num(0, posinf=torch.inf)
        predicted[part] = total.argmin(1).numpy()
    return predicted


def random_forest(
    scene: LabelledScene, train: np.ndarray, pixels: np.ndarray, window: int, tile: int | None, seed: int
) -> np.ndarray:
    """Classify `pixels` with a random forest on the log powers and coherences of boxcar means, up to `window` wide."""
    from sklearn.ensemble import RandomForestClassifier

    means, predicted = BoxcarMeans(scene, sorted({*_FOREST_WINDOWS, window}), tile), np.empty(len(pixels), np.int16)
    labels = scene.labels.ravel()[train]
    chosen = representative_sample(labels, np.arange(len(train)), _MOST_FOREST_PIXELS, [seed])
    trained = means.at(train[chosen])
    as_logarithms = [
        fit_layer("log", matrices.flatten(0, 1), layer.name)
        for matrices, layer in zip(trained, scene.layers, strict=True)
    ]

    def features(layers: list[Tensor]) -> np.ndarray:
        columns = []
        for normalization, matrices in zip(as_logarithms, layers, strict=True):
            logarithms, powers = normalization(matrices), diagonal_channels(matrices.shape[-1])
            columns += [logarithms.real, logarithms.imag[..., powers:]]
        return torch.cat(columns, -1).flatten(1).numpy()

    forest = RandomForestClassifier(_TREES, random_state=seed).fit(features(trained), labels[chosen])
    for part, layers in means.batches(pixels):
        predicted[part] = forest.predict(features(layers))
    return predicted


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
        predictions = np.split(self._classify(scene, train, np.concatenate([val, test])), [len(val)])
        result = Result("finished", trained_with=workers.describe_process(torch.device("cpu")))
        for part, units, predicted in zip(("val", "test"), (val, test), predictions, strict=True):
            if len(units):
                evaluation = classified(units, scene.labels.ravel()[units], predicted, len(scene.classes))
                result = result.scored(part, evaluation, self.spec.geography)
        self.folder.write_arrays({"units": evaluation.units, "predicted": evaluation.predicted})
        self.folder.commit(result.with_costs(evaluation_seconds=time.perf_counter() - started))

    def _classify(self, scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        settings = self.settings
        if settings.control == "nearest-label":
            return nearest_label(scene, train, pixels)
        tile = settings.data.patch_size if settings.task == "segmentation" else None
        if settings.control == "wishart":
            return wishart(scene, train, pixels, settings.control_window, tile)
        return random_forest(scene, train, pixels, settings.control_window, tile, settings.training_seed)
