"""The figure of score against cost."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from campaigns import run_job
from polsweep.records.results import Results
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures.costs import score_by_cost, unbeaten
from polsweep.reporting.render.brief import brief_files


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 6)), min_size=1, max_size=8))
def test_the_line_joins_the_points_that_none_beats_on_both_counts(points):
    costs, merits = np.array(points).T
    expected = {own for own in points if not any(p != own and p[0] <= own[0] and p[1] >= own[1] for p in points)}
    assert [points[place] for place in unbeaten(costs, merits)] == sorted(expected)


def test_arms_of_unlike_size_are_drawn_at_their_costs_and_scores(tmp_path):
    job = {"train.epochs": 1, "ablate.arms": {"wide": {"model.width": 40}, "_$vm": {"model.name": "svm"}}}
    tables, _ = run_job(tmp_path, job)
    (plot,) = score_by_cost(Leaderboard(Results.read(tmp_path / "out")), tables["summary"])
    rows = tables["summary"].set_index("arm").loc[["base", "wide"]]
    drawn = {(*text.get_position(), int(text.get_text())) for text in plot.figure.axes[0].texts}
    assert drawn == set(zip(rows["parameters"], rows["test_oa_mean"], rows["rank"], strict=True))
    assert len(plot.figure.axes[-1].texts) == 3


def test_a_brief_of_like_arms_has_no_such_figure_nor_one_for_each_search(tmp_path):
    search = {"space": {"train.lr": [0.01, 0.02]}, "finalists": 1, "each_arm": True}
    job = {"train.epochs": 1, "search": search, "ablate.one_at_a_time": {"train.loss": ["ce", "mse"]}}
    tables, _ = run_job(tmp_path, job)
    files = brief_files(Results.read(tmp_path / "out"), tables)
    assert "figures/effects.png" in files and not any("cost" in name or "search" in name for name in files)
    assert files["README.md"].count(b"The trials of the search for") == 3
