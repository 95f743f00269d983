import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from campaigns import TILES, TINY, start_run, write_patches
from polsweep.data.held_values import HeldValues
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.dense import probabilities_at
from polsweep.models.registry import MODELS
from polsweep.training.loop import Run

SEGMENTATION = {"task": "segmentation", "model.sampling": "lps"}


def without_time(history):
    return [{key: value for key, value in epoch.items() if not key.endswith("seconds")} for epoch in history]


@pytest.mark.parametrize(("changes", "base"), [({}, TINY), (SEGMENTATION, TILES)])
def test_a_run_resumed_at_every_step_equals_an_undisturbed_one(tmp_path, changes, base):
    whole = start_run(tmp_path / "whole", changes, base)
    whole.finish()
    while not (resumed := start_run(tmp_path / "resumed", changes, base)).done:
        resumed.advance()
    assert without_time(resumed.folder.training()[0]) == without_time(whole.history)
    assert resumed.result.metrics == whole.result.metrics
    assert not any(file.exists() for file in resumed.folder.resume_files)


@pytest.mark.parametrize(("changes", "base"), [({"split.kind": "blocks"}, TINY), (SEGMENTATION, TILES)])
def test_test_data_never_reaches_training(tmp_path, changes, base):
    from polsweep.training.spec import layout_of

    honest = start_run(tmp_path / "a", changes, base, test=False)
    scene = honest.spec.data
    pixels = layout_of(honest.settings, scene).units(honest.spec.split.test)
    values, labels = scene.values[:, :], scene.labels.copy()
    values.reshape(labels.size, -1)[pixels] *= 1000
    labels.ravel()[pixels] = 0
    folder = start_run(tmp_path / "b", changes, base).folder
    spoilt = Run(
        replace(honest.spec, data=replace(scene, values=HeldValues.from_array(values), labels=labels), folder=folder)
    )
    assert spoilt.finish().metrics == honest.finish().metrics


def test_the_kept_weights_are_those_of_the_best_validation_epoch(tmp_path):
    restless = {"train.epochs": 8, "train.lr": 0.3, "train.schedule": "constant"}
    runs = (start_run(tmp_path, restless | {"seed": seed}) for seed in range(20))
    run = next(run for run in runs if run.finish().kept_epoch < 8)
    result = run.result
    best = max(run.history, key=lambda epoch: (epoch["val_oa"], -epoch["val_loss"]))
    assert result.kept_epoch == best["epoch"] < 8
    assert result.metrics["val_loss"] == best["val_loss"]
    scene, tested = run.spec.data, run.folder.arrays()
    found = probabilities_at(
        load_predictor(run.folder.path), torch.from_numpy(scene.values[:, :]), torch.from_numpy(tested["units"])
    )
    assert np.array_equal(found.argmax(1), tested["predicted"])
    assert result.metrics["test_oa"] == pytest.approx(
        100 * np.mean(tested["predicted"] == scene.labels.ravel()[tested["units"]])
    )
    assert sum(result.by_cell["sum"]) / sum(result.by_cell["count"]) == pytest.approx(result.metrics["test_oa"])


def test_divergence_and_time_limits_are_results(tmp_path):
    assert start_run(tmp_path, {"train.lr": 1e37}).finish().status == "diverged"
    hurried = start_run(tmp_path, {"train.max_minutes": 1e-9})
    assert hurried.finish().cut_short
    assert len(hurried.history) == 1


def test_the_temperature_is_logged_as_applied(tmp_path):
    applied = set()
    run = start_run(
        tmp_path, SEGMENTATION | {"train.temperature": {"schedule": "linear", "start": 3, "floor": 1}}, TILES
    )
    for sampler in run.model.encoder.samplers:
        sampler.register_forward_pre_hook(
            lambda layer, _: applied.add((len(run.history), layer.temperature)) if layer.training else None
        )
    run.finish()
    assert [tau for _, tau in sorted(applied)] == [epoch["temperature"] for epoch in run.history] == [3, 2, 1]
    assert all(0 <= epoch[f"entropy_{level}"] <= 2 for epoch in run.history for level in (1, 2))


def test_flops_of_a_small_network_by_hand(tmp_path):
    result = start_run(tmp_path, {"model.domain": "real", "train.epochs": 1}).finish()
    assert result.costs["flops"] == pytest.approx(2 * (4 * 4 * 9 * 9 * 5 + 5 * 2 * 2 * 3), abs=20)


def test_image_task_reads_a_large_collection_from_disk_with_the_same_result(tmp_path, monkeypatch):
    changes = {"task": "image", "data": {"path": str(write_patches(tmp_path / "patches"))}, "train.epochs": 2}
    in_memory = start_run(tmp_path / "a", changes, TILES).finish()
    monkeypatch.setattr("polsweep.data.collections.images.memory_allowance", lambda: 0)
    from_disk = start_run(tmp_path / "b", changes, TILES)
    assert from_disk.spec.data.patches is None
    assert from_disk.finish().metrics == in_memory.metrics


def test_loading_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(InputError, match="not a polsweep checkpoint"):
        load_predictor(tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_a_time_limit_ends_a_run_within_its_epoch(tmp_path):
    run = start_run(tmp_path, {"train.max_minutes": 1e-9, "train.batch_size": 4, "train.epochs": 1})
    result = run.finish()
    assert (result.cut_short, len(run.history), "test_oa" in result.metrics) == (True, 1, True)
    assert {int(state["step"]) for state in run.step.optimizer.state.values()} == {1}


@pytest.mark.parametrize(("val", "watched"), [(0.02, "val_loss"), (0, "train_loss")])
def test_patience_stops_that_many_epochs_after_the_best(tmp_path, val, watched):
    changes = {"split.val": val, "train": {"epochs": 300, "lr": 0.3, "patience": 2, "keep": "lowest-loss"}}
    run = start_run(tmp_path, changes)
    result, losses = run.finish(), [epoch[watched] for epoch in run.history]
    assert result.kept_epoch == 1 + losses.index(min(losses)) == len(losses) - 2
    assert not result.cut_short


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if not entry.is_fitted])
@pytest.mark.slow
def test_mixed_precision_gives_nearly_the_same_loss(tmp_path, name):
    task = next(task for task in MODELS[name].tasks if task != "image")
    changes = {"task": task, "data.patch_size": 8, "split.scale": 0.03, "train.epochs": 1}
    changes["model"] = {"name": name} | ({"width": 4, "depth": 2} if MODELS[name].space else {})
    runs = [start_run(tmp_path, changes | {"train.precision": kind}, test=False) for kind in ("float32", "bfloat16")]
    assert [run.finish().status for run in runs] == ["finished"] * 2
    exact, mixed = (run.history[0]["train_loss"] for run in runs)
    assert mixed == pytest.approx(exact, rel=0.1)
    assert runs[0].folder.path != runs[1].folder.path
