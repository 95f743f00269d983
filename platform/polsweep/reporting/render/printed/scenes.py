"""The printed tables of each arm's score on each scene."""

import pandas as pd

from polsweep.records.manifest import MAIN
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.printed.captions import budget
from polsweep.reporting.wording import label, mean_and_spread, numbered

_MOST_ARMS = 16


def by_scene(board: Leaderboard, table: pd.DataFrame) -> list[Printed]:
    """Return a table for each protocol that has several scenes, with a row for each scene and a column for each arm."""
    results = board.results
    printed, metric = [], f"test_{results.metric}"
    for place, protocol in enumerate(results.manifest.bases(), 1):
        own = table[table["protocol"] == protocol]
        arms = [arm for arm in board.scored(protocol) if arm.name in set(own["arm"])]
        if not arms:
            continue
        cells = {
            (row["scene"], row["arm"]): mean_and_spread(
                {f"{metric}_mean": row["mean"], f"{metric}_std": row["std"]}, metric
            )
            for row in own.to_dict("records")
        }
        shown = [arm.name for arm in arms[:_MOST_ARMS]]
        rows = [[scene, *(cells.get((scene, arm), "–") for arm in shown)] for scene in own["scene"].unique()]
        caption = f"Test {label(results.metric)} on each scene: mean ± standard deviation over seeds"
        caption += "." if protocol == MAIN else f", under {protocol}."
        if any(run.scene for run in arms[0].runs):
            caption += " Each scene is tested by a model that trained on the others alone."
        if len(shown) < len(arms):
            caption += f" The first {len(shown)} of {len(arms)} arms."
        caption += budget(results, protocol)
        printed.append(Printed(numbered("scenes", place), "scenes", caption, ["Scene", *shown], rows))
    return printed
