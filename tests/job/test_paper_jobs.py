"""Jobs that extend one another, each model's defaults, scaling down, and published figures."""

import json
import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from campaigns import TINY, run_job, start_run, write_job, write_patches
from polsweep.cli.app import app
from polsweep.data.named.datasets import DATASETS
from polsweep.errors import InputError
from polsweep.job.files import shipped
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.models.registry import MODELS
from sites import three_dates

PUBLISHED = {
    "source": "A <b>paper</b>",
    "arms": ["base", "base [half]", "absent"],
    "rows": {"oa": [99, 90, 1], "oa_std": [0.5, None, 1], "class_2": [98, 89, 1], "macs": [5e4, None, 1]},
    "unsound": [{"arms": ["base [half]"], "why": "It was picked on test data."}],
}


def test_a_job_extends_another_from_its_own_folder(tmp_path):
    parent = {"name": "parent", "data": {"path": "T3", "labels": "a.png", "patch_size": 8}, "model": {"width": 3}}
    parent |= {"ablate": {"arms": {"v1.5": {"train.lr": 1}, "b": {"train.lr": 2}}}, "search": {"space": "cv-cpkan"}}
    write_job(tmp_path / "parent", base=parent)
    child = {"extends": "parent/job.yaml", "train": {"epochs": 2}, "ablate": {"arms": {"b": None}}}
    job = load_job(write_job(tmp_path, {"search.space": {"train.lr": [1, 2]}}, child))
    assert (job.name, job.data.labels, job.model["width"], job.train.epochs) == ("job", tmp_path / "parent/a.png", 3, 2)
    assert (list(job.ablate.arms), list(job.search.space)) == (["v1.5"], ["train.lr"])
    other = load_job(write_job(tmp_path, {"data.name": "flevoland", "model": "mlp", "search": None}, child))
    assert (other.data.labels, other.data.patch_size, other.model["name"]) == (None, 8, "mlp")
    write_job(tmp_path / "parent", base={"extends": "../job.yaml"})
    with pytest.raises(InputError, match="extends itself"):
        load_job(tmp_path / "job.yaml")


def test_each_model_has_its_own_defaults_under_what_the_job_states():
    def recipe(plan, arm):
        settings = plan.settings({}, arm, 0)
        return settings.data.patch_size, settings.data.normalize, settings.train.batch_size, settings.train.epochs

    paper = Plan(load_job("cpkan-table-1"))
    assert recipe(paper, None) == (16, "zscore", 100, 50)
    assert recipe(paper, "sdf2net") == (13, "zscore", 64, 250)
    common = Plan(load_job("cpkan-table-1", ["train.epochs=3", "data.normalize=log"]))
    assert [recipe(common, arm)[1::2] for arm in (None, "sdf2net", "haar-cnn")] == [("log", 3), ("log", 3), ("raw", 3)]
    repeated = Plan(load_job(common.job.written()))
    assert [repeated.settings({}, arm, 0) for arm in common.arms] == [
        common.settings({}, arm, 0) for arm in common.arms
    ]


def test_a_search_takes_its_models_space_and_its_winner_stays_with_that_model():
    job = {"data": {"simulate": {}}, "search": {"trials": 5}, "ablate": {"arms": {"vit": {"model.name": "vit"}}}}
    for name in (name for name, entry in MODELS.items() if "pixel" in entry.tasks):
        assert len(Plan(load_job(job, {"model.name": name})).searches[None].space) > 2
    plan = Plan(load_job(job))
    assert plan.settings({"train.lr": 0.5, "model.grid_size": 9}, "vit", 0) == plan.settings({}, "vit", 0)


def test_scale_shrinks_every_part_of_the_work(tmp_path):
    changes = {"split": {"kind": "random", "train": 0.3}, "train.epochs": 20, "train.batch_size": 400}
    whole = start_run(tmp_path, changes).spec.split
    plan = Plan(load_job(write_job(tmp_path, changes | {"seeds": list(range(30)), "scale": 0.1})))
    settings = plan.settings({}, None, 0)
    assert (plan.seeds, settings.train.epochs, settings.train.batch_size) == ((0, 1, 2), 2, 40)
    for name, part in start_run(tmp_path, base=settings.model_dump()).spec.split.parts.items():
        assert np.isin(part, getattr(whole, name)).all()
        assert 0 <= len(part) - 0.1 * len(getattr(whole, name)) < 3


