"""The result tables. docs/results.md describes their columns."""

import json
from typing import Any

import numpy as np
import pandas as pd

from polsweep.reporting.manifest import Manifest
from polsweep.reporting.records import Record
from polsweep.training.metrics import per_class

METRICS = [f"{part}_{name}" for part in ("val", "test") for name in ("oa", "aa", "kappa", "f1", "loss")]
_KEYS = {"run_id": "str", "stage": "str", "arm": "str", "seed": "int64"}


def _keys(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _KEYS}


def _table(rows: list[dict[str, Any]], schema: dict[str, str]) -> pd.DataFrame:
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


def runs_table(records: list[Record]) -> pd.DataFrame:
    rows = [
        _keys(record) | {"status": record.status, "reason": record.reason, "trial": record.trial}
        | record.costs | record.metrics | record.settings
        for record in records
    ]  # fmt: skip
    counts = {"trial": "Int64", "epochs": "int64", "kept_epoch": "Int64", "seconds": "float64", "parameters": "Int64"}
    return _table(rows, _KEYS | {"status": "str", "reason": "str"} | counts | dict.fromkeys(METRICS, "float64"))


def epochs_table(records: list[Record]) -> pd.DataFrame:
    rows = [_keys(record) | epoch for record in records for epoch in record.history]
    return _table(rows, _KEYS | {"epoch": "int64"} | dict.fromkeys(["seconds", "lr", "train_loss"], "float64"))


def classes_table(records: list[Record]) -> pd.DataFrame:
    rows = []
    for record in records:
        for part, counts in record.result.confusion.items() if record.result else ():
            confusion = np.array(counts)
            columns = {"support": confusion.sum(1), **per_class(confusion)}
            for index, entry in enumerate(record.config["classes"] if record.shows(part) else ()):
                scores = {name: values[index] for name, values in columns.items()}
                rows.append(_keys(record) | {"part": part, "class": entry["value"], "name": entry["name"]} | scores)
    labels = {"part": "str", "class": "int64", "name": "str", "support": "int64"}
    return _table(rows, _KEYS | labels | dict.fromkeys(["recall", "precision", "f1"], "float64"))


def trials_table(manifest: Manifest, records: list[Record]) -> pd.DataFrame:
    status = {record.run_id: record.status for record in records}
    rows = [
        {
            "trial": trial.number,
            "run_id": trial.run_id,
            "status": trial.state if trial.score is not None else status.get(trial.run_id, "unfinished"),
            "epochs": trial.epochs,
            "score": trial.score,
        }
        | trial.point
        for trial in manifest.trials
    ]
    return _table(rows, {"trial": "int64", "run_id": "str", "status": "str", "epochs": "int64", "score": "float64"})


def summary_table(manifest: Manifest, runs: pd.DataFrame) -> pd.DataFrame:
    """A row for each arm, over its finished runs. An arm that equals another repeats that one's figures."""
    finished = runs[runs["status"] == "finished"].groupby("arm")
    metrics = [name for name in runs.columns if name.startswith(("val_", "test_")) and name != "test_seconds"]
    statistics = finished[metrics].agg(["mean", "std"])
    statistics.columns = ["_".join(pair) for pair in statistics.columns]
    statistics = statistics.join(
        finished.agg(runs=("seed", "size"), parameters=("parameters", "max"), seconds=("seconds", "mean"))
    )
    figures = statistics.to_dict("index")
    rows = [
        {"stage": arm.stage, "arm": arm.name, "changes": json.dumps(arm.changes), "same_as": arm.same_as, "runs": 0}
        | figures.get(arm.same_as or arm.name, {})
        for arm in manifest.arms
    ]
    labels = dict.fromkeys(["stage", "arm", "changes", "same_as"], "str") | {"runs": "int64", "parameters": "Int64"}
    return _table(rows, labels | {name: "float64" for name in statistics.columns if name not in labels})


def build_tables(manifest: Manifest, records: list[Record]) -> dict[str, pd.DataFrame]:
    runs = runs_table(records)
    return {
        "summary": summary_table(manifest, runs),
        "runs": runs,
        "epochs": epochs_table(records),
        "classes": classes_table(records),
        "trials": trials_table(manifest, records),
    }
