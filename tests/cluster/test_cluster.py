"""The real commands on two nodes, with real S3 and MLflow servers."""

import json
import re
import subprocess
import sys
import threading
import time
from urllib.parse import quote

import numpy as np
import pytest

import polsweep
from campaigns import USERS_MODEL, assert_mlflow_agrees, write_job
from cluster.testbed import DASHBOARD, GCS, MLFLOW, NODES, PASSWORD, S3_SECRET, wait_until
from polsweep.campaign import lock as exclusion
from polsweep.data.simulator import simulate
from polsweep.data.source import Simulation
from polsweep.records.run_folder import RunFolder
from polsweep.support.storage import on_disk, place_of

pytestmark = pytest.mark.cluster


def command(*words, **options):
    ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=900, **options)
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended.returncode, ended.stdout + ended.stderr


def workers_of_runs(tables):
    trained = tables.runs[tables.runs["stage"] != "control"]
    return [RunFolder(tables.folder / "runs" / run_id).workers() for run_id in trained["run_id"]]


@pytest.mark.slow
@pytest.mark.parametrize("trials", [4, 20])
def test_a_submitted_full_search_trains_across_nodes(testbed, trials):
    from ray.job_submission import JobSubmissionClient

    scene, labels = simulate(Simulation(height=192, width=192, classes=3))
    np.save(testbed.laptop / "T3.npy", scene.read())
    np.save(testbed.laptop / "labels.npy", labels)
    (testbed.laptop / "net.py").write_text(USERS_MODEL)
    job = {
        "extends": "full-search",
        "name": f"full-{trials}",
        "data": {"path": "T3.npy", "labels": "labels.npy", "bands": "T11 T22 T33 T12 T13 T23", "patch_size": 8},
        "split": {"train": 0.05},
        "seeds": [0],
        "search": {"trials": 10 * trials, "finalists": 1},
        "ablate": {"arms": {"mine": {"model.name": "net.py:Net"}}},
        "tracking": {"uri": MLFLOW.replace("//", f"//me:{PASSWORD}@")},
    }
    out, arguments = testbed.bucket(job["name"]), [write_job(testbed.laptop, base=job), "scale=0.1"]
    code, said = command("polsweep", "submit", *arguments, "--address", DASHBOARD, "--out", out)
    assert code == 0, said

    # The command has ended, and the campaign goes on.
    client, name = JobSubmissionClient(DASHBOARD), re.search(r"raysubmit_\w+", said)[0]
    assert not client.get_job_status(name).is_terminal()
    wait_until(lambda: time.sleep(1) or client.get_job_status(name).is_terminal(), 900)
    log = client.get_job_logs(name)
    assert client.get_job_status(name) == "SUCCEEDED", log
    assert not re.search("Traceback|behind|lost a worker", log), log

    tables = polsweep.read_tables(out)
    assert len(tables.trials) == trials
    assert set(tables.runs["status"]) <= {"finished", "pruned"}
    assert tables.summary["arm"].tolist() == ["base", "mine", "nearest-label", "wishart", "random-forest"]
    assert {tuple(sorted(worker["node"] for worker in run)) for run in workers_of_runs(tables)} == {NODES}
    code, status = command("polsweep", "status", out)
    assert (code, "has ended" in status) == (0, True)
    with on_disk(place_of(out)) as copy:
        assert_mlflow_agrees(copy, MLFLOW)
        assert not list(copy.glob("runs/*/resume-*"))
        stored = b"".join(file.read_bytes() for file in copy.rglob("*") if file.is_file()).decode("latin-1")
    shown = [said, log, status, stored, testbed.database_dump(), repr(client.get_job_info(name)), repr(tables)]
    secrets = [form for secret in (S3_SECRET, PASSWORD) for form in (secret, quote(secret, safe=""))]
    assert [secret for secret in secrets for text in shown if secret in text] == []


def test_a_file_that_is_being_replaced_reads_whole(testbed):
    file, versions = (
        place_of(testbed.bucket("racing")) / "file",
        [bytes([n]) * (900 + 700 * (n % 3)) for n in range(40)],
    )
    file.write_bytes(versions[0])
    writer = threading.Thread(target=lambda: [time.sleep(0.04) or file.write_bytes(each) for each in versions])
    writer.start()
    seen = set()
    while writer.is_alive():
        seen.add(file.read_bytes())
    assert len(seen) > 1 and seen <= set(versions)


def test_a_lease_keeps_a_second_driver_out_until_the_first_is_dead(testbed, monkeypatch):
    monkeypatch.setattr(exclusion, "LEASE_SECONDS", 4)
    monkeypatch.setattr(exclusion, "RENEWAL_SECONDS", 0.3)
    folder = place_of(testbed.bucket("leased"))
    with exclusion.exclusive(folder) as check:
        with pytest.raises(polsweep.InputError, match="Another polsweep is running"), exclusion.exclusive(folder):
            pass
        check()
        assert exclusion.is_driven(folder)
    assert not exclusion.is_driven(folder)

    (folder / "leases" / "of-a-dead-driver").write_bytes(b"lease")
    with exclusion.exclusive(folder) as check:
        (own,) = (folder / "leases").iterdir()
        assert own.name != "of-a-dead-driver"
        # As another driver does that takes this one for dead.
        with pytest.raises(polsweep.InputError, match="took over"):
            wait_until(lambda: own.unlink(missing_ok=True) or check(), 20)

    holders, most = [], []

    def contend():
        try:
            with exclusion.exclusive(folder):
                holders.append(1)
                time.sleep(2)
                most.append(len(holders))
                holders.pop()
        except polsweep.InputError:
            most.append(0)

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert len(most) == 4 and max(most) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "out", "message"),
    [
        ({"resources": {"workers": 3, "wait_minutes": 0.05}}, "shared", "but 2 node(s) have 2 CPUs"),
        ({"resources.gpus": 1}, "shared", "0 usable GPUs"),
        ({"resources.workers": 2}, "private", "cannot see"),
    ],
)
def test_what_the_cluster_cannot_do_is_an_error(testbed, changes, out, message):
    job = write_job(testbed.shared / "refused", changes)
    code, said = command(
        *testbed.on_head("polsweep", "run", job, "--address", GCS, "--out", getattr(testbed, out) / "no")
    )
    assert (code, message in said) == (2, True), said


