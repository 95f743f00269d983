"""The tables as papers print them: text cells, made from the typed tables."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from polsweep.config.objectives import AT_THE_END, EACH_EPOCH
from polsweep.records.manifest import MAIN, Study
from polsweep.records.results import Results
from polsweep.reporting.analysis.pooling import class_recalls
from polsweep.reporting.analysis.statistics import LEVEL
from polsweep.reporting.wording import interval, label, mean_and_spread, number, numbered, setting, title
from polsweep.support.phrases import listed

_MOST_CLASS_COLUMNS, _MOST_TRIALS = 16, 20
_CUT_SHORT = " † Cut short by a time limit."


@dataclass(frozen=True)
class Printed:
    """`source` names the parquet table that holds its figures. Columns in `text` are set flush left."""

    name: str
    source: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    text: tuple[int, ...] = (0,)


def _marked(row: dict[Any, Any]) -> str:
    name = f"{title(row)} †" if row["cut_short"] else title(row)
    return name if pd.isna(row["same_as"]) else f"{name} (= {row['same_as']})"


def _span(counts: set[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def budget(results: Results, protocol: str | None = None) -> str:
    """Return the epochs and the test sample for a caption, so that a table that is copied alone still says them."""
    arms = [
        arm for arm in results.manifest.arms if arm.tested and protocol in (None, arm.protocol) and results.runs(arm)
    ]
    items = {"pixel": "pixels", "image": "patches"}.get(results.manifest.task, "tiles")
    first_runs = [results.runs(arm)[0] for arm in arms]
    text = ""
    if epochs := {run.settings["train.epochs"] for run in first_runs if "train.epochs" in run.settings}:
        text += " The budget is 1 epoch." if epochs == {1} else f" The budget is {_span(epochs)} epochs."
    if sampled := [arm for arm, run in zip(arms, first_runs, strict=True) if run.subsampled]:
        sizes = {
            sum(run.config["items"]["test"] for run in results.runs(arm) if run.seed == arm.runs[0].seed)
            for arm in sampled
        }
        which = "" if sampled == arms else f" in the case of {listed(arm.title for arm in sampled)}"
        text += f" Tested on a seeded subsample of {_span(sizes)} {items}{which}."
    return text


def _limits(results: Results, summary: pd.DataFrame) -> str:
    return budget(results) + (_CUT_SHORT if summary["cut_short"].any() else "")


def _tested(results: Results, summary: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the summary's rows without the finalists that have validation scores only."""
    return [row for arm, row in zip(results.manifest.arms, summary.to_dict("records"), strict=True) if arm.tested]


def _count(value: Any) -> str:
    return "–" if pd.isna(value) else f"{value:,}"


def scores(results: Results, summary: pd.DataFrame) -> Printed:
    task = results.manifest.task
    names = [name for name in EACH_EPOCH[task] + AT_THE_END[task] if name != "loss"]
    names = names[:1] + [name for name in names[1:] if summary[f"test_{name}_mean"].notna().any()]
    rivals = [arm.protocol for arm in results.manifest.arms if arm.role in ("base", "arm")]
    is_contest = len(rivals) > len(set(rivals))
    rows = []
    for row in _tested(results, summary):
        rank = [_count(row["rank"])] if is_contest else []
        seeds = f"{row['seeds']} of {row['planned_seeds']}" if row["runs"] < row["planned_runs"] else str(row["seeds"])
        rows.append([_marked(row), *rank, seeds, *(mean_and_spread(row, f"test_{name}") for name in names)])
    caption = "Test scores: mean ± standard deviation over seeds"
    caption += ", each pooled over its folds." if any(record.fold for record in results.records) else "."
    caption += _limits(results, summary)
    if is_contest:
        caption += " A rank orders the means of complete arms, whether or not they differ for real."
    header = ["Arm", "Rank", "Seeds"] if is_contest else ["Arm", "Seeds"]
    return Printed("summary", "summary", caption, [*header, *map(label, names)], rows)


def ranking(results: Results, summary: pd.DataFrame) -> Printed:
    """Return the ranked arms with the intervals of their own scores, and the groups that are tied."""
    metric, rows = results.metric, []
    for _, of_protocol in summary[summary["rank"].notna() & summary["low"].notna()].groupby("protocol", sort=False):
        for row in of_protocol.sort_values("rank").to_dict("records"):
            cells = [title(row), str(row["rank"]), number(row[f"test_{metric}_mean"], metric)]
            for prefix in ("scene_", ""):
                cells += [
                    interval(row, prefix, metric),
                    "–" if pd.isna(row[f"{prefix}group"]) else row[f"{prefix}group"],
                ]
            rows.append(cells)
    caption = (
        f"The ranking, with a {LEVEL:.0%} interval for each score. Arms that share a letter are tied: no difference "
        "between them is resolved when all pairs are compared, which asks more than a comparison with the base alone."
    )
    header = ["Arm", "Rank", label(metric), "On this scene", "Tied", "On new ground", "Tied"]
    return Printed("ranking", "summary", caption + budget(results), header, rows, (0, 4, 6))


