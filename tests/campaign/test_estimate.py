"""The estimate of `polsweep run --dry-run`, against what campaigns really do."""

import subprocess
import sys
import time

import numpy as np
import optuna
import pytest

from campaigns import TILES, TINY, CountingWorker, run_job, write_job
from polsweep.campaign import estimate, timing
from polsweep.campaign.runner import Campaign
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.training.experience import experience_bytes

FOLDS = {"split": {"folds": 2, "train": 0.01, "val": 0.01, "test": 0.02}, "seeds": [0, 1], "train.epochs": 2}
SEARCH = {"space": {"train.lr": {"low": 1e-3, "high": 0.1}}, "trials": 3, "finalists": 2, "prune": False}
ARMS = {"ablate.arms": {"longer": {"train.epochs": 3}}}


def planned(folder, changes, base=TINY):
    return Campaign(Plan(load_job(write_job(folder, changes, base))), folder / "out")


@pytest.fixture
def counting_steps(monkeypatch):
    """Makes an epoch, a control and nothing else take a second, so that an estimate counts them."""
    monkeypatch.setattr(estimate, "measure_rates", lambda spec: timing.Rates(0, 0, 1, 0, 0, 0, 1, 0, 0))
    monkeypatch.setattr(estimate, "control_seconds", lambda spec: 1)
    monkeypatch.setattr(estimate, "_RUN_OVERHEAD_SECONDS", 0)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(FOLDS | ARMS | {"protocols": {"paper": {"split.kind": "random"}}}, marks=pytest.mark.slow),
        FOLDS | ARMS | {"search": SEARCH | {"each_arm": True}, "seeds": [0]},
        pytest.param(ARMS | {"search": SEARCH, "seeds": [0, 1]}, marks=pytest.mark.slow),
    ],
    ids=["folds and protocols", "a search for each arm", "tested finalists"],
)
def test_it_counts_the_epochs_and_controls_that_the_campaign_then_does(tmp_path, counting_steps, changes):
    seconds = estimate.Estimator(planned(tmp_path, changes)).estimate().seconds
    tables, _ = run_job(tmp_path, changes)
    controls = (tables["runs"]["stage"] == "control").sum()
    assert (sum(seconds.values()), seconds["controls"]) == pytest.approx((len(tables["epochs"]) + controls, controls))
    if "search" not in changes:
        assert estimate.estimate_lines(planned(tmp_path, changes)) == ["Time     only the report is left to write"]


def test_runs_side_by_side_divide_the_time(tmp_path, counting_steps, monkeypatch):
    for module in ("polsweep.campaign.estimate", "polsweep.campaign.execution.on_ray"):
        monkeypatch.setattr(f"{module}.available_cpus", lambda: 4)
    job = {"seeds": [0, 1, 2, 3], "train.epochs": 3600, "resources.cpus": 1}
    said = [estimate.estimate_lines(planned(tmp_path, job | more))[0] for more in ({}, {"resources.parallel": 1})]
    assert "about 61 min, with 4 runs at once" in said[0] and "about 4 h, with 1 run at once" in said[1]


@pytest.mark.parametrize(("trials", "epochs"), [(6, 6), (30, 27)])
def test_the_epochs_of_pruned_trials_are_those_of_optunas_pruner(tmp_path, trials, epochs):
    campaign = planned(tmp_path, {"train.epochs": epochs, "search": SEARCH | {"trials": trials, "prune": True}})
    generator, done = np.random.default_rng(0), []
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for _ in range(300 // trials):
        study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3))
        for _ in range(trials):
            trial = study.ask()
            for epoch in range(1, epochs + 1):
                trial.report(generator.random(), epoch)
                if trial.should_prune():
                    break
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            done.append(epoch)
    expected = estimate.Estimator(campaign)._trial_epochs(campaign.specs["main", "base"][0])
    assert expected == pytest.approx(np.mean(done), rel=0.15)


@pytest.mark.slow  # Timings need a machine that is not busy with other tests.
@pytest.mark.parametrize(
    ("changes", "base"),
    [
        ({"split.train": 0.3, "split.test": None, "train.epochs": 8}, TINY),
        ({"task": "segmentation", "train.epochs": 10}, TILES),
        ({"task": "reconstruction", "train.epochs": 10}, TILES),
    ],
    ids=["pixel", "segmentation", "reconstruction"],
)
def test_a_runs_time_and_model_are_estimated_within_a_factor_of_two(tmp_path, monkeypatch, changes, base):
    monkeypatch.setattr(estimate, "_RUN_OVERHEAD_SECONDS", 0)
    campaign = planned(tmp_path, changes | {"seeds": [0, 1]}, base)
    found = estimate.Estimator(campaign).estimate()
    assert not (tmp_path / "out").exists()
    for spec in campaign.specs["main", "base"]:  # The second run finds everything loaded.
        campaign.factory.prepare_folder(spec)
        worker, group, began = CountingWorker(), [spec], time.process_time()
        while not worker.advance(group).ended:
            group = []
    assert 0.5 < found.seconds["base"] / 2 / (time.process_time() - began) < 2
    added = experience_bytes(spec) if spec.data.classes else 0
    assert found.model_bytes + added == pytest.approx(spec.folder.model_file.stat().st_size, rel=0.1)


def test_real_steps_give_an_estimate_and_write_nothing(tmp_path):
    lines = estimate.estimate_lines(planned(tmp_path, {"resources.cpus": 1}))
    assert [line.split()[:2] for line in lines if line[0] != " "] == [
        [name, "about"] for name in ("Time", "Memory", "Disk")
    ]
    assert "base" in lines[1] and "controls" in lines[1] and not (tmp_path / "out").exists()


def test_a_step_that_fails_leaves_the_time_unknown(tmp_path):
    (tmp_path / "loss.py").write_text(
        "def picky(logits, labels):\n    return logits.abs().sum(1) * [1][len(labels) > 2]"
    )
    (line,) = estimate.estimate_lines(planned(tmp_path, {"train.loss": "loss.py:picky"}))
    assert "unknown" in line and "IndexError" in line


@pytest.mark.slow
def test_the_command_starts_no_ray_and_writes_nothing(tmp_path):
    job = write_job(tmp_path, FOLDS | {"search": SEARCH, "ablate.arms": {"svm": {"model.name": "svm"}}})
    script = "import sys; sys.modules.update(ray=None, mlflow=None); from polsweep.cli.app import main; main()"
    said = subprocess.check_output([sys.executable, "-c", script, "run", job, "--dry-run"], text=True, cwd=tmp_path)
    assert all(f"\n{name:9}about " in said for name in ("Time", "Memory", "Disk")), said
    assert [path.name for path in tmp_path.iterdir()] == ["job.yaml"]