@pytest.mark.slow
def test_a_wrong_token_or_key_is_an_error(testbed, monkeypatch):
    job = write_job(testbed.shared / "refused", {"tracking.uri": MLFLOW})
    code, said = command("polsweep", "run", job, "--out", testbed.bucket("x").replace(S3_SECRET, "wrong-secret"))
    assert (code, "wrong-secret" in said) == (2, False), said
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    for words in (
        ["polsweep", "submit", job, "--address", DASHBOARD],
        testbed.on_head("polsweep", "run", job, "--address", GCS, "--out", testbed.shared / "token"),
    ):
        code, said = command(*words)
        assert (code, "RAY_AUTH_TOKEN" in said) == (2, True), said


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_each_worker_gets_a_gpu_of_its_node_and_each_node_one_copy_of_the_scene(testbed, workers):
    changes = {"seeds": list(range(6)), "resources.workers": workers, "tracking.uri": MLFLOW, "name": f"gpus-{workers}"}
    changes |= {"data.simulate.height": 1024, "data.simulate.width": 1024, "split": {"scale": 0.005}}
    job, out = write_job(testbed.shared / "gpus", changes), testbed.shared / "gpus" / str(workers)
    script = f"""
from polsweep.campaign import cluster
import polsweep
cluster.usable_gpus = lambda: ["a logical GPU"]
polsweep.run({str(job)!r}, out={str(out)!r}, address={GCS!r})
"""
    before = testbed.bytes_sent_to(NODES[1])
    code, said = command(*testbed.on_head(sys.executable, "-c", script))
    assert code == 0, said
    found = workers_of_runs(polsweep.read_tables(out))
    assert [[worker["gpus"] for worker in run] for run in found] == [[["0"]] * workers] * 6
    assert all(len({worker["node"] for worker in run}) == workers for run in found)
    assert sum(worker["node"] == NODES[1] for run in found for worker in run) > 1
    assert "1 GPU(s) each" in json.loads((out / "campaign.json").read_text())["provenance"]["Each run"]
    # 48 bytes a pixel for the scene and 2 for its labels, and 4 for each seed's cells and distances.
    assert 50 < (testbed.bytes_sent_to(NODES[1]) - before) / 1024**2 < 50 + 6 * 4 + 10


@pytest.mark.slow
@pytest.mark.parametrize(("mebibytes", "travels"), [(98.9, True), (101, False)])
def test_the_dashboard_takes_all_that_is_sent_to_it(testbed, mebibytes, travels):
    from ray.job_submission import JobSubmissionClient

    home = testbed.laptop / f"large-{travels}"
    job = write_job(home, {"data": {"path": "scene.npy", "labels": "labels.npy"}})
    np.save(home / "scene.npy", np.zeros(int(mebibytes * 2**20), np.uint8))
    code, said = command("polsweep", "submit", job, "--address", DASHBOARD, "--out", testbed.shared / "large")
    assert (code, "100 MiB" in said) == (0, not travels), said
    client, name = JobSubmissionClient(DASHBOARD), re.search(r"raysubmit_\w+", said)[0]
    wait_until(lambda: client.get_job_status(name).is_terminal())


@pytest.mark.slow
def test_a_submitted_job_stops_cleanly(testbed):
    changes = {"name": "stopped", "train.epochs": 10_000, "tracking.uri": MLFLOW}
    job, out = write_job(testbed.laptop, changes), testbed.shared / "stopped"
    said = command("polsweep", "submit", job, "--address", DASHBOARD, "--out", out)[1]
    wait_until(lambda: list(out.glob("runs/*/workers.json")))
    assert command(*said.partition("Stop it:")[2].split())[0] == 0
    assert "was stopped" in command("polsweep", "status", out)[1]
    assert_mlflow_agrees(out, MLFLOW)


@pytest.mark.slow
def test_nodes_that_do_not_come_back_end_the_campaign(testbed):
    changes = {"resources": {"workers": 2, "wait_minutes": 0.1}, "train.epochs": 10_000}
    job, out = write_job(testbed.shared / "gone", changes), testbed.shared / "gone/out"
    words = testbed.on_head("polsweep", "run", job, "--address", "auto", "--out", out)
    driver = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until(lambda: list(out.glob("runs/*/workers.json")))
    assert re.search(r"running after .* On 10\.77\.0\.\d, 10\.77\.0\.\d\.", command("polsweep", "status", out)[1])
    testbed.kill_node(NODES[1])
    try:
        said = driver.communicate(timeout=240)[0]
    finally:
        testbed.start_nodes()
    assert (driver.returncode, "resumes once there are more" in said) == (2, True), said
