"""`fewer_seeds` gives slow arms, or whole protocols, only the first of the job's seeds."""

import pytest

from campaigns import run_job, write_job
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.records.results import Results
from polsweep.reporting.render.cautions import cautions

JOB = {
    "seeds": [5, 0, 1],
    "train.epochs": 1,
    "ablate.arms": {"slow": {"model.width": 3}, "quick": {"model.width": 2}},
    "protocols": {"paper": {"split.kind": "random"}},
    "fewer_seeds": {"slow": 2, "[paper]": 2, "quick [paper]": 1, "quick [main]": 9},
}


def test_arms_take_the_first_seeds_and_are_paired_on_those(tmp_path):
    tables, steps = run_job(tmp_path, JOB)
    runs = tables["runs"]
    seeds = runs.groupby(["protocol", "arm"])["seed"].agg(set)
    assert seeds["main"][["base", "slow", "quick", "wishart"]].tolist() == [{5, 0, 1}, {5, 0}, {5, 0, 1}, {5, 0, 1}]
    assert seeds["paper"][["base", "slow", "quick", "wishart"]].tolist() == [{5, 0}, {5, 0}, {5}, {5, 0}]
    assert Plan(load_job(tmp_path / "job.yaml")).most_runs == (runs["stage"] != "control").sum()

    scores = runs.query("protocol == 'main'").pivot(index="seed", columns="arm", values="test_oa")
    effect = tables["effects"].query("protocol == 'main' and arm == 'slow'").iloc[0]
    assert effect["effect"] == pytest.approx((scores["slow"] - scores["base"]).dropna().mean())
    assert effect["seeds"] == 2
    assert "slow (2 of 3); quick [paper] (1 of 2)." in " ".join(cautions(Results.read(tmp_path / "out"), tables))

    more, later_steps = run_job(tmp_path, JOB | {"fewer_seeds": None})
    assert set(later_steps) == set(more["runs"]["run_id"]) - set(steps)
    assert not any("Fewer seeds" in each for each in cautions(Results.read(tmp_path / "out"), more))


@pytest.mark.slow
def test_a_search_is_confirmed_alike_however_few_seeds_its_arm_has(tmp_path):
    search = {"space": {"train.lr": [0.01, 0.02]}, "finalists": 2, "each_arm": True}
    job = JOB | {"search": search, "protocols": None, "fewer_seeds": {"slow": 1}}
    tables, _ = run_job(tmp_path, job)
    assert tables["summary"].set_index("arm").loc[["base", "slow", "quick"], "seeds"].tolist() == [3, 1, 3]
    assert tables["runs"].query("arm == 'slow'")["seed"].tolist() == [5]
    assert tables["runs"].query("arm.str.startswith('slow: trial')")["seed"].tolist().count(5) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fewer_seeds": {"slwo": 1}}, "slow"),
        ({"fewer_seeds": {"base": 1}}, "The base takes all"),
        ({"fewer_seeds": {"paper": 1}}, r"\[paper\]"),
        ({"fewer_seeds": {"slow": 0}}, "fewer_seeds"),
        ({"fewer_seeds": {"slow": [0, 1]}}, "fewer_seeds"),
        ({"compare.precision": 1}, "Keep one"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        Plan(load_job(write_job(tmp_path, JOB | changes)))
