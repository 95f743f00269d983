"""What a second command in the same folder reuses, and that it never depends on what the first one was."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import torch
from typer.testing import CliRunner

from campaigns import TILES, run_job, start_run, without_time
from polsweep.cli.app import app
from polsweep.installation import source_digest
from polsweep.records.results import Results
from polsweep.reporting.analysis.tables import build_tables
from polsweep.reporting.render.cautions import cautions
from tiers import one_in

SEARCH = {"search": {"space": {"model.width": [3, 4, 5]}, "trials": 3, "finalists": 3, "prune": False}}


@pytest.mark.parametrize(
    "changes", one_in(2, [{}, SEARCH, {"split.kind": "random"}]), ids=["blocks", "search", "random"]
)
def test_another_test_sample_is_scored_without_training(tmp_path, changes):
    run_job(tmp_path / "reused", changes)
    reused, steps = run_job(tmp_path / "reused", changes | {"split.test": None})
    fresh, _ = run_job(tmp_path / "fresh", changes | {"split.test": None})
    assert sorted(steps) == sorted(fresh["runs"].query("stage != 'search'")["run_id"])
    for name in ("runs", "epochs", "classes"):
        pd.testing.assert_frame_equal(without_time(reused[name]), without_time(fresh[name]))


def test_an_interrupted_run_goes_on_under_another_test_sample(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, stop_after=2)
    tables, steps = run_job(tmp_path, {"split.test": 0.02})
    assert steps.count(tables["runs"].at[0, "run_id"]) == 2


@pytest.mark.parametrize(("keep", "steps"), [("last", 1), ("best", 4)])
def test_another_validation_sample_trains_again_only_if_it_steers(tmp_path, keep, steps):
    run_job(tmp_path, {"train.keep": keep})
    tables, done = run_job(tmp_path, {"train.keep": keep, "split.val": 0.03})
    assert done.count(tables["runs"].at[0, "run_id"]) == steps
    assert (
        tables["classes"].query("arm == 'base' and part == 'val'")["support"].sum()
        == tables["leakage"].at[0, "val_items"]
    )


@pytest.mark.slow
def test_the_base_does_not_depend_on_earlier_commands(tmp_path):
    def base(folder, seeds):
        runs = run_job(tmp_path / folder, SEARCH | {"seeds": seeds})[0]["runs"]
        return runs.query("arm == 'base'")["model.width"].iloc[0]

    as_written, alone = base("a", [0, 1, 2]), []
    for seed in (0, 1, 2):
        alone.append(base("a", [seed]))
        assert base("a", [0, 1, 2]) == as_written
    assert set(alone) != {as_written}, "No seed has a winner of its own, so this would test nothing."
    assert base("a", [5, 4, 0, 1, 2]) == as_written


def test_distributed_runs_with_learned_sampling_have_names_of_their_own(tmp_path):
    def name(sampling, workers):
        changes = {"task": "segmentation", "model.sampling": sampling}
        return start_run(tmp_path, changes, TILES, workers=workers).folder

    assert name("aps", 2).path == name("aps", 1).path
    stale = name("lps", 1)
    assert name("lps", 2).path != stale.path
    stale.write_workers([{"node": "a", "gpus": []}] * 2)
    assert name("lps", 1).path != stale.path


def test_each_run_records_its_code_and_device(tmp_path):
    runs = run_job(tmp_path)[0]["runs"]
    assert set(runs["source_digest"]) == {source_digest()}
    assert set(runs["torch_version"]) == {torch.__version__}
    assert runs["device"].str.startswith("cpu").all()


def test_a_deleted_history_changes_no_count(tmp_path):
    before, _ = run_job(tmp_path, {"seeds": [0, 1]})
    folder = tmp_path / "out/runs" / before["runs"].at[0, "run_id"]
    (folder / "history.json").unlink()
    results = Results.read(tmp_path / "out")
    after = build_tables(results)
    for name in ("runs", "summary"):
        pd.testing.assert_frame_equal(after[name], before[name])
    assert any(folder.name in text and "history.json" in text for text in cautions(results, after))

    # A result that does not hold the counts leaves them unknown, and not zero.
    stored = json.loads((folder / "result.json").read_text())
    stored["costs"] = {"evaluation_seconds": 1.0}
    (folder / "result.json").write_text(json.dumps(stored))
    after = build_tables(Results.read(tmp_path / "out"))
    assert after["runs"].loc[0, ["epochs", "seconds"]].isna().all() and after["summary"].at[0, "epochs"] == 3


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_corrected_names_and_colours_reach_the_map(tmp_path):
    run_job(tmp_path)
    tables, steps = run_job(tmp_path, {"data.classes": {2: {"name": "oak", "colour": "#010203"}}})
    folder = tmp_path / "out/runs" / tables["runs"].at[0, "run_id"]
    assert steps == []
    for model in (folder, shutil.copy(folder / "model.pt", tmp_path)):
        arguments = ["predict", model, tmp_path / "job.yaml", "--out", tmp_path / "map.tif"]
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
        with rasterio.open(tmp_path / "map.tif") as raster:
            assert (raster.tags()["CLASS_2"], raster.colormap(1)[2]) == ("oak", (1, 2, 3, 255))
            assert np.isin(raster.read(1), [1, 2, 3]).all()
