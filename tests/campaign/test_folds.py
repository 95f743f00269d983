"""Campaigns on folds: pooled scores, both verdicts, a search for each arm, and seeds added for a precision."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score

from campaigns import TILES, run_job, without_time, write_job, write_patches
from polsweep.data.labelled import load_labelled_scene
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.records.results import Results, side_by_side
from polsweep.reporting.analysis.tables import build_tables
from polsweep.reporting.render.conclusion import findings
from tiers import one_in

FOLDS = {"split": {"folds": 3, "train": 0.03}, "seeds": [0, 1], "train.epochs": 2}
RATES = {"train.lr": {"low": 1e-3, "high": 0.1, "log": True}}
ARMS = {"idle": {"train.lr": 1e-9}, "close": {"train.weight_decay": 0.2001}}


def said(folder, tables):
    return " ".join(findings(Results.read(folder / "out"), tables))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    return folder, run_job(folder, FOLDS | {"ablate.arms": ARMS, "train.epochs": 6, "seeds": [0, 1, 2]})[0]


def test_folds_are_the_default_and_set_nothing_aside(plain):
    runs, leakage = plain[1]["runs"], plain[1]["leakage"]
    assert (
        set(runs["split.kind"]) == {"folds"}
        and runs.groupby(["arm", "seed"])["fold"].agg(list).tolist() == [[1, 2, 3]] * 18
    )
    labels = load_labelled_scene(load_job(plain[0] / "job.yaml").data).labels
    assert leakage[
        ["val_items", "test_items", "overlap", "in_trained_field"]
    ].drop_duplicates().to_numpy().tolist() == [[0, (labels >= 0).sum(), 0, 0]]


def test_a_seed_is_scored_as_one_map_of_all_its_folds(plain):
    folder, tables = plain
    labels, by_seed = load_labelled_scene(load_job(folder / "job.yaml").data).labels.ravel(), []
    for _, runs in tables["runs"].query("arm == 'base'").groupby("seed"):
        tests = [np.load(folder / "out/runs" / run_id / "test.npz") for run_id in runs["run_id"]]
        units, predicted = (np.concatenate([test[name] for test in tests]) for name in ("units", "predicted"))
        assert np.array_equal(np.sort(units), np.flatnonzero(labels >= 0))
        by_seed.append(
            [
                score(labels[units], predicted)
                for score in (lambda a, b: np.mean(a == b), balanced_accuracy_score, cohen_kappa_score)
            ]
        )
    base = tables["summary"].iloc[0]
    assert base[["test_oa_mean", "test_aa_mean", "test_kappa_mean"]].tolist() == pytest.approx(
        100 * np.mean(by_seed, 0)
    )
    assert base["test_oa_std"] == pytest.approx(100 * np.std(by_seed, 0, ddof=1)[0])
    assert base["low"] <= base["scene_low"] < base["test_oa_mean"] < base["scene_high"] <= base["high"] < 100


def test_both_verdicts_pairs_and_tied_groups_agree(plain):
    folder, tables = plain
    effects, summary = tables["effects"].set_index("arm"), tables["summary"].set_index("arm")
    assert effects.loc["idle", ["scene_verdict", "verdict"]].tolist() == ["worse", "worse"]
    assert effects.at["close", "scene_verdict"] == "equivalent"
    assert (effects["low"] <= effects["scene_low"]).all() and (effects["scene_high"] <= effects["high"]).all()
    assert len(tables["pairs"]) == 15
    for pair in tables["pairs"].to_dict("records"):
        ours, theirs = summary.loc[pair["arm"]], summary.loc[pair["other"]]
        assert pair["effect"] == pytest.approx(ours["test_oa_mean"] - theirs["test_oa_mean"])
        if pair["scene_verdict"] == "better":
            assert not set(ours["scene_group"]) & set(theirs["scene_group"])
    assert set(summary.at["base", "scene_group"]) & set(summary.at["close", "scene_group"])
    assert re.search(r"Worse than the base on this scene and on new ground: [^:]*idle", said(folder, tables))


@pytest.mark.slow
def test_other_protocols_and_controls_widen_no_arms_interval(tmp_path):
    job = FOLDS | {"ablate.arms": {"idle": ARMS["idle"]}}
    alone, among = (
        run_job(tmp_path, job | more)[0]["effects"] for more in ({}, {"protocols": {"few": {"split.train": 0.01}}})
    )
    pd.testing.assert_frame_equal(alone, among[: len(alone)])


@pytest.mark.slow
def test_an_interrupted_search_on_folds_ends_as_an_undisturbed_one_and_tests_no_validation_field(tmp_path):
    job = FOLDS | {"search": {"space": RATES, "trials": 5, "finalists": 2}}
    whole, _ = run_job(tmp_path / "whole", job)
    for stop in (4, 9, 13):
        with pytest.raises(KeyboardInterrupt):
            run_job(tmp_path / "resumed", job, stop_after=stop)
    resumed, _ = run_job(tmp_path / "resumed", job)
    for name in ("runs", "trials", "effects"):
        pd.testing.assert_frame_equal(without_time(resumed[name]), without_time(whole[name]))
    assert "pruned" in set(whole["trials"]["status"]) and whole["trials"]["finalist_mean"].count() == 2
    assert whole["runs"].query("fold.isna()")["test_oa"].isna().all()
    maps = np.load(next(tmp_path.glob("whole/out/runs/*/maps.npz")))
    tested = np.concatenate([np.load(file)["units"] for file in tmp_path.glob("whole/out/runs/*/test.npz")])
    assert (maps["parts"] == 2).any() and not (maps["parts"].ravel()[tested] == 2).any()


def test_keeping_the_best_epoch_sets_the_same_fields_aside_for_every_arm(tmp_path):
    tables, _ = run_job(tmp_path, FOLDS | {"seeds": [0], "ablate.arms": {"best": {"train.keep": "best"}}})
    assert (tables["leakage"]["val_items"] > 0).all() and tables["leakage"]["test_items"].nunique() == 1
    assert tables["effects"].query("stage == 'control'")["low"].notna().all()


def test_runs_that_advance_together_end_as_they_do_alone(tmp_path):
    alone, together = (run_job(tmp_path / str(size), FOLDS | {"seeds": [0]}, group_size=size)[0] for size in (1, 4))
    pd.testing.assert_frame_equal(without_time(together["runs"]), without_time(alone["runs"]))


@pytest.mark.parametrize("task", one_in(2, ["image", "reconstruction", "segmentation"]))
def test_every_task_runs_on_folds(tmp_path, task):
    changes = {"task": task, "split": {"folds": 3}, "train.epochs": 1, "model": {"width": 2, "depth": 1}}
    if task == "image":
        changes["data"] = {"path": str(write_patches(tmp_path / "patches"))}
    tables, _ = run_job(tmp_path, changes | {"ablate.arms": {"idle": ARMS["idle"]}}, TILES)
    assert tables["leakage"].at[0, "test_items"] == (48 if task == "image" else 36)
    assert (tables["leakage"]["overlap"] == 0).all() and tables["effects"]["low"].notna().all()


def test_each_arm_is_searched_in_its_own_space_with_the_same_budget(tmp_path):
    arms = {"mlp": {"model.name": "mlp", "data.patch_size": 5}, "narrow": {"model.width": 2}}
    search = {"space": RATES | {"model.width": [3, 4]}, "trials": 3, "finalists": 1}
    job = FOLDS | {"seeds": [0], "train.epochs": 1, "search": search, "ablate.arms": arms}
    unequal, _ = run_job(tmp_path, job)
    assert "Tuning was unequal: 3 trials for base, and no search of its own for mlp; narrow." in said(tmp_path, unequal)

    tables, steps = run_job(tmp_path, job | {"search.each_arm": True})
    trials, runs = tables["trials"], tables["runs"]
    assert trials.groupby("arm", sort=False).size().to_dict() == {"base": 3, "mlp": 3, "narrow": 3}
    assert not set(steps) & set(trials.query("arm == 'base'")["run_id"])
    assert trials.query("arm == 'narrow'")["model.width"].isna().all()
    for chosen in trials.query("chosen").to_dict("records"):
        assert set(runs[runs["arm"] == chosen["arm"]]["train.lr"]) == {chosen["train.lr"]}
    assert set(runs.query("arm == 'narrow: search'")["model.width"]) == {2}
    assert set(runs.query("arm == 'mlp: search'")["model.name"]) == {"mlp"}
    assert "leads the 3 arms" in (text := said(tmp_path, tables)) and "unequal" not in text


def test_an_arms_space_leaves_out_what_it_fixes_or_makes_idle(tmp_path):
    space = RATES | {"model.grid_size": [3, 5]}
    arms = {"cnn": {"model.layer": "conv"}, "fixed": {"train.lr": 0.1, "model.grid_size": 4}}
    job = {"model.layer": "kan", "search": {"space": space, "each_arm": True}, "ablate.arms": arms}
    searches = Plan(load_job(write_job(tmp_path, job))).searches
    assert {arm: list(search.space) for arm, search in searches.items()} == {None: list(space), "cnn": ["train.lr"]}


def test_a_combined_report_says_that_tuning_was_unequal(tmp_path):
    job = FOLDS | {"seeds": [0], "train.epochs": 1, "split.val": 0.05}
    for name, trials in (("few", 2), ("many", 3)):
        run_job(
            tmp_path / name,
            job | {"name": name, "search": {"space": RATES, "trials": trials, "finalists": 1}, "model.width": trials},
        )
    results = side_by_side([tmp_path / "few/out", tmp_path / "many/out"])
    assert "unequal: 3 trials for many, and 2 trials for few." in " ".join(findings(results, build_tables(results)))


@pytest.mark.parametrize(("precision", "seeds"), [(90, 3), (1e-3, 4)])
@pytest.mark.slow
def test_seeds_are_added_until_the_precision_or_the_cap(tmp_path, precision, seeds):
    job = FOLDS | {
        "split.folds": 2,
        "seeds": [1],
        "train.epochs": 1,
        "compare": {"precision": precision, "max_seeds": 4},
    }
    tables, _ = run_job(tmp_path, job)
    assert set(tables["runs"]["seed"]) == set(range(seeds)) and set(tables["summary"]["seeds"]) == {seeds}
    assert run_job(tmp_path, job)[1] == []
