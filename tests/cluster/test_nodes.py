"""Nodes that an autoscaler starts, that join with other source, and that leave. Each test has a cluster of its own."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

import polsweep
from campaigns import write_job
from cluster.testbed import wait_until
from polsweep.records.run_folder import RunFolder

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

HEAD, OTHER = "10.77.0.5", "10.77.0.6"
# Ray's provider for tests starts its nodes as processes beside the head, which must have this id.
HEAD_ID = "f" * 51 + "00000"
NODE = f"{sys.executable} -m polsweep.campaign.execution.node --block --object-store-memory=200000000"
WITH_LOGICAL_GPUS = """
import sys, polsweep
from polsweep.campaign import cluster
cluster.usable_gpus = lambda: ["a logical GPU"]
polsweep.run(sys.argv[1], out=sys.argv[2], address=sys.argv[3])
"""


@contextmanager
def node(testbed, address, options, variables=""):
    """Give a command line that runs a command on the node."""
    host = testbed.host(address, f"env {variables} {NODE} --node-ip-address={address} {options}")
    (first,) = psutil.Process(host.pid).children()
    try:
        wait_until(lambda: "Ray runtime started" in (testbed.root / f"{address}.log").read_text(), 60)
        yield ["nsenter", f"--target={first.pid}", "--net", "--mount", "--pid", "--wd"]
    finally:
        host.kill()
        host.wait()
        psutil.wait_procs([first], timeout=10)


@contextmanager
def driver(on_head, job):
    out, words = job.with_name("out"), [sys.executable, "-u", "-c", WITH_LOGICAL_GPUS]
    with job.with_name("log").open("w") as log:
        process = subprocess.Popen([*on_head, *words, job, out, f"{HEAD}:6379"], stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()


def head(testbed, options, variables=""):
    return node(testbed, HEAD, f"--head --temp-dir={testbed.private}/r {options}", variables)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("name", "resources"), [("gpus", {"gpus": 1}), ("ddp", {"workers": 2})])
def test_an_autoscaler_grows_a_cluster_from_no_worker_to_its_maximum(testbed, version, name, resources):
    # No run ends, so a second worker can start only on a second node.
    changes = {"seeds": list(range(9)), "train.epochs": 100_000, "resources": resources}
    job = write_job(testbed.shared / f"grown-{name}-{version}", changes)
    worker = {"CPU": 1, "GPU": resources.get("gpus", 0), "object_store_memory": 200_000_000}
    provider = {"type": "external", "module": "cluster.local_provider.Provider", "use_node_id_as_ip": True}
    provider |= {"gcs_address": f"{HEAD}:6379"}
    provider |= dict.fromkeys(["disable_node_updaters", "disable_launch_config_check", "launch_multiple"], True)
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
    }
    settings = {"cluster_name": "grown", "provider": provider, "available_node_types": kinds, "max_workers": 2}
    settings |= {"head_node_type": "ray.head.default", "idle_timeout_minutes": 5, "upscaling_speed": 1, "auth": {}}
    settings |= {"file_mounts": {}, "cluster_synced_files": [], "docker": {}}
    for commands in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        settings[f"{commands}_commands"] = []
    job.with_name("cluster.json").write_text(json.dumps(settings))
    variables = f"RAY_FAKE_CLUSTER=1 AUTOSCALER_UPDATE_INTERVAL_S=1 RAY_enable_autoscaler_v2={version - 1}"
    variables += f" RAY_CLOUD_INSTANCE_ID={HEAD_ID} RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD_ID}"
    variables += f" PYTHONPATH={Path(polsweep.__file__).parents[1]}:{Path(__file__).parents[1]}"
    options = f"--num-cpus=0 --autoscaling-config={job.with_name('cluster.json')}"

    def workers():
        assert campaign.poll() is None, job.with_name("log").read_text()
        return sum(len(RunFolder(file.parent).workers()) for file in job.parent.glob("out/runs/*/workers.json"))

    with head(testbed, options, variables) as on_head, driver(on_head, job) as campaign:
        wait_until(lambda: workers() == 2, 150)
    assert "Waiting up to 10 minutes" in job.with_name("log").read_text()


def test_a_node_that_joins_with_other_source_gets_no_run(testbed):
    job = write_job(testbed.shared / "stranger", {"seeds": [0, 1], "train.epochs": 100_000})
    other = shutil.copytree(Path(polsweep.__file__).parent, job.with_name("other") / "polsweep")
    with (other / "training/loop.py").open("a") as file:
        file.write("# Edited.\n")
    with head(testbed, "--num-cpus=1") as on_head, driver(on_head, job) as campaign:
        wait_until(lambda: list(job.parent.glob("out/runs/*/workers.json")))
        with node(testbed, OTHER, f"--num-cpus=1 --address={HEAD}:6379", f"PYTHONPATH={other.parent}"):
            assert campaign.wait(120) != 0
    assert f"The node {OTHER} has another polsweep" in job.with_name("log").read_text()
    assert len(list(job.parent.glob("out/runs/*/workers.json"))) == 1


def test_runs_that_share_the_card_of_a_lost_node_move_to_another(testbed):
    job = write_job(testbed.shared / "moved", {"seeds": [0, 1, 2, 3], "train.epochs": 300})
    machine, files = "--num-cpus=2 --num-gpus=1", lambda: list(job.parent.glob("out/runs/*/workers.json"))
    with head(testbed, machine) as on_head, ExitStack() as other:
        other.enter_context(node(testbed, OTHER, f"{machine} --address={HEAD}:6379"))
        with driver(on_head, job) as campaign:
            wait_until(lambda: any(OTHER in file.read_text() for file in files()))
            other.close()
            assert campaign.wait(400) == 0, job.with_name("log").read_text()
    assert set(polsweep.read_tables(job.with_name("out")).runs["status"]) == {"finished"}
    assert "lost a worker" in job.with_name("log").read_text()
