"""The SLURM recipe on a real SLURM of two nodes (Debian's slurmctld, slurmd and slurm-client)."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

import polsweep
from campaigns import write_job
from cluster.testbed import SERVERS, wait_until
from polsweep.records.run_folder import RunFolder

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmd"), reason="needs SLURM"),
]

NODES = {"a": "10.77.0.7", "b": "10.77.0.8"}
WITNESS = """
import json, os, pathlib, psutil, ray, torch

def loss(logits, labels):
    if torch.distributed.is_initialized():
        seen = {{
            "home": os.environ["HOME"],
            "stores": [node["Resources"]["object_store_memory"] for node in ray.nodes()],
            "has_api_process": any("dashboard.py" in " ".join(each.cmdline()) for each in psutil.process_iter()),
        }}
        pathlib.Path({folder!r}, f"seen-{{torch.distributed.get_rank()}}.json").write_text(json.dumps(seen))
    return torch.nn.functional.cross_entropy(logits.abs(), labels, reduction="none")
"""


def test_the_recipe_trains_across_an_allocation(testbed, monkeypatch):
    home = testbed.shared / "slurm"
    job = write_job(home, {"resources.workers": 2, "train.loss": "loss.py:loss"})
    (home / "loss.py").write_text(WITNESS.format(folder=str(home)))
    settings = (
        f"""
        ClusterName=testbed
        SlurmctldHost={socket.gethostname().partition(".")[0]}({SERVERS})
        SlurmUser=root
        AuthType=auth/none
        CredType=cred/none
        MailProg=/bin/true
        ProctrackType=proctrack/linuxproc
        StateSaveLocation={home}
        SlurmctldPidFile={home}/controller.pid
        SlurmdPidFile={testbed.private}/node.pid
        SlurmdSpoolDir={testbed.private}
        SlurmdParameters=config_overrides
        PartitionName=all Nodes=ALL Default=YES
    """.splitlines()
        + [
            f"NodeName={name} NodeHostname={name} NodeAddr={address} CPUs=1 RealMemory=9000"
            for name, address in NODES.items()
        ]
    )
    (home / "slurm.conf").write_text("\n".join(map(str.strip, settings)))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    testbed.spawn("slurmctld", ["slurmctld", "-D"])
    for name, address in NODES.items():
        testbed.host(address, f"slurmd -D -N {name}")
    wait_until(lambda: "2 idle" in subprocess.run(["sinfo", "-o", "%D %t"], capture_output=True, text=True).stdout, 40)

    recipe = Path(__file__).parents[2] / "recipes/slurm.sbatch"
    words = ["sbatch", "--wait", "--nodes=2", "--cpus-per-task=1", "--mem=3000", "--output=log"]
    words += [recipe, job, "--out", "out"]
    assert subprocess.run(words, cwd=home, timeout=400).returncode == 0, (home / "log").read_text()
    run = polsweep.read_tables(home / "out").runs.iloc[0]
    assert run["status"] == "finished"
    assert {worker["node"] for worker in RunFolder(home / "out/runs" / run["run_id"]).workers()} == set(NODES.values())
    expected = {"home": os.environ["HOME"], "stores": [0.3 * 3000 * 2**20] * 2, "has_api_process": False}
    assert [json.loads(file.read_text()) for file in home.glob("seen-*.json")] == [expected] * 2
