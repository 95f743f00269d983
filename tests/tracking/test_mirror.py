"""What MLflow holds of times, arms, trials and the model, as the campaign changes and moves."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import pandas as pd
import pytest

from campaigns import assert_mlflow_agrees, run_job
from polsweep.records.results import Results
from polsweep.reporting.render.printed.search import trials
from polsweep.reporting.report import write_report
from polsweep.tracking.database import relocate_artifacts
from polsweep.tracking.mirror import Mirror

JOB = {
    "seeds": [0, 1],
    "train.epochs": 2,
    "search": {"space": {"train.lr": [1e-9, 0.02]}, "finalists": 1},
    "ablate.arms": {"idle": {"train.lr": 1e-9}},
}


@pytest.fixture(scope="module")
def synced(tmp_path_factory):
    """A campaign that MLflow met only once it had ended, with the times between which it trained."""
    folder, began = tmp_path_factory.mktemp("synced"), time.time()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polsweep.tracking.follower.Follower.notice", lambda *_: None)
        tables, _ = run_job(folder, JOB)
    ended = time.time()
    Mirror(folder / "out", None).sync_all()
    return folder, tables, began, ended


@pytest.fixture
def moved(synced, tmp_path):
    return shutil.copytree(synced[0], tmp_path / "moved") / "out"


def stored_runs(campaign):
    client, root = assert_mlflow_agrees(campaign)
    return client, {run.info.run_name: run for run in client.search_runs([root.info.experiment_id])}


def test_times_are_those_of_the_training(synced):
    folder, _, began, ended = synced
    _, runs = stored_runs(folder / "out")
    spans = {name: (run.info.start_time / 1000, run.info.end_time / 1000) for name, run in runs.items()}
    assert all(began <= start < end <= ended for start, end in spans.values())
    assert spans["base"] == (spans["base, seed 0"][0], spans["base, seed 1"][1])
    assert spans["base, seed 1"][0] < spans["idle, seed 0"][0] < spans["job"][1]


def assert_arm_agrees(campaign, name):
    client, runs = stored_runs(campaign)
    summary, effects, epochs = (
        pd.read_parquet(campaign / f"report/{table}.parquet").query(f"arm == {name!r}")
        for table in ("summary", "effects", "epochs")
    )
    arm, of_a_run = runs[name].data, runs[f"{name}, seed 0"].data
    assert arm.params == {key: value for key, value in of_a_run.params.items() if key != "seed"}
    assert (
        arm.metrics["test_oa"] == summary["test_oa_mean"].item() and arm.metrics["effect"] == effects["effect"].item()
    )
    assert arm.metrics.get("effect_scene_low") == effects["scene_low"].dropna().get(effects.index[0])
    assert arm.tags["scene_verdict"] == effects["scene_verdict"].item()
    curve = sorted(client.get_metric_history(runs[name].info.run_id, "epoch/val_oa"), key=lambda point: point.step)
    assert [point.value for point in curve] == pytest.approx(list(epochs.groupby("epoch")["val_oa"].mean()))


def test_an_arm_has_its_settings_scores_verdict_and_curves_even_as_they_change(synced, moved):
    assert_arm_agrees(synced[0] / "out", "idle")
    for changes in ({"seeds": [0]}, {"ablate.arms": {"idle": {"train.lr": 1e-8}}}):
        run_job(moved.parent, JOB | changes, mlflow=True)
        assert_arm_agrees(moved, "idle")


def test_a_pruned_trial_that_won_is_marked_and_is_no_failure(moved, monkeypatch):
    monkeypatch.setattr("polsweep.reporting.render.page.page_files", lambda *_: {})
    manifest = json.loads((moved / "campaign.json").read_text())
    (study,) = manifest["studies"]
    winner = next(trial for trial in study["trials"] if trial["run_id"] == study["choice"]["winner"])
    winner |= {"state": "pruned", "epochs": 1}
    (moved / "campaign.json").write_text(json.dumps(manifest))
    (moved / "runs" / winner["run_id"] / "result.json").unlink()
    results = Results.read(moved)
    tables = write_report(results, moved / "report")
    first = trials(results, results.manifest.studies[0], tables["trials"]).rows[0]
    assert first[:3] == [str(winner["number"]), "chosen", "pruned after 1 epoch"]
    Mirror(moved, None).sync_all()
    run = stored_runs(moved)[1][f"trial {winner['number']} (chosen)"]
    assert (run.info.status, run.data.tags["status"]) == ("FINISHED", "pruned")


def test_the_model_has_a_name_settings_and_scores(synced):
    client, runs = stored_runs(synced[0] / "out")
    model = client.get_logged_model(runs["job"].data.tags["best_model"].removeprefix("models:/"))
    best = synced[1]["runs"].query("arm == 'base'").nlargest(1, "val_oa").iloc[0]
    assert (model.name, model.params["train.lr"]) == (f"job base, seed {best['seed']}", "0.02")
    assert {metric.key: metric.value for metric in model.metrics}["test_oa"] == best["test_oa"]


def test_no_place_in_the_database_remembers_where_a_folder_was(synced, moved, monkeypatch):
    """This fails if a release of MLflow stores a location in one more column."""
    client, runs = stored_runs(moved)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", client.tracking_uri)
    client.create_registered_model("mine")
    client.create_model_version("mine", runs["job"].data.tags["best_model"])

    def rows_with(folder):
        with closing(sqlite3.connect(moved / "mlflow.db")) as database:
            return [row for row in database.iterdump() if (folder / "mlartifacts").as_uri() in row]

    before = rows_with(synced[0] / "out")
    relocate_artifacts(moved)
    assert (rows_with(synced[0] / "out"), len(rows_with(moved))) == ([], len(before))
    assert any("model_versions" in row for row in before)
