"""The two classifiers that every network on a labelled scene has to beat."""

import time

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from polsweep.config.settings import WISHART_WINDOW
from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.patches import shared_tensor
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.wishart import WishartClassifier
from polsweep.records.metrics import classified
from polsweep.records.run_folder import Result
from polsweep.training import workers
from polsweep.training.spec import RunSpec, layout_of


def nearest_label(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The label of the nearest training pixel. It uses no radar data, so its score is what position alone gives."""
    untrained = np.ones(scene.labels.shape, bool)
    untrained.ravel()[train] = False
    rows, columns = distance_transform_edt(untrained, return_distances=False, return_indices=True)
    return scene.labels[rows.ravel()[pixels], columns.ravel()[pixels]]


def wishart(scene: LabelledScene, train: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The supervised Wishart classifier on boxcar-averaged matrices."""
    averaged = boxcar(shared_tensor(scene.values), WISHART_WINDOW).flatten(0, 1)
    labels = shared_tensor(scene.labels.ravel()[train])
    classifier = WishartClassifier.fit(averaged[shared_tensor(train)], labels, len(scene.classes))
    batches = shared_tensor(pixels).split(2**18)
    return np.concatenate([classifier.predict(averaged[some]).numpy() for some in batches])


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
        started, scene, split = time.perf_counter(), self.spec.data, self.spec.split
        assert isinstance(scene, LabelledScene)
        train, val, test = map(layout_of(self.settings, scene).units, (split.train, split.val, split.test))
        classify = wishart if self.settings.control == "wishart" else nearest_label
        predictions = np.split(classify(scene, train, np.concatenate([val, test])), [len(val)])
        result = Result("finished", trained_with=workers.describe_process(torch.device("cpu")))
        for part, units, predicted in zip(("val", "test"), (val, test), predictions, strict=True):
            if len(units):
                evaluation = classified(units, scene.labels.ravel()[units], predicted, len(scene.classes))
                result = result.scored(part, evaluation, self.spec.geography)
        self.folder.write_arrays({"units": evaluation.units, "predicted": evaluation.predicted})
        self.folder.commit(result.with_costs(evaluation_seconds=time.perf_counter() - started))
