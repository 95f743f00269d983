"""Kills the driver, a worker or a node at random moments. FAULT_SEED and FAULTS in the environment choose them."""

import os
import random
import subprocess
from collections import Counter
from contextlib import suppress
from itertools import count

import pandas as pd
import psutil
import pytest

import polsweep
from campaigns import assert_mlflow_agrees, without_time, write_job
from cluster.testbed import GCS, HEAD, MLFLOW, NODES
from polsweep.records.manifest import Manifest
from polsweep.records.run_record import read_records
from polsweep.support.storage import on_disk, place_of

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

ABLATION = {"train.epochs": 40, "split.train": 0.1, "seeds": [0, 1], "ablate.arms": {"wide": {"model.width": 8}}}
SEARCH = {"space": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}, "trials": 8, "finalists": 1}
JOBS = {
    "plain": ABLATION,
    "ddp": ABLATION | {"resources.workers": 2, "train.epochs": 20},
    "search": ABLATION | {"search": SEARCH},
}
FAULTS_IN_A_CAMPAIGN, VICTIMS = 6, {"driver": 3, "worker": 4, "node": 2, "head": 1}


class Trial:
    """One campaign, and a user who runs its command again whenever the driver was killed."""

    def __init__(self, testbed, kind, name, in_s3=False):
        self.testbed, self.home = testbed, testbed.shared / name
        self.job = write_job(self.home, JOBS[kind] | {"name": name, "tracking.uri": MLFLOW})
        self.out = testbed.bucket(name) if in_s3 else self.home / "out"
        self.start()

    def start(self):
        with (self.home / "log").open("a") as log:
            words = self.testbed.on_head("polsweep", "run", self.job, "--address", GCS, "--out", self.out)
            self.driver = subprocess.Popen(words, stdout=log, stderr=log)

    def ends_within(self, seconds):
        with suppress(subprocess.TimeoutExpired):
            assert self.driver.wait(seconds) == 0, (self.home / "log").read_text()
        return self.driver.poll() is not None

    def ends_before(self, epochs):
        """Waits until that many epochs, or all, are done."""
        folder = place_of(self.out)
        while epochs > 0 and not self.ends_within(0.2):
            if (folder / "campaign.json").exists():
                manifest = Manifest.read(folder)
                if manifest.complete or sum(len(run.history) for run in read_records(folder, manifest)) >= epochs:
                    break
        return self.ends_within(0)

    def strike(self, victim, generator):
        """Whether there was such a victim."""
        if victim == "worker":
            workers = [each for each in self.testbed.processes() if _is_worker(each)]
            return bool(workers) and _kill(generator.choice(workers))
        if victim == "driver":
            if not any(map(_kill, psutil.Process(self.driver.pid).children())):
                return False
        else:
            self.testbed.kill_node(HEAD if victim == "head" else NODES[1])
            self.testbed.start_nodes()
        if victim != "node":
            self.driver.wait(30)
            self.start()
        return True

    def tables(self):
        assert self.ends_within(600), (self.home / "log").read_text()
        with on_disk(place_of(self.out)) as copy:
            assert_mlflow_agrees(copy, MLFLOW)
            tables = polsweep.read_tables(copy)
            assert sorted(folder.name for folder in (copy / "runs").iterdir()) == sorted(tables.runs["run_id"])
        return tables


def _is_worker(process):
    with suppress(psutil.Error):
        return process.cmdline()[:1] and process.cmdline()[0].startswith(("ray::RunGroup", "ray::RayTrainWorker"))
    return False


def _kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False


def test_campaigns_lose_nothing(testbed):
    generator, wanted = random.Random(int(os.environ.get("FAULT_SEED", 0))), int(os.environ.get("FAULTS", 30))
    undisturbed, struck = {}, Counter()
    for number in count():
        if struck.total() >= wanted:
            break
        kind = list(JOBS)[number % len(JOBS)]
        if kind not in undisturbed:
            undisturbed[kind] = Trial(testbed, kind, f"undisturbed-{kind}").tables()
        trial, story = Trial(testbed, kind, f"faults-{number}", in_s3=number % 4 == 3), []
        # By progress, to fall inside the campaign on any machine. Below 0 it is starting, and above 1 reporting.
        for share in sorted(
            generator.uniform(-0.1, 1.1) for _ in range(min(FAULTS_IN_A_CAMPAIGN, wanted - struck.total()))
        ):
            victim, epochs = (
                generator.choices(list(VICTIMS), list(VICTIMS.values()))[0],
                share * len(undisturbed[kind].epochs),
            )
            if trial.ends_before(epochs) or trial.ends_within(generator.uniform(0, 0.5 if 0 < share < 1 else 6)):
                break
            if trial.strike(victim, generator):
                struck[victim] += 1
                story.append(f"{victim} at {share:.0%}")
        tables, expected = trial.tables(), undisturbed[kind]
        print(f"{kind} in {'S3' if number % 4 == 3 else 'a folder'}: {', '.join(story)}", flush=True)
        assert set(tables.runs["status"]) <= {"finished", "pruned"}
        assert tables.runs.groupby("arm").size().to_dict() == expected.runs.groupby("arm").size().to_dict()
        for name in ("runs", "epochs", "effects") if kind != "search" else ():
            found, truth = (without_time(getattr(each, name)) for each in (tables, expected))
            pd.testing.assert_frame_equal(found, truth, check_exact=True)
    print(dict(struck))
