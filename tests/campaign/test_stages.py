import shutil

import pandas as pd
import pytest
from filelock import FileLock

from campaigns import TILES, assert_mlflow_agrees, run_job, without_time
from polsweep.errors import InputError
from tiers import one_in

SPACE = {
    "train.lr": {"low": 1e-4, "high": 1e-1, "log": True},
    "train.loss": ["poly", "ce"],
    "train.poly_epsilon": {"low": 0, "high": 2, "when": {"train.loss": "poly"}},
}
STUDY = {
    "seeds": [0, 1],
    "search": {"space": SPACE, "trials": 8, "finalists": 2},
    "ablate": {"one_at_a_time": {"model.width": [2, 5]}, "arms": {"real": {"model.domain": "real"}}},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run_job(folder, STUDY)[0]


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "moved")


def test_a_study_keeps_its_name(finished):
    names = [folder.name for folder in (finished[0] / "out/searches").iterdir()]
    assert names == ["cf23f20d4b39a99f"], (
        "Stored searches would start again. Leave a new setting out while it is unset."
    )


def test_search_then_confirm_then_ablate(finished):
    _, tables = finished
    runs, trials, summary = tables["runs"], tables["trials"], tables["summary"].set_index("arm")
    assert runs["run_id"].is_unique
    assert len(trials) == (runs["stage"] == "search").sum() == 8
    assert set(trials["status"]) == {"finished", "pruned"}
    assert (runs[runs["status"] == "pruned"]["epochs"] < 3).all()
    assert runs[runs["stage"] == "search"]["test_oa"].isna().all()
    assert (trials["train.poly_epsilon"].notna() == (trials["train.loss"] == "poly")).all()
    finalists = summary[summary["stage"] == "confirm"]
    assert (len(finalists), finalists["val_oa_mean"].idxmax()) == (2, "base")
    trained = runs[runs["stage"].isin(["ablate"]) | (runs["arm"] == "base")]
    assert trained["train.lr"].nunique() == 1
    assert trained.groupby("arm")["seed"].agg(list).tolist() == [[0, 1]] * 3
    assert summary.at["model.width=5", "same_as"] == "base"
    assert tables["effects"].set_index("arm").at["model.width=5", "verdict"] == "identical"
    real = runs[runs["arm"] == "real"]["test_aa"]
    assert summary.loc["real", ["test_aa_mean", "test_aa_std"]].tolist() == pytest.approx([real.mean(), real.std()])


def test_a_finished_job_trains_nothing_even_after_moving(finished, copy):
    tables, steps = run_job(copy, STUDY)
    assert steps == []
    for name, table in tables.items():
        pd.testing.assert_frame_equal(table, finished[1][name])


@pytest.mark.parametrize("seeds", one_in(2, [[7, 2, 1, 0], [0, 1, 2, 7]]))
def test_adding_a_seed_trains_only_that_seed(copy, seeds):
    run_job(copy, STUDY | {"seeds": [0, 1, 2]})  # Up to the third, a seed also has a say in the choice of the base.
    tables, steps = run_job(copy, STUDY | {"seeds": seeds})
    runs = tables["runs"]
    assert set(steps) == set(runs[runs["seed"] == 7]["run_id"]) != set()


def test_more_trials_continue_the_study(finished, copy):
    tables, steps = run_job(copy, STUDY | {"search.trials": 20})
    assert tables["trials"]["run_id"][:8].tolist() == finished[1]["trials"]["run_id"].tolist()
    assert set(tables["trials"]["run_id"][8:]) <= set(steps)
    assert len(list(copy.glob("out/searches/*/*.json"))) == len(tables["trials"]) == 20
    assert tables["importance"]["key"].tolist() == ["train.lr", "train.loss"]


def test_an_interrupted_campaign_ends_as_an_undisturbed_one(finished, tmp_path):
    interruptions = 0
    while True:
        try:
            tables, _ = run_job(tmp_path, STUDY, stop_after=11)
            break
        except KeyboardInterrupt:
            interruptions += 1
            assert "unfinished" in set(pd.read_parquet(tmp_path / "out/report/runs.parquet")["status"])
    assert interruptions > 2
    for name in ("runs", "trials", "effects"):
        pd.testing.assert_frame_equal(without_time(tables[name]), without_time(finished[1][name]))


def test_a_small_space_is_used_up_without_repeats(tmp_path):
    changes = {"search": {"space": {"model.width": [2, 3]}, "trials": 5, "finalists": 2}}
    tables, _ = run_job(tmp_path, changes)
    assert sorted(tables["trials"]["model.width"]) == [2, 3]
    assert run_job(tmp_path, changes)[1] == []


