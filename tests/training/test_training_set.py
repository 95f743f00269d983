"""What a run trains on can be kept precomputed, and can be replaced between epochs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from campaigns import make_spec, start_run
from polsweep.training.loop import Run
from polsweep.training.tasks import training_set

MULTIVIEW = {"model": {"name": "multiview", "width": 4}, "data.patch_size": 7, "train.lr": 1e-3}


def losses(run, epochs=2):
    for _ in range(epochs):
        run.advance()
    return [epoch["train_loss"] for epoch in run.history]


def kept(run):
    return run.task.training_set.batch(torch.arange(2)).kept


def test_features_that_do_not_fit_in_memory_are_computed_in_each_step_with_the_same_results(tmp_path, monkeypatch):
    roomy, tight = start_run(tmp_path / "roomy", MULTIVIEW), start_run(tmp_path / "tight", MULTIVIEW)
    expected = losses(roomy)
    monkeypatch.setattr(training_set, "MOST_KEPT_BYTES", 1000)
    assert losses(tight) == pytest.approx(expected, rel=1e-5)
    assert kept(roomy) and not kept(tight)


def test_flipped_patches_are_not_kept(tmp_path):
    run = start_run(tmp_path, MULTIVIEW | {"train.flips": True})
    run.advance()
    assert not kept(run)


@pytest.mark.parametrize("extra", [0, 7])
def test_a_replaced_set_trains_like_a_split_that_had_those_items_and_labels(tmp_path, extra):
    spec = make_spec(tmp_path, MULTIVIEW | {"train.class_weights": "balanced"})
    replaced = Run(spec)
    replaced.task.prepare_epoch()
    own, count = replaced.task.training_set, len(spec.split.train) + extra
    items, labels = np.arange(count) * 11, np.arange(count) % 5 // 2
    places, version = [each.data_ptr() for each in (own.items, own.labels, *own._kept)], own.version
    own.replace(torch.from_numpy(items), torch.from_numpy(labels))

    relabelled = spec.data.labels.copy()
    relabelled.ravel()[items] = labels
    other = replace(spec, data=replace(spec.data, labels=relabelled), split=replace(spec.split, train=items))
    direct = Run(replace(other, folder=make_spec(tmp_path / "direct", MULTIVIEW).folder))
    direct.task.predictor.normalization = replaced.task.predictor.normalization
    direct.model.load_state_dict(replaced.model.state_dict())
    assert losses(replaced) == losses(direct)
    stayed = places == [each.data_ptr() for each in (own.items, own.labels, *own._kept)]
    assert (own.version == version) == stayed == (extra == 0)
