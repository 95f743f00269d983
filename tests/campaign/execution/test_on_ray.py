"""The real command on real Ray and MLflow."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from campaigns import assert_mlflow_agrees, run_job, without_time, write_job
from polsweep.campaign.execution.placement import available_cpus
from polsweep.campaign.status import status_lines
from polsweep.inference.checkpoint import load_predictor
from polsweep.records.run_folder import RunFolder

COMMAND = [str(Path(sys.executable).with_name("polsweep")), "run", "job.yaml", "--out", "out"]
# Each spares the two samples with which a job is checked.
MISHAPS = """
import os, torch

def greedy(logits, labels):
    return logits.abs().sum(1) + torch.empty(2**50 * (len(labels) > 2)).sum()

def killed(logits, labels):
    return logits.abs().sum(1) if len(labels) <= 2 else os.kill(os.getpid(), 9)

def cut_off(logits, labels):
    if torch.distributed.is_initialized():
        raise torch.distributed.DistBackendError("NCCL error. Last error: no socket interface found")
    return logits.abs().sum(1)

def aborted(logits, labels):
    if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
        os.write(2, b"  what():  NCCL error. Last error: no socket interface found\\nframe #0")
        os.kill(os.getpid(), 9)
    return logits.abs().sum(1)
"""


def start(folder, *wrapper):
    """The command, with its own home folder and a mark that all of its processes inherit."""
    (folder / "home").mkdir(exist_ok=True)
    mark = uuid.uuid4().hex
    # Without SPT_NOENV, Ray's process titles overwrite the environment.
    environment = os.environ | {
        "HOME": str(folder / "home"),
        "MPLCONFIGDIR": str(folder / "mpl"),
        "MARK": mark,
        "SPT_NOENV": "1",
    }
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            [*wrapper, *COMMAND],
            cwd=folder,
            env=environment,
            stdout=log,
            stderr=log,
            # Tests that run in the background would pass on their deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ), mark


def marked(mark):
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("MARK") == mark]


def wait_for(condition, driver):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert driver.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.mark.skipif(available_cpus() < 2, reason="needs two CPUs")
def test_a_ddp_campaign_stays_on_this_machine_and_equals_one_worker(tmp_path):
    # The rates lie far apart, so that rounding cannot change which trials are pruned.
    search = {"space": {"train.lr": [1e-8, 1e-7, 1e-6, 3e-3]}, "trials": 4, "finalists": 1, "sampler": "random"}
    changes = {"model": {}, "search": search, "ablate.arms": {"wild": {"train.lr": 1e37}}}
    write_job(tmp_path, changes | {"resources.workers": 2})
    calls = "trace=connect,bind,sendto,sendmsg"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", calls, "-e", "signal=none", "-o", "trace"]
    driver, mark = start(tmp_path, *(tracer if shutil.which("strace") else []))
    assert driver.wait(600) == 0, (tmp_path / "log").read_text()

    assert marked(mark) == []
    assert list((tmp_path / "home").iterdir()) == []
    assert not re.search("Traceback|WARNING|INFO|pid=", (tmp_path / "log").read_text())
    assert_mlflow_agrees(tmp_path / "out")
    runs = pd.read_parquet(tmp_path / "out/report/runs.parquet")
    assert set(runs["status"]) == {"finished", "pruned", "diverged"}
    alone, _ = run_job(tmp_path / "alone", changes)
    assert alone["runs"]["run_id"].tolist() == runs["run_id"].tolist()
    one, two = (
        load_predictor(folder / "out/runs" / runs["run_id"][0]).model for folder in (tmp_path / "alone", tmp_path)
    )
    torch.testing.assert_close(two.state_dict(), one.state_dict(), atol=2e-4, rtol=1e-3)

    if not shutil.which("strace"):
        pytest.skip("the rest needs strace")
    found = re.findall(r'inet_addr\("(.+?)"\)|AF_INET6, "(?:::ffff:)?(.+?)"', (tmp_path / "trace").read_text())
    assert len(found) > 20
    assert {v4 or v6 for v4, v6 in found if not ipaddress.ip_address(v4 or v6).is_loopback} == set()


@pytest.mark.parametrize("stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_campaign_outlives_a_dead_worker_a_lack_of_memory_and_a_stop(tmp_path, stop):
    (tmp_path / "loss.py").write_text(MISHAPS)
    arms = {"greedy": {"train.loss": "loss.py:greedy"}, "endless": {"train.epochs": 10_000}}
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, {"ablate.arms": arms}, stop_after=0)
    write_job(tmp_path, {"ablate.arms": arms, "resources.cpus": available_cpus()})
    manifest = json.loads((tmp_path / "out/campaign.json").read_text())
    folders = {arm["name"]: tmp_path / "out/runs" / arm["runs"][0]["run_id"] for arm in manifest["arms"]}
    history = RunFolder(folders["endless"]).training

    driver, mark = start(tmp_path)
    wait_for(lambda: len(history()[0]) > 2, driver)
    assert re.search(r"endless, seed 0: running .* On 127\.0\.0\.1", "\n".join(status_lines(tmp_path / "out")))
    (worker,) = [process for process in marked(mark) if "ray::RunGroup" in " ".join(process.cmdline())]
    worker.kill()
    before = len(history()[0])
    wait_for(lambda: len(history()[0]) > before + 2, driver)
    driver.send_signal(stop)
    assert driver.wait(120) == 130, (tmp_path / "log").read_text()
    assert marked(mark) == []
    assert not re.search("Traceback|raylet", (tmp_path / "log").read_text())
    assert "was stopped" in status_lines(tmp_path / "out")[-1]

    runs = pd.read_parquet(tmp_path / "out/report/runs.parquet").set_index("arm")
    assert runs["status"].tolist()[:3] == ["finished", "failed", "unfinished"]
    assert "ran out of memory" in runs.at["greedy", "reason"]
    epochs = pd.read_parquet(tmp_path / "out/report/epochs.parquet").query("arm == 'endless'")["epoch"].tolist()
    assert epochs == list(range(1, len(epochs) + 1))
    assert_mlflow_agrees(tmp_path / "out")


@pytest.mark.slow
def test_a_run_that_kills_its_workers_fails_alone(tmp_path):
    (tmp_path / "loss.py").write_text(MISHAPS)
    write_job(tmp_path, {"ablate.arms": {"killed": {"train.loss": "loss.py:killed"}}})
    assert start(tmp_path)[0].wait(300) == 1
    runs = pd.read_parquet(tmp_path / "out/report/runs.parquet").set_index("arm")
    assert runs["status"].tolist() == ["finished", "failed", "finished", "finished", "finished"]
    assert "lack of memory" in runs.at["killed", "reason"]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cut_off", "aborted"])
def test_an_nccl_error_reaches_the_user(tmp_path, loss):
    (tmp_path / "loss.py").write_text(MISHAPS)
    write_job(tmp_path, {"resources.workers": 2, "train.loss": f"loss.py:{loss}"})
    assert start(tmp_path)[0].wait(600) == 1
    said = (tmp_path / "log").read_text()
    assert "no socket interface found" in pd.read_parquet(tmp_path / "out/report/runs.parquet")["reason"][0]
    assert "no socket interface found" in said and "memory" not in said


@pytest.mark.slow
def test_a_disk_that_fills_stops_the_campaign_and_loses_nothing(tmp_path):
    changes = {"train.epochs": 6, "model.width": 256, "model.kernel_size": 5}
    write_job(tmp_path, changes | {"tracking.uri": "http://127.0.0.1:1"})
    (tmp_path / "out").mkdir()
    # One checkpoint fits, and the next does not.
    script = 'mount -t tmpfs -o size=2m none out; "$@"; code=$?; cp -r out saved; exit $code'
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    assert start(tmp_path, "unshare", "--mount", "sh", "-c", script, "sh")[0].wait(300) == 2
    said = (tmp_path / "log").read_text()
    assert "The disk is full" in said and "Traceback" not in said
    shutil.copytree(tmp_path / "saved", tmp_path / "out", dirs_exist_ok=True)
    (resumed, steps), (whole, all_steps) = run_job(tmp_path, changes), run_job(tmp_path / "whole", changes)
    assert len(steps) == len(all_steps) - 1
    pd.testing.assert_frame_equal(without_time(resumed["runs"]), without_time(whole["runs"]))


@pytest.mark.slow
def test_a_killed_trainer_leaves_nothing_reserved(tmp_path):
    write_job(tmp_path, {"resources.workers": 2, "train.epochs": 60})
    driver, mark = start(tmp_path)
    wait_for(lambda: list(tmp_path.glob("out/runs/*/history.json")), driver)
    (relay,) = [process for process in marked(mark) if "ray::RunGroup" in " ".join(process.cmdline())]
    relay.kill()
    assert driver.wait(120) == 0, (tmp_path / "log").read_text()
    assert (tmp_path / "log").read_text().count("lost a worker") == 1
