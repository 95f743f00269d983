"""How the dispatcher forms groups of runs, and what it does when a worker's GPU fails."""

from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import pytest

import polsweep
from campaigns import run_job, without_time, write_job
from card_runs import JOBS
from polsweep.campaign.execution import dispatch
from polsweep.campaign.execution.placement import Node, available_cpus, place
from polsweep.campaign.execution.worker import Worker
from polsweep.errors import GpuStateError
from polsweep.job.plan import Plan
from polsweep.training.loop import Run
from simulated_card import simulated_card

JOB = JOBS["mlp"] | {"seeds": [0, 1, 2]}
FAILING_ONCE = """
import os, pathlib, torch

from polsweep.errors import GpuStateError
from polsweep.models.protocol import declare


@declare(is_graph_safe=True)
class Net(torch.nn.Linear):
    def __init__(self, in_channels, num_classes):
        super().__init__(in_channels, num_classes)

    def apply_epoch_settings(self, settings):
        folder = pathlib.Path({folder!r})
        if settings["epoch"] == 3 and not (folder / "broken").exists():
            (folder / "broken").write_text(str(os.getpid()))
            raise GpuStateError("A CUDA graph could not be captured: on purpose")
        if settings["epoch"] == 4:
            (folder / f"finished-in-{{os.getpid()}}").touch()

    def forward(self, z):
        return super().forward(z.real.mean((2, 3)))
"""


class LikeTune:
    """Drives the dispatcher as Tune does, with so many workers that have a GPU each, all in this process."""

    def __init__(self, gpus=1):
        self.nodes, self.groups, self.said, self.workers = [Node(8, gpus)], [], [], 0

    def execute(self, scheduler, listener):
        placement = place(scheduler.plan, self.nodes)
        capacity = SimpleNamespace(placement=placement, shared_gpus=None)
        capacity.take_census = lambda runs: placement.parallel_runs(self.nodes)
        listener = SimpleNamespace(notice=listener.notice, say=self.said.append)
        dispatcher, names, trials, idle = dispatch._Dispatcher(scheduler, capacity, listener), count(), {}, []
        dispatcher._store.with_references = lambda spec: spec
        while (config := dispatcher.suggest(name := next(names))) != dispatcher.FINISHED:
            if config:
                self.groups.append(config["group"])
                self.workers += not idle
                trials[name] = idle.pop() if idle else Worker(), config["group"]
                assert len(scheduler.active) <= placement.most_runs
                dispatcher._heard_from.add(name)
                continue
            assert trials, "nothing runs, and nothing is started"
            for name, (worker, group) in list(trials.items()):
                trials[name] = worker, []
                try:
                    if dispatcher.goes_on(name, {"advanced": True, "step": worker.advance(group)}):
                        continue
                    idle.append(worker)
                except GpuStateError as error:
                    dispatcher.note_loss(name, error)
                del trials[name]
                dispatcher.on_trial_complete(name)


def dispatched(folder, changes=(), gpus=1):
    tune = LikeTune(gpus)
    with patch("campaigns.InProcessExecutor", return_value=tune), patch.object(Plan, "controls", return_value=[]):
        return run_job(folder, changes, JOB)[0]["runs"], tune


def sizes(tune):
    return [len(group) for group in tune.groups]


@pytest.mark.parametrize(
    ("gpus", "resources", "expected"), [(1, {}, [5]), (3, {}, [2, 2, 1]), (1, {"parallel": 3}, [3, 2])]
)
def test_runs_are_spread_over_the_cards_before_they_share_one(tmp_path, gpus, resources, expected):
    runs, tune = dispatched(tmp_path, {"seeds": list(range(5)), "train.epochs": 1, "resources": resources}, gpus)
    assert sizes(tune) == expected and set(runs["status"]) == {"finished"}


def test_a_new_run_takes_the_place_of_one_that_has_ended_and_the_others_stay_built(tmp_path):
    arms = {"short": {"train.epochs": 1}, "other": {"train.epochs": 1, "train.lr": 0.1}}
    changes = {"seeds": [0], "train.epochs": 6, "ablate.arms": arms, "resources.runs_per_worker": 2}
    with patch.object(Run, "_build", autospec=True, side_effect=Run._build) as build:
        _, tune = dispatched(tmp_path, changes)
    assert [[spec.settings.train.epochs for spec in group] for group in tune.groups[:2]] == [[6, 1], [6, 1]]
    assert build.call_count == 3


