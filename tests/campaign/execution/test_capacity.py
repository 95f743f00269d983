"""GPUs, nodes and memory, on one real Ray with logical GPUs that the quick tests share."""

import threading
import time
from collections import Counter
from contextlib import closing

import pytest

import polsweep
from campaigns import write_job
from polsweep.campaign.execution import cluster, ray_session
from polsweep.campaign.execution.placement import Placement
from polsweep.campaign.execution.ray_session import ray
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.records.run_folder import RunFolder

CPUS, GPUS, SLURM_MIB = 9, 3, 4000
# A stand-in for a CUDA build of torch on a node whose driver is too old for it.
OLD_DRIVER = """
class cuda:
    device_count = staticmethod(lambda: 3)
    is_available = staticmethod(lambda: False)

    def init(index=None):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    get_device_name = init
"""
RECORDING_LOSS = """
import os, pathlib, torch

def loss(logits, labels):
    if len(labels) > 2:  # The driver checks a job with two samples.
        pathlib.Path({folder!r}, f"card-{{os.environ['CUDA_VISIBLE_DEVICES']}}").touch()
    return torch.nn.functional.cross_entropy(logits.abs(), labels, reduction="none")
"""


@pytest.fixture(scope="module", autouse=True)
def shared_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_MEM_PER_NODE", str(SLURM_MIB))
        patch.setenv("RAY_enable_worker_prestart", "0")
        with ray_session.local_ray(CPUS, GPUS):
            yield


@pytest.fixture(autouse=True)
def no_page_or_mlflow(monkeypatch):
    monkeypatch.setattr("polsweep.reporting.render.page.page_files", lambda *_: {})
    monkeypatch.setattr("polsweep.tracking.follower.Follower.notice", lambda *_: None)
    monkeypatch.setattr("polsweep.tracking.follower.Follower.finish", lambda _: None)


@pytest.fixture
def logical_gpus(monkeypatch):
    monkeypatch.setattr(cluster, "usable_gpus", lambda: ["a logical GPU"])


def capacity_for(tmp_path, changes, is_cluster=True, say=print):
    from polsweep.campaign.execution.capacity import Capacity

    return Capacity(Plan(load_job(write_job(tmp_path, changes))), is_cluster, say)


def groups_in(state):
    groups = ray.util.placement_group_table().values()
    return [bundle for group in groups if group["state"] == state for bundle in group["bundles"].values()]


def gpus_of_runs(tmp_path, changes):
    runs = polsweep.run(write_job(tmp_path, changes), out=tmp_path / "out", quiet=True).runs
    assert set(runs["status"]) == {"finished"}
    placed = [
        RunFolder(tmp_path / "out/runs" / run_id).workers() for run_id in runs.query("stage != 'control'")["run_id"]
    ]
    return sorted(sorted(gpu for worker in run for gpu in worker["gpus"]) for run in placed)


def test_the_object_store_keeps_to_a_slurm_allocation():
    resources = ray.cluster_resources()
    assert resources["object_store_memory"] == pytest.approx(0.3 * SLURM_MIB * 2**20)
    assert resources["memory"] + resources["object_store_memory"] <= SLURM_MIB * 2**20


@pytest.mark.slow
def test_runs_with_a_fraction_of_a_gpu_get_a_card_each_while_there_are_enough(tmp_path, logical_gpus):
    (tmp_path / "loss.py").write_text(RECORDING_LOSS.format(folder=str(tmp_path)))
    changes = {"seeds": [0, 1], "resources.gpus": 0.5, "train.loss": "loss.py:loss"}
    (first,), (second,) = gpus_of_runs(tmp_path, changes)
    assert first != second
    assert sorted(file.name for file in tmp_path.glob("card-*")) == [f"card-{first}", f"card-{second}"]
    assert {"GPU": 1} not in groups_in("CREATED")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "gpus"),
    [
        ({"seeds": [0, 1, 2, 3]}, [["0"], ["0"], ["1"], ["2"]]),
        ({"seeds": [0, 1, 2, 3], "resources.runs_per_worker": 1}, [["0"], ["0"], ["1"], ["2"]]),
        ({"seeds": [0, 1], "resources.gpus": 1}, [["0"], ["1"]]),
        ({"seeds": [0, 1], "resources.workers": 2}, [["0", "1"], ["0", "1"]]),
    ],
)
def test_runs_get_their_logical_gpus_from_ray(tmp_path, logical_gpus, changes, gpus):
    found = gpus_of_runs(tmp_path, changes)
    assert [len(set(run)) for run in found] == [len(run) for run in gpus]
    uses, expected = (sorted(Counter(gpu for run in runs for gpu in run).values()) for runs in (found, gpus))
    assert uses == expected


