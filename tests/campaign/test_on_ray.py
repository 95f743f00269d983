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

from campaigns import assert_mlflow_agrees, run_job, write_job
from polsweep.campaign.placement import available_cpus
from polsweep.training.checkpoint import load_predictor

COMMAND = [str(Path(sys.executable).with_name("polsweep")), "run", "job.yaml", "--out", "out"]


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
        return subprocess.Popen([*wrapper, *COMMAND], cwd=folder, env=environment, stdout=log, stderr=log), mark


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
    driver, mark = start(tmp_path, *tracer * bool(shutil.which("strace")))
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


def test_a_campaign_outlives_a_dead_worker_a_failing_run_and_ctrl_c(tmp_path):
    arms = {"endless": {"train.epochs": 10_000}, "broken": {"train.lr": 0.5}}
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, {"ablate.arms": arms}, stop_after=0)
    write_job(tmp_path, {"ablate.arms": arms, "resources.cpus": available_cpus()})
    manifest = json.loads((tmp_path / "out/campaign.json").read_text())
    folders = {arm["name"]: tmp_path / "out/runs" / arm["run_ids"][0] for arm in manifest["arms"]}
    (folders["broken"] / "resume.pt").write_bytes(b"damaged")

    driver, mark = start(tmp_path)
    wait_for((folders["endless"] / "history.json").exists, driver)
    (worker,) = [process for process in marked(mark) if "_Steps" in " ".join(process.cmdline())]
    worker.kill()
    assert driver.wait(300) == 1
    runs = pd.read_parquet(tmp_path / "out/report/runs.parquet").set_index("arm")
    assert runs["status"].tolist() == ["finished", "failed", "failed", "finished", "finished"]
    assert "died" in runs.at["endless", "reason"]
    assert "resume.pt is damaged" in runs.at["broken", "reason"]

    history = folders["endless"] / "history.json"
    before = history.stat().st_mtime_ns
    driver, mark = start(tmp_path)
    wait_for(lambda: history.stat().st_mtime_ns > before, driver)
    driver.send_signal(signal.SIGTERM)
    assert driver.wait(120) == 130, (tmp_path / "log").read_text()
    assert marked(mark) == []
    epochs = pd.read_parquet(tmp_path / "out/report/epochs.parquet").query("arm == 'endless'")["epoch"].tolist()
    assert epochs == list(range(1, len(epochs) + 1))
    assert len(epochs) > runs.at["endless", "epochs"]
    assert_mlflow_agrees(tmp_path / "out")
