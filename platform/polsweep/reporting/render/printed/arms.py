"""The printed tables of what each arm is, what its change did, how its split leaks, and what went wrong."""

import pandas as pd

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.choice import chosen_trial
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.analysis.statistics import LEVEL
from polsweep.reporting.render.printed import Printed, protocol_starts
from polsweep.reporting.render.printed.captions import budget
from polsweep.reporting.wording import interval, label, number, row_of, settings, title, whole_number

_CONTROLS = {
    "nearest-label": "A control that copies the nearest training pixel's label, and reads no radar data.",
    "wishart": "A control: the supervised Wishart classifier.",
    "random-forest": "A control: a random forest on powers and coherences.",
}


def description(results: Results, arm: Arm) -> str:
    """Return what sets an arm apart, in a sentence or two."""
    runs, manifest = results.runs(arm), results.manifest
    model = runs[0].settings["model.name"] if runs else None
    if arm.role == "control":
        return _CONTROLS.get(model or arm.name, "A control.")
    source = results.source(arm)
    studies = [study for study in manifest.studies if study.arm == (None if arm.role == "base" else arm.name)]
    trial = chosen_trial(studies[0]) if studies else None
    searched = trial.point if trial else {}
    stated = {key: value for key, value in arm.changes.items() if key not in searched}
    whose = "the base" if source is arm else "its campaign's base"
    if source.role == "base":
        text = whose.capitalize() + (f": {model}" if model else "") + (f" with {settings(stated)}." if stated else ".")
    elif "model.name" in stated:
        others = {key: value for key, value in stated.items() if key != "model.name"}
        text = f"Another model: {model or stated['model.name']}" + (f" with {settings(others)}." if others else ".")
    else:
        text = f"{whose.capitalize()} with {settings(stated) or 'no change'}."
    if trial:
        text += f" Its search chose trial {trial.number}: {settings(searched)}."
    return text


def descriptions(board: Leaderboard) -> Printed:
    """Return what each arm and each protocol changes. An arm that is the same under all protocols has one row."""
    results = board.results
    arms = sorted(board.arms(), key=lambda arm: ("base", "arm", "control").index(arm.role))
    rows = [list(row) for row in dict.fromkeys((arm.name, description(results, arm)) for arm in arms)]
    for protocol, changes in results.manifest.job.get("protocols", {}).items():
        rows.append([f"[{protocol}]", f"A protocol: every arm again, with {settings(changes)}."])
    return Printed("arms", "summary", "What each arm changes.", ["Arm", "What it is"], rows, (0, 1))


def effects(board: Leaderboard, table: pd.DataFrame) -> Printed:
    results, rows, protocols = board.results, [], []
    for arm in board.arms():
        if row := row_of(table, arm):
            protocols.append(arm.protocol)
            cells = [arm.title, number(row["effect"], results.metric, signed=True)]
            for prefix in ("scene_", ""):
                cells += [interval(row, prefix, results.metric, signed=True), row[f"{prefix}verdict"]]
            rows.append([*cells, row["note"] if pd.notna(row["note"]) else ""])
    caption = f"Each arm minus its base in test {label(results.metric)}, paired by seed and split."
    if table["low"].count():
        caption += (
            " On this scene only training and the split vary; on new ground like it, the fields do too. "
            f"The intervals of a protocol's arms hold together at {LEVEL:.0%}, and so do those of its controls."
        )
    if table["low"].count() and results.margin:
        caption += f" Equivalent means within ±{results.margin:g}."
    header = ["Arm", "Effect", "On this scene", "Verdict", "On new ground", "Verdict", "Note"]
    ruled = protocol_starts(protocols)
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Printed("effects", "effects", caption + budget(results), header, rows, (0, 3, 5, 6), ruled=ruled)


def leakage(table: pd.DataFrame) -> Printed:
    counts = ["train_items", "val_items", "test_items"]
    shares, distances = ["overlap", "val_overlap", "in_trained_field"], ["nearest_distance", "median_distance"]
    distinct = table[table["stage"] != "control"].drop_duplicates(["protocol", *counts, *shares, *distances])
    rows = [
        [title(row), row["kind"]]
        + [whole_number(row[name]) for name in counts]
        + [number(row[name]) for name in shares]
        + [number(row[name], "") for name in distances]
        for row in distinct.to_dict("records")
    ]
    header = ["Arm", "Split", "Training", "Validation", "Test", "Overlap with training (%)", "With validation (%)"]
    header += ["In a trained field (%)", "Nearest (px)", "Median (px)"]
    caption = (
        "The share of test patches that share a pixel with a training or a validation patch, filters included; the "
        "share of test pixels whose field also trained; and their distance to training data."
    )
    if (table["kind"] == "folds").any():
        caption += " Under folds, training is that of one fold, and the test that of all."
    caption += " An arm with the same figures as an earlier one is left out."
    return Printed("leakage", "leakage", caption, header, rows, (0, 1))


def troubles(results: Results) -> Printed:
    troubled = [run for run in results.records if run.status in ("diverged", "failed") or run.cut_short]
    rows = [[run.run_id, run.name, "cut short" if run.cut_short else run.status, run.reason or ""] for run in troubled]
    caption = "Runs that did not train to their end."
    return Printed("troubles", "runs", caption, ["Id", "Run", "Status", "Reason"], rows, (0, 1, 2, 3))
