"""Self-training: what it may read, what it guards against, and that it is one training like any other."""

import numpy as np
import pytest
import torch

import miniatures as m
import sites
from campaigns import TILES, TINY, make_spec, run_job, start_run
from polsweep.config.settings import RunSettings
from polsweep.config.train import TrainSettings
from polsweep.data.scene import NO_DATA
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.experience.familiarity import centre_means, tile_means
from polsweep.support.dotted import assign
from polsweep.training import self_training
from polsweep.training.guess_choice import FARTHEST, Pixels, trusted
from polsweep.training.loop import Run

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

ROUNDS = {"train.epochs": 2, "train.keep": "last", "train.self_training": {"rounds": 2, "epochs": 2, "draws": 300}}
TILE_ROUNDS = ROUNDS | {"task": "segmentation", "train.self_training": {"rounds": 1, "epochs": 2, "draws": 8}}
MLP = {"model": {"name": "mlp"}, "train": {"epochs": 8, "batch_size": 64, "lr": 0.01, "keep": "last"}}


def weights(run):
    run.finish()
    return load_predictor(run.folder.path).model.state_dict()


def assert_same_weights(one, other):
    assert all(torch.equal(one[name], other[name]) for name in one)


def masked_job(folder, scattering, labels, trains, patch_size=3):
    """A job that trains on every labelled pixel of the mask `trains`, and tests the others."""
    folder.mkdir(exist_ok=True)
    data = {"path": sites.quad_pol(folder / "scene.tif", scattering), "labels": str(m.npy(folder / "gt.npy", labels))}
    split = {"kind": "mask", "path": str(m.npy(folder / "mask.npy", np.where(trains, 1, 3).astype(np.uint8)))}
    return MLP | {"data": data | {"patch_size": patch_size}, "split": split | {"train": 1}}


@pytest.mark.parametrize("task", ["pixel", "segmentation"])
def test_no_label_outside_the_training_set_reaches_the_weights_nor_where_one_lies(tmp_path, task):
    labels = sites.checkers((48, 160))
    scattering, trains = sites.speckle(4.0**labels), np.indices(labels.shape)[1] < 32
    generator = np.random.default_rng(0)
    scrambled = np.where(trains, labels, generator.integers(0, 4, labels.shape)).astype(np.uint8)
    scrambled[:, 64:] = 0  # Without self-training, this part would not even be held.
    changes = ROUNDS if task == "pixel" else TILE_ROUNDS | {"data.patch_size": 16, "model": TILES["model"]}
    runs = [
        start_run(tmp_path / name, changes, masked_job(tmp_path / name, scattering, each, trains))
        for name, each in (("true", labels), ("scrambled", scrambled))
    ]
    assert_same_weights(*map(weights, runs))
    assert (runs[1].guesses.items % 160 > 80).any()
    plain = start_run(
        tmp_path / "plain",
        changes | {"train.self_training": None},
        masked_job(tmp_path / "true", scattering, labels, trains),
    )
    with pytest.raises(AssertionError):
        assert_same_weights(weights(plain), weights(runs[0]))


@pytest.mark.parametrize(("changes", "base"), [(ROUNDS, TINY), (TILE_ROUNDS, TILES)], ids=["pixel", "segmentation"])
def test_a_run_resumed_at_every_epoch_equals_an_undisturbed_one(tmp_path, changes, base):
    whole = start_run(tmp_path / "whole", changes, base)
    spec = make_spec(tmp_path / "resumed", changes, base)
    while not (resumed := Run(spec)).done:
        resumed.advance()
    assert_same_weights(weights(whole), weights(resumed))
    rounds = [epoch.get("round", 0) for epoch in resumed.folder.training()[0]]
    assert rounds == ([0, 0, 1, 1, 2, 2] if base is TINY else [0, 0, 1, 1])


def test_two_workers_guess_and_learn_as_one_does(tmp_path, two_workers):
    changes = ROUNDS | {"train.lr": 1e-3, "train.self_training.rounds": 1}
    alone, shared = start_run(tmp_path / "one", changes), two_workers(tmp_path / "two", changes)
    alone.finish()
    for ours, theirs in zip(alone.history, shared.folder.training()[0], strict=True):
        assert theirs.get("guesses") == ours.get("guesses")
        assert theirs["train_loss"] == pytest.approx(ours["train_loss"], rel=0.02)
    assert alone.history[-1]["guesses"] > 30


def test_a_fitted_model_is_fitted_again_in_each_round(tmp_path):
    run = start_run(tmp_path, ROUNDS | {"model": {"name": "svm"}})
    assert run.finish().metrics["test_oa"] > 80
    assert [epoch.get("round") for epoch in run.history] == [None, 1, 2]
    assert run.spec.run_id != make_spec(tmp_path, {"model": {"name": "svm"}}).run_id


