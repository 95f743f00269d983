"""The printed tables of a search."""

import pandas as pd

from polsweep.config.objectives import sign
from polsweep.records.manifest import Study
from polsweep.records.results import Results
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.wording import label, number, numbered, score_name, setting
from polsweep.support.phrases import counted

_MOST_TRIALS = 20


def trials(results: Results, study: Study, table: pd.DataFrame) -> Printed:
    """Return a study's best trials: the chosen one, the other finalists by their means, and then the rest by rank."""
    manifest, arm = results.manifest, results.manifest.tuned_arm(study)
    table, objective = table[table["arm"] == arm], manifest.objectives[0]
    order = {"chosen": False, "finalist_mean": sign(objective) < 0, "rank": True}
    best = table.sort_values(list(order), ascending=list(order.values())).head(_MOST_TRIALS)
    has_finalists, points = table["finalist_mean"].notna().any(), {each.number: each.point for each in study.trials}
    rows = []
    for row in best.to_dict("records"):
        outcome = "chosen" if row["chosen"] else "finalist" if pd.notna(row["finalist_mean"]) else ""
        cells = [str(row["trial"]), outcome]
        if has_finalists:
            cells.append(number(row["finalist_mean"], objective))
        status = "missing" if pd.isna(row["status"]) else row["status"]
        cells.append(f"{status} after {counted(row['epochs'], 'epoch')}" if row["epochs"] else status)
        cells += [number(row[key], key) for key in manifest.objectives]
        rows.append(cells + [setting(points[row["trial"]].get(key, "–")) for key in study.space])

    shown = f"The best {len(best)} of {len(table)} trials" if len(best) < len(table) else "The trials"
    caption, header = f"{shown} of the search for {arm}.", ["Trial", "Outcome"]
    if has_finalists and study.choice:
        seeds = counted(len(study.choice.seeds), "seed")
        header.append("Mean as a finalist")
        caption += f" The best became finalists and trained in full on {seeds};"
        caption += f" the best mean {score_name(objective)} was chosen."
    if (table["status"] == "pruned").any():
        caption += " A pruned trial's own score is from part of its training, so it ranks below every finished one."
    text = (1, len(header))
    header += ["In the search", *map(label, manifest.objectives), *study.space]
    bold = frozenset((0, column) for column in range(text[1])) if best["chosen"].any() else frozenset()
    return Printed(numbered("trials", manifest.studies.index(study) + 1), "trials", caption, header, rows, text, bold)


def importance(table: pd.DataFrame) -> Printed:
    rows = [[row["arm"], row["key"], number(100 * row["importance"])] for row in table.to_dict("records")]
    caption = "The importance of each searched key."
    return Printed("importance", "importance", caption, ["Arm", "Key", "Share (%)"], rows, (0, 1))