def costs(results: Results, summary: pd.DataFrame) -> Printed:
    metric = f"test_{results.metric}"
    rows = [
        [_marked(row), mean_and_spread(row, metric), _count(row["parameters"]), _count(row["paper_parameters"])]
        + [
            number(value, "")
            for value in (
                pd.NA if pd.isna(row["flops"]) else row["flops"] / 1e6,
                row["epochs"],
                row["seconds"],
                row["memory_mib"],
            )
        ]
        for row in _tested(results, summary)
    ]
    header = [
        "Arm",
        label(results.metric),
        "Real parameters",
        "Complex counted once",
        "MFLOPs",
        "Epochs",
        "Seconds",
        "MiB",
    ]
    caption = (
        "Cost beside accuracy. FLOPs are of one sample's forward pass, seconds of one run's training and evaluation, "
        "and memory is what one worker holds for a training batch."
    ) + _limits(results, summary)
    return Printed("costs", "summary", caption, header, rows)


def effects(results: Results, table: pd.DataFrame) -> Printed:
    rows = []
    for row in table.to_dict("records"):
        cells = [title(row), number(row["effect"], results.metric, signed=True)]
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
    return Printed("effects", "effects", caption + budget(results), header, rows, (0, 3, 5, 6))


def leakage(table: pd.DataFrame) -> Printed:
    columns = [
        "train_items",
        "val_items",
        "test_items",
        "overlap",
        "val_overlap",
        "in_trained_field",
        "nearest_distance",
        "median_distance",
    ]
    rows = [
        [title(row), row["kind"], *(_count(row[name]) for name in columns[:3])]
        + [number(row[name]) for name in columns[3:6]]
        + [number(row[name], "") for name in columns[6:]]
        for row in table[table["stage"] != "control"].drop_duplicates(["protocol", *columns]).to_dict("records")
    ]
    header = ["Arm", "Split", "Training", "Validation", "Test", "Overlap with training (%)", "With validation (%)"]
    header += ["In a trained field (%)", "Nearest (px)", "Median (px)"]
    caption = (
        "The share of test patches that share a pixel with a training or a validation patch, filters included; the "
        "share of test pixels whose field also trained; and their distance to training data. Under folds, training is "
        "that of one fold, and the test that of all. An arm with the same figures as an earlier one is left out."
    )
    return Printed("leakage", "leakage", caption, header, rows, (0, 1))


def per_class(results: Results, tables: dict[str, pd.DataFrame]) -> list[Printed]:
    printed, summary = [], tables["summary"].set_index(["protocol", "arm"])
    for place, protocol in enumerate(results.manifest.bases(), 1):
        first = results.showcase(protocol)
        if first is None or not first.config["classes"]:
            continue
        arms = [
            arm
            for arm in results.distinct_arms(protocol)
            if results.runs(arm)[0].config["labels_digest"] == first.config["labels_digest"]
        ]
        shown = arms[:_MOST_CLASS_COLUMNS]
        recalls = [class_recalls(results, arm) for arm in shown]
        rows = [
            [f"{entry['value']}: {entry['name']}", *(number(recall.get(entry["value"])) for recall in recalls)]
            for entry in first.config["classes"]
        ]
        for statistic, prefix in (("mean", ""), ("std", "STD of ")):
            for name in ("oa", "aa", "kappa"):
                values = (summary.at[(protocol, arm.name), f"test_{name}_{statistic}"] for arm in shown)
                rows.append([prefix + label(name), *map(number, values)])
        caption = "Test accuracy of each class (%), as a mean over seeds"
        caption += "." if protocol == MAIN else f", under {protocol}."
        if len(shown) < len(arms):
            caption += f" The first {len(shown)} of {len(arms)} arms."
        caption += budget(results, protocol)
        headings = [f"{arm.name} †" if summary.at[(protocol, arm.name), "cut_short"] else arm.name for arm in shown]
        if any(heading.endswith(" †") for heading in headings):
            caption += _CUT_SHORT
        printed.append(Printed(numbered("classes", place), "classes", caption, ["Class", *headings], rows))
    return printed


def trials(results: Results, study: Study, table: pd.DataFrame) -> Printed:
    manifest, table = results.manifest, table[table["arm"] == results.manifest.tuned_arm(study)]
    best = table.sort_values("rank").head(_MOST_TRIALS)
    points = {trial.number: trial.point for trial in study.trials}
    rows = [
        [
            str(row["trial"]),
            str(row["status"]),
            str(row["epochs"]),
            *(number(row[key], key) for key in manifest.objectives),
        ]
        + [setting(points[row["trial"]].get(key, "–")) for key in study.space]
        for row in best.to_dict("records")
    ]
    caption = f"The best {len(best)} of {len(table)} trials"
    caption += f" for {manifest.tuned_arm(study)}." if len(manifest.studies) > 1 else "."
    caption += " A pruned trial's score is from part of its training, so it ranks below every finished one."
    header = ["Trial", "Status", "Epochs", *map(label, manifest.objectives), *study.space]
    return Printed(numbered("trials", manifest.studies.index(study) + 1), "trials", caption, header, rows, (1,))


def importance(table: pd.DataFrame) -> Printed:
    rows = [[row["arm"], row["key"], number(100 * row["importance"])] for row in table.to_dict("records")]
    return Printed(
        "importance", "importance", "The importance of each searched key.", ["Arm", "Key", "Share (%)"], rows, (0, 1)
    )


def troubles(runs: pd.DataFrame) -> Printed:
    troubled = runs[runs["status"].isin(["diverged", "failed"]) | runs["cut_short"]].to_dict("records")
    rows = [[row["run_id"], title(row), str(row["seed"]), row["status"], row["reason"]] for row in troubled]
    caption = "Runs that did not train to their end."
    return Printed("troubles", "runs", caption, ["Run", "Arm", "Seed", "Status", "Reason"], rows, (0, 1, 3, 4))
