"""Campaigns that commit 8df2d27 wrote go on reporting, predicting and resuming. `write_format_1.py` made them."""

import dataclasses
import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch

from campaigns import assert_mlflow_agrees, run_job, start_run
from exported import assert_export_equals_predict
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.models.registry import MODELS
from polsweep.records.results import Results
from polsweep.reporting.analysis.tables import build_tables
from polsweep.reporting.render.cautions import cautions
from tiers import one_in

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
FINISHED = ["search", "subsampled", "image", "segmentation", "reconstruction"]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def stored_table(folder, name="runs"):
    return pd.read_parquet(folder / "out/report" / f"{name}.parquet")


def run_again(folder, **options):
    """Run the stored job after the upgrade step. Return its tables, and its steps but for those of controls."""
    job = json.loads((folder / "job.yaml").read_text())
    tables, steps = run_job(folder, base=job | {"split": {"kind": "blocks"} | job["split"]}, **options)
    controls = set(tables["runs"].query("stage == 'control'")["run_id"])
    tables["runs"] = tables["runs"].query("arm != 'random-forest'").reset_index(drop=True)
    return tables, [run_id for run_id in steps if run_id not in controls]


def base_run(folder):
    return folder / "out/runs" / stored_table(folder).query("arm == 'base'")["run_id"].iloc[0]


@pytest.mark.parametrize("name", [*FINISHED, "interrupted"])
def test_its_tables_hold_what_they_held(polsweep, released, name):
    tables = build_tables(Results.read(released / name / "out"))
    for table in ("runs", "epochs", "classes", "trials", "leakage", "distances"):
        before = stored_table(released / name, table)
        now = pd.read_parquet(io.BytesIO(tables[table].to_parquet()))
        pd.testing.assert_frame_equal(now[before.columns], before, rtol=1e-5)
    listing = polsweep("status", released / name / "out")
    assert all(run_id in listing for run_id in tables["runs"]["run_id"])


@pytest.mark.parametrize("name", one_in(2, ["search", "reconstruction"]))
def test_its_report_is_drawn(polsweep, released, name):
    polsweep("report", released / name / "out")
    assert (released / name / "out/report/index.html").read_text().count("<img") >= 3


@pytest.mark.parametrize("name", FINISHED)
def test_its_model_draws_the_same_map(polsweep, released, name):
    scene = released / ("bright_HH.npy" if name == "image" else "scene_s2.npy")
    polsweep("predict", base_run(released / name), scene, "--out", released / "map.tif")
    with rasterio.open(released / "map.tif") as ours, rasterio.open(released / name / "map.tif") as theirs:
        if name == "reconstruction":
            np.testing.assert_allclose(ours.read(), theirs.read(), rtol=1e-2, atol=1e-4)
        else:
            assert np.mean(ours.read(1) == theirs.read(1)) > 0.99
            assert np.abs(ours.read(2).astype(int) - theirs.read(2)).max() <= 1


def test_its_campaign_maps_and_is_scored_and_says_what_it_lacks(polsweep, released):
    folder = released / "search"
    assert "not calibrated" in polsweep("predict", folder / "out", "scene_s2.npy", "--out", "map.tif")
    with rasterio.open("map.tif") as raster:
        assert (raster.count, raster.tags()["CALIBRATED"]) == (2, "no")
    found = json.loads(polsweep("evaluate", folder / "out", folder / "job.yaml", "--json"))
    assert found["oa"] > 60 and found["unfamiliar"] is found["overlap"] is None
    assert "lie in the model's training scene" in found["notes"][0]
    alone = shutil.copy(base_run(folder) / "model.pt", released)
    assert "may include pixels that trained it" in polsweep("evaluate", alone, folder / "job.yaml")
    with pytest.raises(InputError, match="Run the campaign's job again"):
        polsweep("predict", folder / "out", "scene_s2.npy", "--arm", "wishart", "--out", "map.tif")


def test_its_campaign_is_exported(polsweep, released):
    campaign, scene = released / "search/out", released / "scene_s2.npy"
    assert "not calibrated" in polsweep("export", campaign, "--out", "model.onnx")
    assert_export_equals_predict(campaign, scene, released)


def test_its_campaign_starts_a_run_on_another_scene_but_not_on_its_own(released):
    job = json.loads((released / "search/job.yaml").read_text())
    start = {"data": job["data"], "model": job["model"], "split.kind": "random", "train.epochs": 1}
    start["train.start_from"] = str(released / "search/out")
    with pytest.raises(InputError, match="does not say which part of this data trained it"):
        start_run(released, start | {"data.crop": {"rows": [3, 40]}})
    run = start_run(released, start | {"data.simulate.seed": 1})
    assert torch.equal(run.model.head.weight, load_predictor(base_run(released / "search")).model.head.weight)
    assert run.finish().status == "finished"


