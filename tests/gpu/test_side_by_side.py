"""Runs that take turns in one worker end as they do alone, whatever happens to the others."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import pytest
import torch

from card_runs import assert_same_results, curve, spec_of
from polsweep.campaign.execution.worker import Worker
from polsweep.errors import GpuStateError
from polsweep.training import streams
from polsweep.training.graphs import Graphs
from polsweep.training.loop import Run
from polsweep.training.step import TrainingStep

# The smallest model that draws random numbers in its steps.
DRAWING = "haar-cnn"


def seeds(tmp_path, count, job="mlp", changes=(), **options):
    return [spec_of(tmp_path, job, dict(changes, seed=seed), **options) for seed in range(count)]


def work(worker, group):
    """Advance the group until all its runs have ended. Return their faults, and the runs of each step."""
    faults, steps = {}, []
    while len(faults) < len(group):
        step = worker.advance([] if steps else group)
        faults |= step.ended
        steps.append(step.advanced)
    return [faults[spec.run_id] for spec in group], steps


def assert_as_alone(tmp_path, specs, device):
    for number, spec in enumerate(specs):
        alone = replace(spec, folder=type(spec.folder)(tmp_path / f"alone-{number}"))
        Run(alone, device).finish()
        assert_same_results(spec, alone)


@contextmanager
def failing(spec, error, times=1):
    """Raise the error in the midst of the run's third epoch, so many times."""
    call, calls = Graphs.call, Counter()

    def call_or_fail(graphs, name, function, batch, *state):
        if isinstance(function, TrainingStep) and function._task.settings == spec.settings:
            is_last_batch = len(batch) < spec.settings.train.batch_size
            if is_last_batch and len(spec.folder.training()[0]) == 2 and calls["failed"] < times:
                calls["failed"] += 1
                raise error
        return call(graphs, name, function, batch, *state)

    with patch.object(Graphs, "call", call_or_fail):
        yield
    assert calls["failed"]


def lack_of_memory():
    return torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    "jobs", [("mlp", "multiview"), pytest.param(("cv-cpkan", "unet", "autoencoder"), marks=pytest.mark.slow)], ids=str
)
def test_runs_side_by_side_equal_lone_runs(tmp_path, device, jobs):
    group = seeds(tmp_path, 2, DRAWING, test=True) + [spec_of(tmp_path, job, {"train.epochs": 3}) for job in jobs]
    faults, steps = work(Worker(device), group)
    assert not any(faults) and len(steps[1]) == len(group)
    assert {spec.folder.result().trained_with["steps"] for spec in group} == {"graphs"}
    assert_as_alone(tmp_path, group, device)


def test_one_that_diverges_pauses_or_fails_leaves_the_others_alone(tmp_path, device):
    first, broken, last = seeds(tmp_path, 3)
    diverging = spec_of(tmp_path, "mlp", {"train.lr": 1e30})
    paused = spec_of(tmp_path, "mlp", {"seed": 9}, until_epoch=2)
    with failing(broken, ValueError("a bad shape")):
        faults, _ = work(Worker(device), [first, diverging, paused, broken, last])
    assert [fault and fault.reason for fault in faults] == [None, None, None, "ValueError: a bad shape", None]
    assert diverging.folder.result().status == "diverged"
    assert len(curve(paused)) == 2 and paused.folder.result() is None
    assert_as_alone(tmp_path, [first, last], device)


def test_one_that_runs_out_of_memory_resumes_by_itself(tmp_path, device):
    group = seeds(tmp_path, 3)
    with failing(group[1], lack_of_memory()):
        faults, steps = work(Worker(device), group)
    assert not any(faults) and steps[-1] == [group[1].run_id]
    assert_as_alone(tmp_path, group, device)


def test_one_that_runs_out_of_memory_by_itself_too_fails(tmp_path, device):
    other, large = seeds(tmp_path, 2)
    with failing(large, lack_of_memory(), times=99):
        faults, _ = work(Worker(device), [other, large])
    assert faults[0] is None and faults[1].reason.startswith("It ran out of memory")


def test_each_stream_has_its_own_random_numbers(device):
    def draw(stream, seed=None):
        with stream.current():
            if seed is not None:
                torch.manual_seed(seed)
            return torch.rand(3, device=device).tolist()

    callers = streams.RunStream()
    callers.current = contextmanager(lambda: (yield))
    first, second = (streams.open_stream(torch.device(device), "float32") for _ in range(2))
    alone = [[draw(callers, seed), draw(callers)] for seed in range(3)]
    starts = [draw(stream, seed) for seed, stream in enumerate([callers, first, second])]
    assert [[start, draw(stream)] for start, stream in zip(starts, [callers, first, second], strict=True)] == alone


def test_replays_alternate_between_streams_which_later_runs_use_again(tmp_path, card):
    worker = Worker()
    worker.advance(seeds(tmp_path, 3)), worker.advance([])
    card.replays.clear()
    worker.advance([])
    assert len(set(map(id, card.replays))) == 3
    assert all(one is not following for one, following in pairwise(card.replays))
    work(worker, seeds(tmp_path, 3, changes={"train.epochs": 2}))
    assert len(card.streams) == 3 and not any(graph.calls for graph in card.graphs)


@pytest.mark.parametrize(("memory_of_a_run", "together"), [(10, 4), (200, 2), (600, 1)])
def test_as_many_go_at_once_as_their_measured_memory_allows(tmp_path, card, memory_of_a_run, together):
    card.memory_of_a_run = memory_of_a_run
    faults, _ = work(Worker(), seeds(tmp_path, 4, changes={"train.epochs": 2}))
    assert not any(faults) and len(card.streams) == together


def test_a_run_goes_on_in_the_next_group_unless_another_worker_has_advanced_it(tmp_path, card):
    (kept, moved, new), worker = seeds(tmp_path, 3), Worker()
    worker.advance([kept, moved])
    Run(moved).advance()
    with patch.object(Run, "_build", autospec=True, side_effect=Run._build) as build:
        work(worker, [kept, moved, new])
    assert [call.args[0].spec.run_id for call in build.call_args_list] == [moved.run_id, new.run_id]
    assert_as_alone(tmp_path, [kept, moved, new], "cpu")


def test_an_error_after_which_the_card_refuses_all_work_ends_the_worker(tmp_path, card):
    group, error = seeds(tmp_path, 2), RuntimeError("CUDA error: an illegal memory access was encountered")
    with (
        failing(group[0], error),
        patch("polsweep.training.devices.gpu_problem", return_value=str(error)),
        pytest.raises(GpuStateError, match="illegal memory access"),
    ):
        work(Worker(), group)


def test_runs_share_one_copy_of_their_scene_which_outlasts_them(tmp_path):
    from polsweep.training.resident import resident

    data, other = (spec_of(tmp_path, "mlp", {"data.simulate.seed": seed}).data for seed in range(2))
    meta = torch.device("meta")
    values = resident(data, meta).values
    assert resident(data, meta).values is values
    assert resident(other, meta).values is not values and resident(data, meta).values is not values