@pytest.mark.slow
def test_a_run_that_was_sent_to_the_card_of_a_node_just_lost_goes_elsewhere(tmp_path, logical_gpus, monkeypatch):
    from polsweep.campaign.execution.shared_gpus import Card, SharedGpus, Slot

    lost, free_slot = [Slot(Card("a" * 56, "7", ()), 0)], SharedGpus.free_slot
    monkeypatch.setattr(SharedGpus, "free_slot", lambda *given: lost.pop() if lost else free_slot(*given))
    assert gpus_of_runs(tmp_path, {"resources.gpus": 0.5}) in ([["0"]], [["1"]], [["2"]])


@pytest.mark.slow
def test_shared_cards_are_filled_evenly_and_another_jobs_card_is_left_alone():
    from polsweep.campaign.execution import shared_gpus

    nodes = cluster.live_nodes()
    with closing(shared_gpus.SharedGpus(Placement(100, 1, 1, 1 / 3))) as shared:
        shared.reserve(1, nodes)
        assert len({slot.card for slot in shared.slots}) == 1
        theirs = ray.util.placement_group([{"GPU": 0.1}])
        assert theirs.wait(60)
        shared.reserve(100, nodes)
        assert len({slot.card.gpu_id for slot in shared.slots}) == GPUS - 1
        ray.util.remove_placement_group(theirs)
        deadline = time.monotonic() + 60
        while len(shared.slots) < CPUS and time.monotonic() < deadline:
            shared.reserve(100, nodes)
        busy = []
        while slot := shared.free_slot(busy):
            busy.append(slot)
            loads = [sum(each.card.gpu_id == str(gpu) for each in busy) for gpu in range(GPUS)]
            assert max(loads) - min(loads) <= 1
        assert len({slot.number for slot in busy}) == CPUS
        shared.reserve(100, {})  # Its node is lost.
        assert shared.free_slot([]) is None


def test_a_fraction_that_the_job_sets_takes_no_more_of_a_cluster(tmp_path, logical_gpus, monkeypatch):
    monkeypatch.setattr(cluster, "check_installations", set)
    for changes, holds_cards in (({"resources.gpus": 0.5}, False), ({"resources.cuda_graphs": False}, True)):
        with capacity_for(tmp_path, {"seeds": list(range(6))} | changes) as capacity:
            assert (capacity.placement.gpus, capacity.shared_gpus is not None) == (0.5, holds_cards)


@pytest.mark.slow
def test_cards_with_too_old_a_driver_leave_the_runs_to_the_cpus(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(OLD_DRIVER)
    remote, old_node = ray.remote, {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    monkeypatch.setattr(ray, "remote", lambda **options: remote(runtime_env=old_node, **options))
    assert cluster.usable_gpus() == []

    said = []
    with capacity_for(tmp_path, {}, is_cluster=False, say=said.append) as capacity:
        assert capacity.placement.gpus == 0
    assert "driver on your system is too old" in said[0] and "train on CPUs" in said[0]


def test_a_node_with_other_source_is_refused_even_if_it_joins_later(tmp_path, monkeypatch):
    with capacity_for(tmp_path, {"resources.gpus": 0}) as capacity:
        capacity._checked.clear()  # As if the node were new.
        monkeypatch.setattr(cluster, "source_digest", lambda: "f" * 64)
        with pytest.raises(InputError, match=r"127\.0\.0\.1 has another polsweep .* runs source ffffffffffff\."):
            capacity.take_census(1)


def test_nodes_are_asked_for_while_runs_wait_and_no_longer(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "check_installations", set)
    changes = {"seeds": list(range(20)), "resources": {"workers": 2, "cpus": 2, "gpus": 0, "parallel": 6}}
    with capacity_for(tmp_path, changes) as capacity:
        for runs, workers in ((20, 8), (3, 2), (2, 0), (5, 6)):
            assert capacity.take_census(runs) == 2
            assert groups_in("PENDING") == [{"CPU": 2}] * workers
        assert {"CPU": 2} not in groups_in("CREATED")
    assert groups_in("PENDING") == []


def test_a_cluster_where_no_run_fits_yet_is_asked_for_the_nodes_of_one(tmp_path):
    job = write_job(tmp_path, {"resources": {"cpus": CPUS + 1, "gpus": 0, "wait_minutes": 0.01}})
    seen, ended = [], threading.Event()

    def watch():
        while not ended.wait(0.1):
            seen.extend(groups_in("PENDING"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        with pytest.raises(InputError, match="A run needs"):
            polsweep.run(job, out=tmp_path / "out", address="auto", quiet=True)
    finally:
        ended.set()
        watcher.join()
    assert {"CPU": CPUS + 1} in seen
    assert groups_in("PENDING") == []
