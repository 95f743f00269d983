"""Which tables and figures of scores a report has, and in what order. The page and the brief share them."""

from collections.abc import Iterator

import pandas as pd

from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures import arms as arm_figures
from polsweep.reporting.figures import costs, sampling
from polsweep.reporting.figures import search as search_figures
from polsweep.reporting.figures.canvas import Plot
from polsweep.reporting.render.printed import Printed, arms, published, scenes, scores, search

Item = Printed | Plot


def score_sections(
    board: Leaderboard, tables: dict[str, pd.DataFrame], draws_searches: bool = True
) -> Iterator[tuple[str, list[Item]]]:
    """Yield each section's heading and its items. Empty tables and empty sections are left out."""
    results, summary = board.results, tables["summary"]
    searches: list[Item] = []
    for study in results.manifest.studies:
        searches += [search.trials(results, study, tables["trials"])]
        if draws_searches:
            searches += search_figures.search(results.manifest, study, tables)
    sections: dict[str, list[Item]] = {
        "Beside the paper": list(published.printed_tables(results, tables["published"])),
        "Results": [
            *scores.by_protocol(board, summary),
            *sampling.sampling_rates(board, tables["published"]),
            scores.scores(board, summary),
            *scenes.by_scene(board, tables["scenes"]),
            arms.descriptions(board),
            scores.ranking(board, summary),
        ],
        "Effects": [*arm_figures.forest(board, tables["effects"]), arms.effects(board, tables["effects"])],
        "Classes": list(scores.per_class(board, summary)),
        "Search": [*searches, search.importance(tables["importance"])],
        "Leakage": [arms.leakage(tables["leakage"]), *arm_figures.by_distance(board, tables["distances"])],
        "Training": [
            scores.costs(board, summary),
            *costs.score_by_cost(board, summary),
            *arm_figures.curves(board, tables["epochs"]),
            arms.troubles(results),
        ],
    }
    for heading, items in sections.items():
        if shown := [item for item in items if isinstance(item, Plot) or item.rows]:
            yield heading, shown