def test_a_search_prunes_trials_that_share_a_worker(tmp_path):
    search = {"space": {"train.lr": {"low": 1e-6, "high": 0.1, "log": True}}, "trials": 6, "finalists": 1}
    runs, tune = dispatched(tmp_path, {"search": search, "seeds": [0], "resources.runs_per_worker": 4})
    assert max(sizes(tune)) == 4 and set(runs["status"]) == {"finished", "pruned"}


def test_after_a_failed_capture_a_new_worker_takes_plain_steps_to_the_same_results(tmp_path):
    with simulated_card() as card:
        sound, _ = dispatched(tmp_path / "sound")
        card.fails_to_capture = True
        runs, tune = dispatched(tmp_path / "failing")
    assert (set(sound["steps"]), set(runs["steps"]), tune.workers) == ({"graphs"}, {"plain"}, 2)
    (message,) = tune.said
    assert "mlp goes on in a new one without CUDA graphs" in message and "could not be captured" in message
    pd.testing.assert_frame_equal(*(without_time(each).drop(columns="steps") for each in (runs, sound)))


def test_a_run_that_breaks_every_worker_fails_alone_and_slows_no_other_model(tmp_path):
    advance, paths = Run.advance, []

    def advance_or_break(run):
        if run.settings.model["name"] == "mlp":
            paths.append((run.spec.allows_graphs, run.spec.allows_kernels))
            raise GpuStateError("CUDA error: device-side assert triggered")
        advance(run)

    changes = {"seeds": [0], "train.epochs": 1, "ablate.arms": {"sound": {"model": {"name": "vit", "depth": 1}}}}
    with patch.object(Run, "advance", advance_or_break):
        runs, tune = dispatched(tmp_path, changes)
    assert paths == [(True, True), (True, True), (False, True), (False, False)]
    assert dict(zip(runs["arm"], runs["status"], strict=True)) == {"base": "failed", "sound": "finished"}
    assert "device-side assert" in runs.set_index("arm").loc["base", "reason"] and len(tune.said) == 2
    assert all(spec.allows_graphs for group in tune.groups for spec in group if spec.settings.model["name"] == "vit")


def test_a_job_can_forbid_graphs(tmp_path):
    with simulated_card() as card:
        runs, _ = dispatched(tmp_path, {"seeds": [0], "resources.cuda_graphs": False})
    assert set(runs["steps"]) == {"plain"} and card.graphs == []


def test_kernels_that_were_given_up_are_told_once(tmp_path, monkeypatch):
    monkeypatch.setattr("polsweep.nn.backends.failures", {"triton": "RuntimeError: Failed to find C compiler"})
    (message,) = dispatched(tmp_path, {"train.epochs": 2}, gpus=2)[1].said
    assert message.endswith("Failed to find C compiler")


@pytest.mark.slow
def test_on_ray_a_group_shares_a_process_and_a_broken_one_is_replaced(tmp_path):
    (tmp_path / "net.py").write_text(FAILING_ONCE.format(folder=str(tmp_path)))
    arms = {"short": {"train.epochs": 1}, "long": {"train.epochs": 5}}
    resources = {"cpus": available_cpus(), "runs_per_worker": 2, "gpus": 0}
    changes = {"model": "net.py:Net", "seeds": [0], "ablate.arms": arms, "resources": resources}
    runs = polsweep.run(write_job(tmp_path, changes, JOB), out=tmp_path / "out", quiet=True).runs
    assert set(runs["status"]) == {"finished"}
    (finished,) = tmp_path.glob("finished-in-*")
    assert finished.name != f"finished-in-{(tmp_path / 'broken').read_text()}"
    alone = run_job(tmp_path / "alone", changes | {"model": f"{tmp_path}/net.py:Net"}, JOB)[0]["runs"]
    found, expected = (each.query("stage != 'control'")[["arm", "val_loss", "test_loss"]] for each in (runs, alone))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)
