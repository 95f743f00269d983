import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.neighbors import NearestNeighbors

from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.training.controls import ControlRun
from polsweep.training.spec import layout_of


def finished(factory, **settings):
    spec = factory.make(RunSettings(**settings), test=True)
    ControlRun(spec).advance()
    return spec


@pytest.mark.parametrize("task", ["pixel", "segmentation"])
def test_nearest_label_is_one_nearest_neighbour_on_coordinates(tmp_path, task):
    data, split = {"simulate": {"height": 64, "width": 80}, "patch_size": 16}, {"kind": "random"}
    spec = finished(SpecFactory(tmp_path), task=task, data=data, split=split, control="nearest-label")
    labels, tested, train = (
        spec.data.labels.ravel(),
        spec.folder.arrays(),
        layout_of(spec.settings, spec.data).units(spec.split.train),
    )
    tree = NearestNeighbors().fit(np.column_stack(np.divmod(train, 80)))
    distances, nearest = tree.kneighbors(np.column_stack(np.divmod(tested["units"], 80)), 8)
    is_tied = np.isclose(distances, distances[:, :1])
    assert ((labels[train[nearest]] == tested["predicted"][:, None]) & is_tied).any(1).all()


@pytest.mark.parametrize(
    ("control", "kind", "share", "expected", "within"),
    [
        ("nearest-label", "random", 0.1, 99.76, 0.05),
        ("nearest-label", "random", 0.01, 98.1, 0.3),
        ("nearest-label", "mask", 0.01, 66.3, 1.5),
        ("wishart", "mask", 0.01, 80.3, 1.5),
    ],
)
@pytest.mark.slow
def test_flevoland_controls(real_data, tmp_path, control, kind, share, expected, within):
    split = {"kind": kind, "train": share, "path": real_data / "flevoland/blocks.png" if kind == "mask" else None}
    factory = SpecFactory(tmp_path)
    specs = [
        finished(factory, data={"name": "flevoland"}, split=split, control=control, seed=seed) for seed in range(3)
    ]
    scores = [spec.folder.result().metrics["test_oa"] for spec in specs]
    print(control, kind, share, np.mean(scores), np.std(scores, ddof=1))
    assert np.mean(scores) == pytest.approx(expected, abs=within)
    tested, metrics = specs[0].folder.arrays(), specs[0].folder.result().metrics
    pair = specs[0].data.labels.ravel()[tested["units"]], tested["predicted"]
    assert metrics["test_kappa"] == pytest.approx(100 * sk.cohen_kappa_score(*pair))
    assert metrics["test_aa"] == pytest.approx(100 * sk.recall_score(*pair, labels=np.unique(pair[0]), average="macro"))
