"""Named bases, ranks and the brief report, and the studies in reports/ that are published with them."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from campaigns import run_job, write_job
from polsweep.cli.app import app
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.job.starter import write_starter_job
from polsweep.records.results import Results
from polsweep.reporting.render.brief import _bullets
from polsweep.reporting.render.printed.captions import budget
from polsweep.reporting.report import write_brief, write_report
from polsweep.support.dotted import flatten

REPORTS = Path(__file__).parents[2] / "reports"
JOB = {
    "name": "<b>*x*</b>",
    "seeds": [0, 1],
    "search": {"space": {"train.lr": [0.01, 0.02]}, "finalists": 2},
    "base_name": {"main": "ours", "paper": "paper"},
    "ablate.arms": {
        "[idle](x)": {"train.lr": 1e-9},
        "1. # hurried": {"train.max_minutes": 1e-9},
        "elsewhere": {"split.seed": 1},
    },
    "protocols": {"paper": {"split.kind": "random"}},
    "published": {"source": "a paper", "arms": ["base [paper]"], "rows": {"oa": [12.34]}},
}


def is_stored_as(value, cell):
    """Lists, and columns of mixed types, are stored as JSON."""
    return cell == value or json.loads(cell) == value


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run_job(folder, JOB)[0]


def test_a_named_base_is_the_base_still_and_renaming_trains_nothing(study):
    folder, tables = study
    assert {"ours", "paper"} <= set(tables["runs"]["arm"])
    assert "base" not in set(tables["runs"]["arm"])
    assert not tables["effects"]["arm"].str.match("ours|paper|trial").any()
    assert tables["published"][["arm", "published"]].to_numpy().tolist() == [["paper", 12.34]]
    plain, steps = run_job(folder, JOB | {"base_name": "base"})
    assert steps == []
    pd.testing.assert_frame_equal(plain["effects"], tables["effects"])
    run_job(folder, JOB)


@pytest.mark.parametrize(
    ("name", "message"),
    [("wishart", "reserved"), ("trial-1", "reserved"), ("elsewhere", "an arm's name"), ({"papre": "x"}, "no protocol")],
)
def test_a_base_name_that_would_confuse_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load_job(write_job(tmp_path, JOB | {"base_name": name}))


def test_only_complete_arms_on_the_bases_test_data_are_ranked(study):
    for _, arms in study[1]["summary"].groupby("protocol"):
        left_out = arms["arm"].str.contains("hurried|elsewhere|trial")
        assert arms.loc[left_out, "rank"].isna().all()
        ranked = arms[~left_out]
        assert ranked["rank"].tolist() == ranked["test_oa_mean"].rank(method="min", ascending=False).tolist()


def test_a_brief_lies_beside_the_job_and_keeps_text_as_text(study, tmp_path):
    (tmp_path / "job.yaml").write_text("mine")
    result = CliRunner().invoke(app, ["report", str(study[0] / "out"), "--brief", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    text = (tmp_path / "README.md").read_text()
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "<b>" not in page and "<a " not in page and "<td" in page
    assert page.count("<h1>") == 1 and "<ol>" not in page
    assert re.search(r"hurried † \| – \|", text) and "The budget is 3 epochs. Tested on a seeded subsample" in text
    pictures = set(re.findall(r'<img src="(.*?)"', page))
    assert pictures == {f"figures/{file.name}" for file in (tmp_path / "figures").iterdir()}
    assert "figures/effects.png" in pictures and not any("maps" in name for name in pictures)
    assert (tmp_path / "runs.parquet").read_bytes() == (study[0] / "out/report/runs.parquet").read_bytes()
    assert not any(str(study[0]).encode() in file.read_bytes() for file in tmp_path.glob("*.*"))
    with pytest.raises(InputError, match="holds a brief"):
        write_report(Results.read(study[0] / "out"), tmp_path)
    assert (tmp_path / "job.yaml").read_text() == "mine"


def test_a_caption_names_the_protocols_that_are_subsampled_unless_all_are(tmp_path):
    run_job(tmp_path, {"protocols": {"whole": {"split.test": None}}})
    results = Results.read(tmp_path / "out")
    assert budget(results).endswith("pixels under main.")
    assert budget(results, "main").endswith("pixels.")
    assert budget(results, "whole") == " The budget is 3 epochs."


def test_a_brief_replaces_no_file_of_the_users(study, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"would replace .*README\.md"):
        write_brief(Results.read(study[0] / "out"), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(InputError, match="holds a full report"):
        write_brief(Results.read(study[0] / "out"), study[0] / "out/report")


@pytest.mark.parametrize("text", ["1. a", "23) b", "- c", "+ d", "# e #", "    f", "---", "> g"])
def test_a_sentence_of_a_brief_stays_one_line_of_text(text):
    tokens = MarkdownIt("commonmark").parse(_bullets([text]))
    assert len(tokens) == 7
    assert "".join(part.content for part in tokens[3].children) == text.strip()


def test_init_writes_the_recipe_that_won(tmp_path):
    write_starter_job(SceneSource(simulate={"height": 500, "width": 500}), tmp_path / "job.yaml")
    written = flatten(Plan(load_job(tmp_path / "job.yaml")).base.used())
    winner = (
        pd.read_parquet(REPORTS / "best/runs.parquet")
        .query("arm == 'flevoland-folds' and protocol == 'main'")
        .iloc[0]
        .dropna()
    )
    keys = [key for key in winner.index if key.startswith(("model.", "train.", "data."))]
    assert len(keys) > 15
    for key in keys:
        assert is_stored_as(written[key], winner[key]), key


@pytest.mark.parametrize("job", sorted(REPORTS.rglob("job.yaml")), ids=lambda job: job.parent.name)
def test_published_runs_are_those_that_their_job_plans_today(job):
    plan, runs = Plan(load_job(job)), pd.read_parquet(job.with_name("runs.parquet")).query("stage != 'search'")
    summary = pd.read_parquet(job.with_name("summary.parquet")).query("protocol == 'main'")
    changes = dict(zip(summary["arm"], map(json.loads, summary["changes"]), strict=True))
    assert set(runs["status"]) == {"finished"}
    for run in runs.to_dict("records"):
        arm = None if run["arm"] == plan.job.base_under(run["protocol"]) else run["arm"]
        winner = {}
        if run["stage"] != "control" and (search := plan.search_of(arm)):
            tuned = changes[search.arm or plan.job.base_under("main")]
            winner = {key: value for key, value in tuned.items() if key in search.space}
        assert run["seed"] in plan.seeds[: plan.seed_limit(arm, run["protocol"])]
        settings = plan.settings(winner, arm, run["seed"], run["protocol"])
        for key, value in flatten(settings.used()).items():
            assert is_stored_as(value, run[key]), (run["arm"], key)
