"""Arms under several protocols, and the names in a report of several campaigns."""

import shutil

import pytest

from campaigns import run_job
from polsweep.records.results import Results, side_by_side
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures.sampling import sampling_rates
from polsweep.reporting.render.cautions import cautions
from polsweep.reporting.render.conclusion import findings
from polsweep.reporting.render.printed.scores import by_protocol

JOB = {
    "split": {"folds": 2, "train": 0.04, "test": 0.1},
    "train": {"epochs": 2, "lr": 1e-9},
    "ablate.arms": {"learning": {"train.lr": 0.02}},
    "protocols": {"1%": {"split.train": 0.01}, "many": {"split.train": 0.08}},
}


@pytest.fixture(scope="module")
def budgets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("budgets")
    tables, _ = run_job(folder, JOB)
    return folder / "out", Leaderboard(Results.read(folder / "out")), tables


def test_arms_and_label_budgets_make_one_table_and_a_curve_for_each_arm(budgets):
    _, board, tables = budgets
    means = tables["summary"].pivot(index="arm", columns="protocol", values="test_oa_mean")[["1%", "main", "many"]]
    (table,) = by_protocol(board, tables["summary"])
    assert table.header == ["Arm", "1%", "main (4%)", "many (8%)"]
    assert {row[0]: row[1:] for row in table.rows} == means.map("{:.2f}".format).T.to_dict("list")
    assert {(table.rows[row][0], column) for row, column in table.best} == set(
        zip(means.idxmax(), (1, 2, 3), strict=True)
    )
    (plot,) = sampling_rates(board, tables["published"])
    names = [text.get_text() for text in plot.figure.legends[0].get_texts()]
    for name, line in zip(names, plot.figure.axes[0].lines, strict=True):
        assert list(line.get_ydata()) == pytest.approx(list(means.loc[name]))
        assert list(line.get_xdata()) == pytest.approx([1, 4, 8], rel=0.1)


def test_the_conclusion_says_when_a_control_does_better(budgets):
    _, board, tables = budgets
    means = tables["summary"].query("protocol == 'main'").set_index("arm")["test_oa_mean"]
    assert means.idxmax() in ("wishart", "random-forest")
    headline, rivals, *rest = findings(board.results, tables)
    assert headline.startswith("learning (cv-cpkan) leads the 2 arms")
    assert f"But the control {means.idxmax()} does better, with {means.max():.2f}" in rivals
    assert " ".join(rest).count("No test patch overlaps a training patch") == 1


def test_a_combined_report_uses_the_users_names(budgets, tmp_path):
    mine, other = (shutil.copytree(budgets[0], tmp_path / name) for name in ("mine", "kan"))
    results = side_by_side([mine, other, mine])
    assert results.manifest.name == "mine vs kan"
    titles = [arm.title for arm in results.manifest.arms if arm.protocol == "1%" and arm.role != "control"]
    assert titles == ["mine [1%]", "mine: learning [1%]", "kan [1%]", "kan: learning [1%]"]


@pytest.mark.parametrize(
    ("file", "warning"),
    [
        ("result.json", "Missing from runs/: learning, seed 0, fold 2"),
        ("model.pt", "model.pt"),
        ("test.npz", "pictures"),
    ],
)
def test_a_lost_file_is_a_warning(budgets, tmp_path, file, warning):
    campaign, board, tables = budgets
    run_id = tables["runs"].query("arm == 'learning' and fold == 2")["run_id"].iloc[0]
    (shutil.copytree(campaign, tmp_path / "out") / "runs" / run_id / file).unlink()
    (added,) = set(cautions(Results.read(tmp_path / "out"), tables)) - set(cautions(board.results, tables))
    assert warning in added and run_id in added