def test_patience_ends_only_the_last_round(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainSettings, "merit", lambda _, epoch: (0, -epoch["epoch"]))  # Every epoch is worse.
    run = start_run(tmp_path, ROUNDS | {"train.patience": 2, "train.self_training.epochs": 4})
    assert run.finish().kept_epoch == 1
    assert len(run.history) == 2 + 4 + 2


@pytest.mark.parametrize("reads", [False, True])
def test_the_held_out_scene_is_read_only_if_the_job_asks(tmp_path, reads):
    scenes = sites.scenes(tmp_path, {"west": (32, 32), "east": (32, 32)})
    job = MLP | {"data": {"scenes": scenes, "patch_size": 3}, "split": {"by": "scene"}, "fold": 2}
    spec = make_spec(tmp_path, ROUNDS | {"train.self_training.reads_held_out_scene": reads}, job)
    assert set(spec.data.canvas.scene_of(self_training.draw(spec, 1))) == ({0, 1} if reads else {0})


def test_land_of_no_class_is_not_guessed_and_a_rare_class_survives(tmp_path):
    """Half of the scene is a town without a label, a hundred times as bright as the brightest class."""
    labels = sites.checkers((64, 128), side=32, classes=2)
    labels[5:17, 5:17] = labels[41:53, 41:53] = 3
    amplitudes = np.array([1.0, 1, 2, 4])[labels]
    amplitudes[:, 64:], labels[:, 64:] = 40, 0
    job = masked_job(tmp_path, sites.speckle(amplitudes), labels, np.indices(labels.shape)[0] < 24)
    plain, run = (
        start_run(tmp_path, {"train.self_training": each}, job) for each in (None, {"rounds": 3, "draws": 3000})
    )
    before, after = (np.array(each.finish().confusion["test"]["classes"]) for each in (plain, run))
    in_town = torch.arange(70, 128) + 32 * 128
    assert run.task.outputs(in_town).softmax(1).amax(1).median() > 0.9  # Confidence alone would take it for a class.
    assert not (run.guesses.items % 128 >= 64).any()
    assert set(run.guesses.labels.tolist()) == {0, 1, 2}
    assert (after.diagonal() / after.sum(1) >= before.diagonal() / before.sum(1) - 0.05).all()


def test_each_class_keeps_its_sure_and_familiar_guesses_up_to_its_quota():
    labelled = Pixels(torch.tensor([[0.0], [10], [20]]), torch.arange(3))
    offsets = torch.linspace(0, 1, 10)
    features = torch.cat([torch.linspace(0, 1, 87), 10 + offsets, torch.tensor([20.0, 21 + FARTHEST, torch.nan])])
    guessed = Pixels(features[:, None], torch.tensor([0] * 87 + [1] * 10 + [2] * 3))
    confidence = torch.cat([torch.linspace(1, 0.9, 87), 0.5 - offsets / 10, torch.tensor([0.4, 1, 1])])
    chosen = trusted(guessed, confidence, labelled, labelled, torch.full((3,), 1 / 3), 0.4).nonzero()[:, 0].tolist()
    common, others = [place for place in chosen if place < 87], [place for place in chosen if place >= 87]
    assert others == [87, 88, 89, 90, 97]
    assert len(common) in (20, 21) and 30 < max(common) < 35  # 1.5 × 1/3 × 0.4 × 100, from all of its best 35.


def test_a_tiles_means_are_those_of_each_pixels_window(tmp_path):
    task = start_run(tmp_path, TILE_ROUNDS, TILES).task
    tile, layers = task.patches(task.train_items[:1]).clone(), task.predictor.each_layer
    tile[0, 4, 5] = complex(NO_DATA)
    (means,), (expected,) = tile_means(tile, layers), centre_means(tile[:, 2:9, 3:10], layers)
    torch.testing.assert_close(means[5 * 16 + 6], expected[0])
    assert means[4 * 16 + 5].isnan().all()


def test_it_is_searched_ablated_and_marked_in_the_report(tmp_path):
    search = {"space": {"train.self_training.share": [0.2, 0.6]}, "trials": 2, "finalists": 1}
    job = ROUNDS | {"search": search, "ablate.arms": {"plain": {"train.self_training": None}}, "model": {"name": "mlp"}}
    tables, _ = run_job(tmp_path, job, page=True)
    assert sorted(tables["trials"]["train.self_training.share"].astype(float)) == [0.2, 0.6]
    assert tables["summary"].query("self_trained")["arm"].tolist() == ["base"]
    page = (tmp_path / "out/report/index.html").read_text()
    assert "base §" in page and "plain §" not in page and "learn from the radar values of the test area" in page


def test_no_rounds_is_no_self_training_and_other_tasks_refuse_it(tmp_path):
    assert make_spec(tmp_path, {"train.self_training.rounds": 0}).run_id == make_spec(tmp_path).run_id
    with pytest.raises(ValueError, match="for the pixel and segmentation tasks"):
        RunSettings(**assign(TILES, ROUNDS | {"task": "reconstruction"}))
