"""Small jobs, and ways to run them quickly."""

import io
import json
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
from rich.console import Console

from polsweep.campaign.execution.executor import InProcessExecutor
from polsweep.campaign.execution.worker import Worker
from polsweep.campaign.runner import Campaign
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.support.dotted import assign
from polsweep.training.loop import Run

TINY = {
    "data": {"simulate": {"height": 72, "width": 72, "classes": 3, "field_size": 10}, "patch_size": 4},
    "split": {"kind": "blocks", "train": 0.02, "val": 0.02, "test": 0.05},
    "model": {"layer": "conv", "block": "plain", "blocks": 1},
    "train": {"epochs": 3, "batch_size": 32, "lr": 0.02},
}
TILES = {
    "data": {"simulate": {"height": 96, "width": 96, "classes": 3, "field_size": 16, "basis": "S2"}, "patch_size": 16},
    "split": {"kind": "blocks"},
    "model": {"width": 4, "depth": 2},
    "train": {"epochs": 3, "batch_size": 5, "lr": 0.01},
}
_ENCODER = {"width": 16, "depth": 1, "heads": 2}
SMALL = {
    "cv-cpkan": {"blocks": 1, "expansion": 1},
    **dict.fromkeys(("resnet", "unet", "autoencoder"), TILES["model"]),
    "haar-cnn": {"width": 2, "dropout": 0.1},
    **{name: {"filters": 4, "head_width": 32} for name in ("cv-cnn-se", "sdf2net")},
    **{name: _ENCODER | {"filters": 4, "head_width": 256} for name in ("hybrid-cvnet", "cv-msatvit")},
    **dict.fromkeys(("vit", "cfat"), _ENCODER),
    "vmamba": {"width": 8, "depth": 1, "state_size": 2},
}
USERS_MODEL = """
import torch


class Net(torch.nn.Module):
    def __init__(self, in_channels, num_classes, hidden: int = 8, slope=0.1):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Conv2d(2 * in_channels, hidden, 1), torch.nn.BatchNorm2d(hidden), torch.nn.LeakyReLU(slope)
        )
        self.head, self.unused = torch.nn.Linear(hidden, num_classes), torch.nn.Linear(1, 1)

    def forward(self, z):
        return self.head(self.body(torch.cat([z.real, z.imag], 1)).mean((2, 3)))
"""


def without_time(table):
    return table.drop(columns=["seconds", "train_seconds", "inference_ms", "memory_mib"], errors="ignore")


def write_job(folder, changes=(), base=TINY):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.yaml").write_text(json.dumps(assign(base, dict(changes))))
    return folder / "job.yaml"


def write_patches(folder, per_class=24, size=16):
    """Two classes of speckle that differ in power, cut from one scene at half a patch's spacing."""
    generator = np.random.default_rng(0)
    for label, name in enumerate(["dark", "bright"]):
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            values = (1 + 9 * label) * generator.normal(size=(size, size, 2)).astype(np.float32).view(np.complex64)
            values += 10 * label  # A steady scatterer, since speckle alone averages to nothing in a complex network.
            np.save(
                folder / name / f"{name}_7_HH_{number * size // 2 + 200 * (number // 4)}_{900 * label}.npy",
                values[..., 0],
            )
    return folder


def make_spec(folder, changes=(), base=TINY, test=True, workers=1):
    workers = torch.distributed.get_world_size() if torch.distributed.is_initialized() else workers
    return SpecFactory(folder, workers).make(RunSettings(**assign(base, dict(changes))), test)


def start_run(*arguments, **options):
    return Run(make_spec(*arguments, **options))


class CountingWorker(Worker):
    """Notes the run of each step, and is interrupted after `stop_after` of them."""

    def __init__(self, stop_after=None):
        super().__init__()
        self.steps, self.stop_after = [], stop_after

    def advance(self, group):
        if len(self.steps) == self.stop_after:
            raise KeyboardInterrupt
        step = super().advance(group)
        assert all(fault is None or fault.ends_campaign for fault in step.ended.values()), step.ended
        self.steps += step.advanced
        return step


def run_job(folder, changes=(), base=TINY, page=False, mlflow=False, stop_after=None, group_size=1):
    """Runs a campaign in this process. Returns its tables, and the id of each step's run."""
    worker = CountingWorker(stop_after)
    with ExitStack() as stack:
        stack.enter_context(patch("polsweep.training.controls._TREES", 5))
        if not page:
            stack.enter_context(patch("polsweep.reporting.render.page.page_files", return_value={"index.html": b""}))
        if not mlflow:
            for method in ("notice", "finish"):
                stack.enter_context(patch(f"polsweep.tracking.follower.Follower.{method}", return_value=None))
        campaign = Campaign(
            Plan(load_job(write_job(folder, changes, base))),
            folder / "out",
            executor=InProcessExecutor(worker, group_size),
        )
        console = Console(file=io.StringIO())
        _, tables = campaign.run(console, "polsweep run job.yaml")
    assert "MLflow is behind" not in (said := console.file.getvalue()), said
    return tables, worker.steps


def assert_mlflow_agrees(campaign, uri=None):
    """MLflow holds exactly the runs of the parquet tables, nested, with the same states, settings and numbers."""
    import pandas as pd

    import polsweep.tracking  # noqa: F401 (switches telemetry off)
    from polsweep.support.storage import sqlite_url

    # isort: split
    from mlflow import MlflowClient

    client = MlflowClient(uri or sqlite_url(campaign / "mlflow.db"))
    experiment = client.get_experiment_by_name(json.loads((campaign / "campaign.json").read_text())["name"])
    stored = {run.info.run_id: run for run in client.search_runs([experiment.experiment_id])}
    leaves = [run for run in stored.values() if run.data.tags["level"] == "run"]
    runs, epochs = (pd.read_parquet(campaign / "report" / f"{name}.parquet") for name in ("runs", "epochs"))
    assert sorted(run.data.tags["run_id"] for run in leaves) == sorted(runs["run_id"])
    assert "RUNNING" not in {run.info.status for run in stored.values()}
    for run in leaves:
        row = runs.set_index("run_id").loc[run.data.tags["run_id"]].dropna()
        assert {name for name in run.data.metrics if name.startswith("test_")} <= set(row.index)
        arm = stored[run.data.tags["mlflow.parentRunId"]]
        assert stored[arm.data.tags["mlflow.parentRunId"]].data.tags["level"] == "campaign"
        assert (arm.data.tags["arm"], run.data.tags["status"]) == (row["arm"], row["status"])
        assert (run.info.status == "FINISHED") == (row["status"] in ("finished", "pruned"))
        assert run.info.end_time - run.info.start_time == round(1000 * row.get("seconds", 0))
        for name in row.index:
            if name.startswith(("val_", "test_")) or name in ("epochs", "seconds", "parameters"):
                assert run.data.metrics[name] == row[name], name
            elif name.startswith(("model.", "train.")) or name == "seed":
                assert run.data.params[name] == str(row[name]), name
        series = sorted(client.get_metric_history(run.info.run_id, "epoch/train_loss"), key=lambda point: point.step)
        own = epochs[epochs["run_id"] == row.name]
        assert [(point.step, point.value) for point in series] == list(
            zip(own["epoch"], own["train_loss"], strict=True)
        )
    return client, next(run for run in stored.values() if run.data.tags["level"] == "campaign")
