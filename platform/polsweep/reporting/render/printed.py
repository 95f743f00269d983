"""The tables as papers print them: text cells, made from the typed tables."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from polsweep.config.objectives import AT_THE_END, EACH_EPOCH
from polsweep.records.manifest import MAIN, Study
from polsweep.records.results import Results
from polsweep.reporting.analysis.statistics import LEVEL
from polsweep.reporting.wording import label, mean_and_spread, number, setting, title
from polsweep.support.phrases import listed

_MOST_CLASS_COLUMNS, _MOST_TRIALS = 16, 20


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
    return title(row) + " †" * bool(row["cut_short"]) + (f" (= {row['same_as']})" if pd.notna(row["same_as"]) else "")


def _span(counts: set[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def budget(results: Results, protocol: str | None = None) -> str:
    """For a caption, so that a table that is copied alone still says it."""
    runs = [run for run in results.records if run.shows("test") and protocol in (None, run.arm.protocol)]
    items = {"pixel": "pixels", "image": "patches"}.get(results.manifest.task, "tiles")
    text = ""
    if epochs := {run.settings["train.epochs"] for run in runs if "train.epochs" in run.settings}:
        text += f" The budget is {_span(epochs)} epoch{'s' * (epochs != {1})}."
    if sizes := {run.config["items"]["test"] for run in runs if run.subsampled}:
        sampled = dict.fromkeys(run.arm.title for run in runs if run.subsampled)
        which = "" if all(run.subsampled for run in runs) else f" in the case of {listed(sampled)}"
        text += f" Tested on a seeded subsample of {_span(sizes)} {items}{which}."
    return text


def _limits(results: Results, summary: pd.DataFrame) -> str:
    return budget(results) + " † Cut short by a time limit." * bool(summary["cut_short"].any())


def _count(value: Any) -> str:
    return "–" if pd.isna(value) else f"{value:,}"


def scores(results: Results, summary: pd.DataFrame) -> Printed:
    task = results.manifest.task
    names = [name for name in EACH_EPOCH[task] + AT_THE_END[task] if name != "loss"]
    names = names[:1] + [name for name in names[1:] if summary[f"test_{name}_mean"].notna().any()]
    rivals = [arm.protocol for arm in results.manifest.arms if arm.stage != "control" and arm.role != "finalist"]
    is_contest = len(rivals) > len(set(rivals))
    rows = [
        [_marked(row), *[_count(row["rank"])] * is_contest]
        + [str(row["runs"]) + f" of {row['planned_runs']}" * (row["runs"] < row["planned_runs"])]
        + [mean_and_spread(row, f"test_{name}") for name in names]
        for row in summary.to_dict("records")
    ]
    caption = "Test scores: mean ± standard deviation over seeds." + _limits(results, summary)
    caption += " A rank orders the means of complete arms, whether or not they differ for real." * is_contest
    return Printed("summary", "summary", caption, ["Arm", *["Rank"] * is_contest, "Seeds", *map(label, names)], rows)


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
        for row in summary.to_dict("records")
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
        effect, low, high = (number(row[name], results.metric, signed=True) for name in ("effect", "low", "high"))
        interval = "–" if pd.isna(row["low"]) else f"{low} to {high}"
        rows.append([title(row), effect, interval, row["verdict"], row["note"] if pd.notna(row["note"]) else ""])
    caption = f"Each arm minus its base in test {label(results.metric)}, paired by seed and split."
    if count := table["low"].count():
        caption += f" The intervals allow for seeds and for spatial correlation, and all {count} hold together"
        caption += f" at {LEVEL:.0%}."
    caption += budget(results)
    return Printed("effects", "effects", caption, ["Arm", "Effect", "Interval", "Verdict", "Note"], rows, (0, 3, 4))


def leakage(table: pd.DataFrame) -> Printed:
    columns = [
        "train_items",
        "val_items",
        "test_items",
        "overlap",
        "val_overlap",
        "nearest_distance",
        "median_distance",
    ]
    rows = [
        [title(row), row["kind"], *(_count(row[name]) for name in columns[:3])]
        + [number(row[name]) for name in columns[3:5]]
        + [number(row[name], "") for name in columns[5:]]
        for row in table[table["stage"] != "control"].drop_duplicates(["protocol", *columns]).to_dict("records")
    ]
    header = ["Arm", "Split", "Training", "Validation", "Test", "Overlap with training (%)", "With validation (%)"]
    header += ["Nearest (px)", "Median (px)"]
    caption = (
        "The share of test patches that share a pixel with a training or a validation patch, filters included, and "
        "their distance to training data. An arm with the same figures as an earlier one is left out."
    )
    return Printed("leakage", "leakage", caption, header, rows, (0, 1))


def per_class(results: Results, tables: dict[str, pd.DataFrame]) -> list[Printed]:
    printed, classes, summary = [], tables["classes"], tables["summary"].set_index(["protocol", "arm"])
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
        tested = classes[classes["part"] == "test"]
        recalls = [tested[tested["run_id"].isin(arm.run_ids)].groupby("class")["recall"].mean() for arm in shown]
        rows = [
            [f"{entry['value']}: {entry['name']}", *(number(recall.get(entry["value"])) for recall in recalls)]
            for entry in first.config["classes"]
        ]
        for statistic, prefix in (("mean", ""), ("std", "STD of ")):
            for name in ("oa", "aa", "kappa"):
                values = (summary.at[(protocol, arm.name), f"test_{name}_{statistic}"] for arm in shown)
                rows.append([prefix + label(name), *map(number, values)])
        caption = (
            "Test accuracy of each class (%), as a mean over seeds" + f", under {protocol}" * (protocol != MAIN) + "."
        )
        caption += f" The first {len(shown)} of {len(arms)} arms." * (len(shown) < len(arms))
        caption += budget(results, protocol)
        headings = [arm.name + " †" * bool(summary.at[(protocol, arm.name), "cut_short"]) for arm in shown]
        caption += " † Cut short by a time limit." * any(heading.endswith(" †") for heading in headings)
        name = "classes" + f"-{place}" * (place > 1)
        printed.append(Printed(name, "classes", caption, ["Class", *headings], rows))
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
    caption = f"The best {len(best)} of {len(table)} trials."
    caption += " A pruned trial's score is from part of its training, so it ranks below every finished one."
    header = ["Trial", "Status", "Epochs", *map(label, manifest.objectives), *study.space]
    return Printed("trials", "trials", caption, header, rows, (1,))


def importance(table: pd.DataFrame) -> Printed:
    rows = [[row["key"], number(100 * row["importance"])] for row in table.to_dict("records")]
    return Printed("importance", "importance", "The importance of each searched key.", ["Key", "Share (%)"], rows)


def troubles(runs: pd.DataFrame) -> Printed:
    troubled = runs[runs["status"].isin(["diverged", "failed"]) | runs["cut_short"]].to_dict("records")
    rows = [[row["run_id"], title(row), str(row["seed"]), row["status"], row["reason"]] for row in troubled]
    caption = "Runs that did not train to their end."
    return Printed("troubles", "runs", caption, ["Run", "Arm", "Seed", "Status", "Reason"], rows, (0, 1, 3, 4))