@pytest.mark.parametrize("name", ["search", "subsampled", "reconstruction"])
def test_its_model_refuses_a_scene_of_another_calibration(polsweep, released, name):
    np.save(released / "loud_s2.npy", 1e3 * np.load(released / "scene_s2.npy"))
    with pytest.raises(InputError, match="not calibrated alike"):
        polsweep("predict", base_run(released / name), released / "loud_s2.npy", "--out", released / "map.tif")


@pytest.mark.parametrize("name", ["search", "image", "segmentation", "reconstruction"])
def test_its_job_trains_nothing_again(released, name, monkeypatch):
    # The version of resnet has risen since, which alone would have the image job train again.
    monkeypatch.setitem(MODELS, "resnet", dataclasses.replace(MODELS["resnet"], results_version=1))
    before = stored_table(released / name)
    tables, steps = run_again(released / name)
    assert steps == []
    assert tables["runs"]["arm"].tolist() == before["arm"].tolist()
    # Wishart's means used to reach across the borders of tiles.
    is_renamed = (before["arm"] == "wishart") & (name == "segmentation")
    assert (tables["runs"]["run_id"] != before["run_id"]).tolist() == is_renamed.tolist()


def test_an_interrupted_search_goes_on_to_the_end_of_an_undisturbed_one(released):
    done = len(stored_table(released / "interrupted", "epochs"))
    tables, steps = run_again(released / "interrupted")
    whole = stored_table(released / "search")
    assert tables["runs"]["run_id"].tolist() == whole["run_id"].tolist()
    tested = whole.query("stage != 'control'")["test_oa"].count()
    assert done > 0 and len(steps) == whole["epochs"].sum() + tested - done
    np.testing.assert_allclose(tables["runs"]["val_loss"], whole["val_loss"], rtol=1e-2)


def test_a_biased_subsample_is_flagged_and_then_scored_anew(released, monkeypatch):
    # The stored runs are of multiview, whose own version has risen since, and would have both arms train again.
    monkeypatch.setitem(MODELS, "multiview", dataclasses.replace(MODELS["multiview"], results_version=1))
    folder = released / "subsampled"
    results, old_runs = Results.read(folder / "out"), set(folder.glob("out/runs/*/*"))
    assert any("weighted unlike" in text for text in cautions(results, build_tables(results)))

    tables, steps = run_again(folder)
    runs = tables["runs"].set_index("arm")
    assert not any("weighted unlike" in text for text in cautions(Results.read(folder / "out"), tables))
    # The base keeps its last epoch, so only the arm that validation steers has to train again.
    assert [steps.count(runs.at[arm, "run_id"]) for arm in ("base", "best")] == [1, 3]
    assert old_runs <= set(folder.glob("out/runs/*/*"))

    shutil.rmtree(folder / "out")
    fresh = run_again(folder)[0]["runs"].set_index("arm")
    losses = ["val_loss", "test_loss"]
    np.testing.assert_allclose(runs.loc["best", losses].tolist(), fresh.loc["best", losses].tolist(), rtol=1e-3)
    # The base has the weights of the older version, which differ a little from fresh ones.
    np.testing.assert_allclose(runs.loc["base", losses].tolist(), fresh.loc["base", losses].tolist(), rtol=0.05)


def test_its_mlflow_database_and_logged_model_go_on_working(released):
    run_again(released / "search", mlflow=True)
    _, campaign = assert_mlflow_agrees(released / "search/out")
    import mlflow.pyfunc

    (stored,) = released.glob("search/out/mlartifacts/models/*/artifacts")
    assert stored.parent.name in campaign.data.tags["best_model"]
    hh, hv, _, vv = np.load(released / "scene_s2.npy").reshape(24, 24, 4).transpose(2, 0, 1)
    k = np.stack([hh + vv, hh - vv, 2 * hv], -1) / np.sqrt(2)
    classes = mlflow.pyfunc.load_model(str(stored)).predict(
        k[..., [0, 1, 2, 0, 0, 1]] * k[..., [0, 1, 2, 1, 2, 2]].conj()
    )
    assert classes.shape == (24, 24) and set(classes.ravel()) <= {1, 2, 3}


def test_its_roles_and_its_search_are_migrated(released):
    manifest = Results.read(released / "search/out").manifest
    assert [arm.role for arm in manifest.arms] == ["base", "finalist", "arm", "control", "control"]
    assert [[run.seed for run in arm.runs] for arm in manifest.arms] == [[0, 1]] * 5
    (study,) = manifest.studies
    assert (released / "search/out/searches" / study.name).is_dir() and len(study.trials) == manifest.arms[
        0
    ].trials == 4
    assert Results.read(released / "subsampled/out").manifest.job["split"]["kind"] == "blocks"
