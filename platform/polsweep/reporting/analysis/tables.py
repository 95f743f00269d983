"""The result tables. docs/results.md describes their columns."""

import json
from typing import Any

import numpy as np
import pandas as pd

from polsweep.config.objectives import AT_THE_END, EACH_EPOCH
from polsweep.records.manifest import Arm
from polsweep.records.metrics import per_class
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.records.standings import pareto_front, ranked
from polsweep.reporting.analysis.effects import effect_rows
from polsweep.reporting.analysis.importance import importances
from polsweep.reporting.analysis.leakage import mean_leakage
from polsweep.reporting.analysis.ranks import arm_ranks
from polsweep.reporting.render.published import published_rows

Row = dict[str, Any]
_COSTS = {
    "parameters": "Int64",
    "paper_parameters": "Int64",
    "flops": "Int64",
    "memory_mib": "float64",
    "inference_ms": "float64",
}


def _schema(text: str = "", whole: str = "", real: str = "") -> dict[str, str]:
    return {
        name: kind for kind, names in (("str", text), ("Int64", whole), ("float64", real)) for name in names.split()
    }


_RUN = _schema("run_id stage protocol arm", "seed fold")
_ARM = _schema("stage protocol arm")


def _arm_keys(arm: Arm) -> Row:
    return {"stage": arm.stage, "protocol": arm.protocol, "arm": arm.name}


def _run_keys(record: Record) -> Row:
    return {"run_id": record.run_id, "seed": record.seed, "fold": record.fold, **_arm_keys(record.arm)}


def _table(rows: list[Row], schema: dict[str, str]) -> pd.DataFrame:
    """The schema's columns, typed even when empty, then any others."""
    frame = pd.DataFrame(rows)
    others = [name for name in frame.columns if name not in schema]
    frame = frame.reindex(columns=[*schema, *others]).astype(schema)
    for name in others:
        values = [row.get(name) for row in rows]
        kinds = {type(value) for value in values if value is not None}
        if kinds == {int}:
            frame[name] = pd.array(values, "Int64")
        elif not (kinds <= {int, float} or kinds in ({str}, {bool})):
            # Parquet wants one type in a column.
            frame[name] = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    return frame


def _metrics(results: Results) -> list[str]:
    task = results.manifest.task
    known = [f"{part}_{name}" for part in ("val", "test") for name in EACH_EPOCH[task] + AT_THE_END[task]]
    return known + sorted({name for record in results.records for name in record.metrics}.difference(known))


def _runs(results: Results) -> pd.DataFrame:
    rows = []
    for record in results.records:
        state: Row = {
            "status": record.status,
            "reason": record.reason,
            "cut_short": record.cut_short,
            "subsampled": record.subsampled,
            "trial": record.trial,
        }
        missing = {"missing_classes": ", ".join(record.config["missing"]["test"]) or None}
        rows.append(
            _run_keys(record) | state | missing | record.trained_with | record.costs | record.metrics | record.settings
        )
    states = _schema("status reason missing_classes source_digest torch_version device") | {
        "cut_short": "bool",
        "subsampled": "bool",
    }
    costs = _schema(whole="trial epochs kept_epoch", real="seconds") | _COSTS
    return _table(rows, _RUN | states | costs | dict.fromkeys(_metrics(results), "float64"))


def _summary(results: Results) -> pd.DataFrame:
    """Over each arm's finished runs."""
    metrics, ranks, rows = _metrics(results), arm_ranks(results), []
    for arm in results.manifest.arms:
        runs = results.finished(arm)
        row = _arm_keys(arm) | {"changes": json.dumps(arm.changes), "same_as": arm.same_as, "runs": len(runs)}
        row |= {"planned_runs": len(arm.run_ids), "cut_short": sum(record.cut_short for record in runs)}
        row |= {"subsampled": any(record.subsampled for record in runs), "rank": ranks.get((arm.protocol, arm.name))}
        for name in metrics:
            if values := [record.metrics[name] for record in runs if name in record.metrics]:
                row |= {f"{name}_mean": np.mean(values), f"{name}_std": np.std(values, ddof=1) if values[1:] else None}
        if runs:
            known = next((record for record in runs if record.costs["parameters"]), runs[0])
            row |= {name: known.costs.get(name) for name in _COSTS}
            for name in ("seconds", "epochs"):
                row[name] = pd.Series([record.costs[name] for record in runs], dtype=float).mean()
        rows.append(row)
    figures = {f"{name}_{statistic}": "float64" for name in metrics for statistic in ("mean", "std")}
    return _table(
        rows, _ARM | _schema("changes same_as", "runs planned_runs cut_short rank", "epochs seconds") | _COSTS | figures
    )