@pytest.mark.parametrize("share", [None, 0.05])
def test_a_pruned_trial_is_continued_as_a_finalist(tmp_path, share):
    search = {"space": SPACE, "trials": 4, "finalists": 4, "seed": 0}
    tables, steps = run_job(tmp_path, {"search": search, "split.test": share})
    assert "pruned" in set(tables["trials"]["status"])
    assert tables["runs"].query("stage == 'confirm'")["status"].tolist() == ["finished"] * 4
    assert len(steps) == 4 * (3 + 1) + len(tables["runs"].query("stage == 'control'"))


def test_divergence_is_a_row_and_gets_no_verdict(tmp_path):
    changes = {"seeds": [0, 1], "ablate.arms": {"wild": {"train.lr": 1e37}}}
    tables, _ = run_job(tmp_path, changes | {"search": {"space": {"train.lr": [0.01, 1e37]}}})
    assert sorted(tables["trials"]["status"]) == ["diverged", "finished"]
    assert tables["runs"].query("arm == 'wild'")["reason"].str.contains("finite").all()
    assert tables["effects"].set_index("arm").at["wild", "verdict"] == "no verdict"


@pytest.mark.slow
def test_any_validation_metric_and_cost_can_be_an_objective(tmp_path):
    search = {"space": {"model.width": [2, 4, 6]}, "metric": ["val_cameron_oa", "parameters"], "finalists": 1}
    tables, _ = run_job(tmp_path, {"task": "reconstruction", "search": search}, TILES)
    trials = tables["trials"].sort_values("parameters")
    assert (
        trials["pareto"].tolist()
        == (trials["val_cameron_oa"] > trials["val_cameron_oa"].cummax().shift(fill_value=-1)).tolist()
    )
    assert tables["runs"].at[0, "model.width"] == trials.set_index("model.width")["val_cameron_oa"].idxmax()


def test_a_second_driver_is_refused(copy):
    with FileLock(copy / "out/.lock"), pytest.raises(InputError, match="Another polsweep"):
        run_job(copy, STUDY)


def test_an_arm_that_equals_a_beaten_finalist_is_judged_like_any_other(tmp_path):
    arms = {"slow": {"train.lr": 1e-6}, "slow again": {"train.lr": 1e-6}}
    tables, _ = run_job(tmp_path, {"seeds": [0, 1], "search.space": {"train.lr": [1e-6, 0.02]}, "ablate.arms": arms})
    assert tables["summary"]["arm"].tolist() == [
        "base",
        "slow",
        "slow again",
        "nearest-label",
        "wishart",
        "random-forest",
    ]
    assert tables["effects"]["low"].notna().all()
    assert (tables["runs"]["arm"] == "slow").sum() == 2


def test_another_objective_or_a_key_that_only_some_trials_use_is_another_search(tmp_path):
    def searched(changes):
        space = {"model.width": [1, 8], "train.loss": ["ce", "focal"]}
        return run_job(tmp_path, {"search": {"space": space, "finalists": 4, "prune": False}} | changes)

    assert searched({})[0]["runs"].at[0, "model.width"] == 8
    assert searched({"search.metric": "parameters"})[0]["runs"].at[0, "model.width"] == 1
    tables, steps = searched({"train.focal_gamma": 9})
    assert set(steps) == set(tables["runs"].query("`train.loss` == 'focal'")["run_id"]) != set()


def test_a_demoted_finalist_shows_no_test_score_anywhere(tmp_path):
    for finalists in (2, 1):
        run_job(
            tmp_path, {"search": {"space": {"model.width": [2, 3]}, "seed": 0, "finalists": finalists}}, mlflow=True
        )
        assert_mlflow_agrees(tmp_path / "out")


@pytest.mark.slow
def test_arms_that_are_scored_differently_get_no_verdict(tmp_path):
    arms = {"range": {"data.amplitude_range": [0.01, 1e30]}, "tiles": {"data.patch_size": 8}, "seed": {"split.seed": 1}}
    tables, _ = run_job(
        tmp_path, {"task": "reconstruction", "train.epochs": 1, "seeds": [0, 1], "ablate.arms": arms}, TILES
    )
    assert tables["effects"]["verdict"].tolist() == ["no verdict"] * 3
    assert tables["effects"]["note"].str.contains("another scale|other data").all()
