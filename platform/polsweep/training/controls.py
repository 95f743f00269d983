"""The classifiers that every network on a labelled scene has to beat."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from polsweep.data.labelled import LabelledScene
from polsweep.data.normalization import Normalization
from polsweep.data.sampling.patches import shared_tensor
from polsweep.data.sampling.splits import representative_sample
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.polarimetry.wishart import WishartClassifier
from polsweep.records.metrics import classified
from polsweep.records.run_folder import Result
from polsweep.training import workers
from polsweep.training.spec import RunSpec, layout_of

_ROWS_AT_ONCE = 256
_TREES, _MOST_FOREST_PIXELS, _FOREST_WINDOWS = 100, 10_000, (3, 7)


def nearest_label(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the label of the nearest training pixel. It uses no radar data, so it scores what position alone gives."""
    from scipy.ndimage import distance_transform_edt

    untrained = np.ones(scene.labels.shape, bool)
    untrained.ravel()[train] = False
    rows, columns = distance_transform_edt(untrained, return_distances=False, return_indices=True)
    return scene.labels[rows.ravel()[pixels], columns.ravel()[pixels]]


class _BoxcarMeans:
    """Boxcar means of a scene at chosen pixels, a strip of rows at a time. No mean leaves its `tile`, if given."""

    def __init__(self, scene: LabelledScene, windows: list[int], tile: int | None) -> None:
        self._values, self._windows, self._tile = shared_tensor(scene.values), windows, tile

    def strips(self, pixels: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield places in the flat int64 `pixels`, and the complex64 (n, windows, channels) means there."""
        width, tile = self._values.shape[1], self._tile
        height, margin = (tile, 0) if tile else (_ROWS_AT_ONCE, max(self._windows) // 2)
        strip_of = pixels // width // height
        for strip in np.unique(strip_of).tolist():
            places = np.flatnonzero(strip_of == strip)
            top = max(strip * height - margin, 0)
            rows, columns = np.divmod(pixels[places] - top * width, width)
            values = self._values[top : (strip + 1) * height + margin]
            if tile:
                tiles = values[:, : width // tile * tile].unflatten(1, (-1, tile)).transpose(0, 1).contiguous()
                means = [boxcar(tiles, side)[columns // tile, rows, columns % tile] for side in self._windows]
            else:
                means = [boxcar(values, side)[rows, columns] for side in self._windows]
            yield places, torch.stack(means, 1)

    def at(self, pixels: np.ndarray) -> Tensor:
        """Return the means at all `pixels`, in their order."""
        places, means = zip(*self.strips(pixels), strict=True)
        return torch.cat(means)[np.argsort(np.concatenate(places))]


def wishart(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray, window: int, tile: int | None) -> np.ndarray:
    """Classify `pixels` with the supervised Wishart classifier on boxcar means."""
    means, predicted = _BoxcarMeans(scene, [window], tile), np.empty(len(pixels), np.int64)
    labels = shared_tensor(scene.labels.ravel()[train])
    classifier = WishartClassifier.fit(means.at(train)[:, 0], labels, len(scene.classes))
    for places, matrices in means.strips(pixels):
        predicted[places] = classifier.predict(matrices[:, 0]).numpy()
    return predicted


def random_forest(
    scene: LabelledScene, train: np.ndarray, pixels: np.ndarray, window: int, tile: int | None, seed: int
) -> np.ndarray:
    """Classify `pixels` with a random forest on the log powers and coherences of boxcar means, up to `window` wide."""
    from sklearn.ensemble import RandomForestClassifier

    means, predicted = _BoxcarMeans(scene, sorted({*_FOREST_WINDOWS, window}), tile), np.empty(len(pixels), np.int64)
    labels = scene.labels.ravel()[train]
    chosen = representative_sample(labels, np.arange(len(train)), _MOST_FOREST_PIXELS, [seed])
    matrices = means.at(train[chosen])
    as_logarithms = Normalization.fit("log", matrices.flatten(0, 1))

    def features(matrices: Tensor) -> np.ndarray:
        logarithms, powers = as_logarithms(matrices), diagonal_channels(matrices.shape[-1])
        return torch.cat([logarithms.real, logarithms.imag[..., powers:]], -1).flatten(1).numpy()

    forest = RandomForestClassifier(_TREES, random_state=seed).fit(features(matrices), labels[chosen])
    for places, matrices in means.strips(pixels):
        predicted[places] = forest.predict(features(matrices))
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