@pytest.mark.slow
def test_a_report_sets_published_figures_beside_ours_and_flags_what_differs(tmp_path):
    write_job(
        tmp_path / "paper", {"published": PUBLISHED, "protocols": {"half": {"split.train": 0.01}}, "seeds": [0, 1]}
    )
    child = {"extends": "paper/job.yaml", "train": {"epochs": 2}, "split": {"seed": 4}}
    tables, _ = run_job(tmp_path, base=child, page=True)
    table, summary = tables["published"].set_index(["protocol", "metric"]), tables["summary"].iloc[0]
    recall = tables["classes"].query("protocol == 'main' and arm == 'base' and part == 'test' and `class` == 2")[
        "recall"
    ]
    ours = [summary["test_oa_mean"], summary["test_oa_std"], recall.mean(), summary["flops"] / 2]
    assert table.loc["main", ["published", "ours"]].T.to_numpy().tolist() == [[99, 0.5, 98, 5e4], ours]
    assert set(table["flags"]) == {"protocol differs, budget differs"}
    assert table["unsound"].notna().tolist() == [False] * 4 + [True] * 2
    page = (tmp_path / "out/report/index.html").read_text().replace("<wbr>", "")
    for words in (
        "99.00 ± 0.50",
        "train.epochs = 2",
        "picked on test data",
        "figure-sampling-rate",
        "seeded subsample",
    ):
        assert words in page
    assert "<b>" not in page
    assert run_job(tmp_path / "paper", {"published": PUBLISHED})[0]["published"]["flags"].isna().all()


@pytest.fixture(scope="module")
def one_ray():
    from polsweep.campaign.execution.ray_session import local_ray

    with local_ray(2):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped("jobs"))
def test_every_shipped_job_runs_scaled_down_on_a_miniature(tmp_path, one_ray, name):
    job = load_job(name)
    data = ["data.simulate={height: 128, width: 128, classes: 3}"]
    if job.task == "image":
        data = [f"data.path={write_patches(tmp_path / 'patches')}", "data.patch_size=16"]
    elif name == "smapvex16":
        keys, _ = three_dates(tmp_path, (96, 96))
        dates = [{"name": date, "path": keys["stack"][0]} for date in DATASETS[name].layers]
        data = [f"data.stack={json.dumps(dates)}", f"data.labels={keys['labels']}"]
    elif job.task != "pixel":
        data = ["data.simulate={height: 96, width: 96, classes: 3, basis: S2}", "data.patch_size=16", "model.width=4"]
    scale = min(job.scale, 0.004 if job.published and job.task == "pixel" else 0.02)
    ended = CliRunner().invoke(app, ["run", name, *data, f"scale={scale}", "seeds=[0]", "--out", str(tmp_path / "out")])
    assert ended.exit_code == 0, (ended.output, ended.exception)
    assert set(pd.read_parquet(tmp_path / "out/report/runs.parquet")["status"]) <= {"finished", "pruned"}
    if job.published:
        table = pd.read_parquet(tmp_path / "out/report/published.parquet")
        assert len(table.drop_duplicates(["protocol", "arm"])) == len(job.published.arms)
        assert table[~table["metric"].str.contains("class_|_std")]["ours"].notna().all()
        assert table["flags"].str.contains("data differs").all()


def test_the_manuals_map_of_the_papers_names_what_exists():
    page = (Path(__file__).parents[2] / "docs/papers.md").read_text()
    functions = re.findall(r"`((?:nn|models|data|training|polarimetry)\.\w+\.\w+)`", page)
    assert len(functions) > 25 and all(resolve_name(f"polsweep.{name}") for name in functions)
    assert set(re.findall(r"`(\w+-table-\d)`", page)) <= shipped("jobs").keys()


@pytest.mark.parametrize(
    ("override", "flagged"),
    [
        ("split=null", ["split.kind", "split.train", "split.val"]),
        ("seeds=null", ["seeds"]),
        ("data.name=san-francisco", ["data.name"]),
        ("ablate.arms.vit.train.lr=1", ["ablate.arms.vit.train.lr"]),
        ("ablate.arms.mine.model.name=mlp", []),
        ("ablate.arms.vit=null", []),
        ("resources.cpus=1", []),
    ],
)
def test_what_changes_a_published_row_is_noted(override, flagged):
    assert list(load_job("cpkan-table-1", [override]).published.changed) == flagged


def test_null_hands_a_key_back_to_each_models_default():
    plan = Plan(load_job({"extends": "full-search", "train": {"epochs": None}}))
    assert [plan.settings({"model.name": name}, None, 0).train.epochs for name in ("resnet", "cfat")] == [50, 100]


def test_stating_the_bases_default_starts_another_search_if_it_reaches_other_models(tmp_path):
    job = TINY | {"model": {}, "train": {"epochs": 1}, "search": {"space": {"model.name": ["mlp", "cfat"]}}}
    run_job(tmp_path, base=job)
    assert set(run_job(tmp_path, {"train.lr": 4e-3}, job)[0]["runs"]["train.lr"].dropna()) == {4e-3}
