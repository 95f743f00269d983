"""A ResNet is evaluated with the statistics of its final weights."""

from copy import deepcopy

import torch

from campaigns import start_run
from polsweep.inference.checkpoint import load_predictor
from polsweep.nn.norm import BatchNorm2d

RESNET = {"model": {"name": "resnet", "width": 4, "depth": 2}, "data.patch_size": 8, "train.epochs": 1}


def test_each_norm_holds_the_moments_of_its_inputs_under_the_final_weights(tmp_path):
    run = start_run(tmp_path, RESNET | {"train.lr": 0.05})
    run.advance()
    items, inputs = run.task.train_items, {}
    assert len(items) <= 4 * run.settings.train.batch_size  # So one pass has measured them all.
    head = run.model.head
    head.linear.register_forward_hook(lambda _, __, output: inputs.update(head=output))
    with torch.no_grad():
        run.model.eval()(run.task.inputs(items))
    parts, norm = torch.view_as_real(inputs["head"].flatten(1)), head.activation.norm
    covariances = torch.stack([torch.cov(channel.T) for channel in parts.unbind(1)])
    assert (norm.running_mean - parts.mean(0)).abs().max() < 0.05 * parts.std(0).min()
    assert (norm.running_covariance - covariances).norm() < 0.05 * covariances.norm()


def test_measuring_changes_neither_the_training_nor_the_momentum(tmp_path, monkeypatch):
    fresh = start_run(tmp_path / "fresh", RESNET | {"train.epochs": 2, "train.keep": "last"})
    fresh.finish()
    assert {each.momentum for each in fresh.model.modules() if isinstance(each, BatchNorm2d)} == {0.1}
    weights = deepcopy(dict(fresh.model.named_parameters()))
    monkeypatch.setattr(type(fresh.model), "needs_fresh_norms", False)
    lagging = start_run(tmp_path / "lagging", RESNET | {"train.epochs": 2, "train.keep": "last"})
    lagging.finish()
    torch.testing.assert_close(dict(lagging.model.named_parameters()), weights, rtol=0, atol=0)
    assert not torch.allclose(*(run.model.head.activation.norm.running_mean for run in (fresh, lagging)))


def test_two_items_leave_no_covariance_singular(tmp_path):
    run = start_run(tmp_path, RESNET | {"data.simulate.classes": 2, "split.train": 1e-5})
    assert len(run.task.train_items) == 2
    assert run.finish().status == "finished"
    variances = torch.linalg.eigvalsh(run.model.head.activation.norm.running_covariance)
    assert (variances[:, 0] > 1e-3 * variances[:, 1]).all()


def test_two_workers_measure_what_one_does(tmp_path, two_workers):
    changes = RESNET | {"model.sampling": "aps", "train.lr": 1e-9, "train.batch_size": 7}
    alone, shared = start_run(tmp_path / "one", changes), two_workers(tmp_path / "two", changes)
    alone.finish()
    one, two = (load_predictor(run.folder.path).model.state_dict() for run in (alone, shared))
    torch.testing.assert_close(one, two, rtol=1e-3, atol=1e-4)