def _epochs(results: Results) -> pd.DataFrame:
    rows = [keys | epoch for record in results.records for keys in [_run_keys(record)] for epoch in record.history]
    return _table(rows, _RUN | _schema(whole="epoch", real="seconds lr train_loss"))


def _classes(results: Results) -> pd.DataFrame:
    rows = []
    for record in results.records:
        for part, matrices in record.result.confusion.items() if record.result else ():
            if "classes" in matrices and record.shows(part):
                confusion, keys = np.array(matrices["classes"]), _run_keys(record) | {"part": part}
                columns = {"support": confusion.sum(1), **per_class(confusion)}
                for entry, *values in zip(record.config["classes"], *columns.values(), strict=True):
                    rows.append(
                        keys
                        | {"class": entry["value"], "name": entry["name"]}
                        | dict(zip(columns, values, strict=True))
                    )
    return _table(rows, _RUN | _schema("part name", "class support", "recall precision f1"))


def _leakage(results: Results) -> pd.DataFrame:
    """Means over each arm's seeds."""
    rows = []
    for arm in results.manifest.arms:
        if configs := [record.config for record in results.runs(arm)]:
            row = _arm_keys(arm) | {"kind": configs[0]["settings"]["split"]["kind"]}
            for part in ("train", "val", "test"):
                names = dict.fromkeys(name for config in configs for name in config["missing"][part])
                row |= {f"{part}_items": configs[0]["items"][part], f"{part}_missing": ", ".join(names) or None}
            rows.append(row | mean_leakage(results.runs(arm)))
    parts = _schema("train_missing val_missing test_missing", "train_items val_items test_items")
    return _table(rows, _ARM | _schema("kind", real="overlap val_overlap nearest_distance median_distance") | parts)


def _distances(results: Results) -> pd.DataFrame:
    rows = [
        _run_keys(record) | {"distance": start, "units": count, "score": total / count}
        for record in results.records
        if record.shows("test") and record.result and (tally := record.result.by_distance)
        for start, count, total in zip(tally["group"], tally["count"], tally["sum"], strict=True)
    ]
    return _table(rows, _RUN | _schema(whole="distance units", real="score"))


def _trials(results: Results) -> pd.DataFrame:
    manifest, statuses, rows = results.manifest, {record.run_id: record.status for record in results.records}, []
    for study in manifest.studies:
        places = {trial.number: place for place, trial in enumerate(ranked(study.trials, manifest.objectives), 1)}
        front, choice = pareto_front(study.trials, manifest.objectives), study.choice
        for trial in study.trials:
            row: Row = {"arm": manifest.tuned_arm(study), "trial": trial.number, "run_id": trial.run_id}
            row |= {"rank": places.get(trial.number), "epochs": trial.epochs, "pareto": trial.number in front}
            row["status"] = trial.state if trial.scores else statuses.get(trial.run_id)
            row["chosen"] = choice is not None and choice.winner == trial.run_id
            row["finalist_mean"] = choice.means.get(trial.run_id) if choice else None
            rows.append(row | dict(zip(manifest.objectives, trial.scores or (), strict=False)) | trial.point)
    schema = _schema("arm run_id status", "trial rank epochs", " ".join([*manifest.objectives, "finalist_mean"]))
    return _table(rows, schema | {"pareto": "bool", "chosen": "bool"})


def _importance(results: Results) -> pd.DataFrame:
    manifest = results.manifest
    rows = [
        {"arm": manifest.tuned_arm(study), "key": key, "importance": share}
        for study in manifest.studies
        for key, share in importances(study, manifest.objectives).items()
    ]
    return _table(rows, _schema("arm key", real="importance"))


def build_tables(results: Results) -> dict[str, pd.DataFrame]:
    effects = _ARM | _schema("metric verdict note", "seeds cells seeds_needed", "effect low high")
    summary, classes = _summary(results), _classes(results)
    published = _ARM | _schema("metric flags unsound", real="published ours")
    return {
        "summary": summary,
        "effects": _table(effect_rows(results), effects),
        "leakage": _leakage(results),
        "runs": _runs(results),
        "epochs": _epochs(results),
        "classes": classes,
        "distances": _distances(results),
        "trials": _trials(results),
        "importance": _importance(results),
        "published": _table(published_rows(results, summary, classes), published),
    }
