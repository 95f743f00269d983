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
from polsweep.reporting.analysis.choice import finalist_means
from polsweep.reporting.analysis.effects import effect_rows, own_intervals
from polsweep.reporting.analysis.importance import importances
from polsweep.reporting.analysis.leakage import mean_leakage, missing_classes, pooled_items
from polsweep.reporting.analysis.pooling import seed_metrics
from polsweep.reporting.analysis.published import published_rows
from polsweep.reporting.analysis.ranks import ArmKey, arm_ranks, pair_rows, tied_groups
from polsweep.reporting.analysis.scenes import scene_rows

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
    """Return the schema's columns, typed even when empty, then any others."""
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
        # One fold need not test every class. The table `leakage` says whether all of them together do.
        untested = record.config["missing"]["test"] if record.fold is None else []
        missing = {"missing_classes": ", ".join(untested) or None}
        rows.append(
            _run_keys(record) | state | missing | record.trained_with | record.costs | record.metrics | record.settings
        )
    states = _schema("status reason missing_classes source_digest torch_version device") | {
        "cut_short": "bool",
        "subsampled": "bool",
    }
    costs = _schema(whole="trial epochs kept_epoch", real="seconds") | _COSTS
    return _table(rows, _RUN | states | costs | dict.fromkeys(_metrics(results), "float64"))


def _summary(results: Results, ranks: dict[ArmKey, int], pairs: list[Row]) -> pd.DataFrame:
    """Return each arm's figures over its finished seeds, each pooled over its folds."""
    metrics, rows = _metrics(results), []
    groups = {"group": tied_groups(pairs, "verdict"), "scene_group": tied_groups(pairs, "scene_verdict")}
    for arm in results.manifest.arms:
        runs, seeds, key = results.finished(arm), seed_metrics(results, arm).values(), (arm.protocol, arm.name)
        row = _arm_keys(arm) | {"role": arm.role, "changes": json.dumps(arm.changes), "same_as": arm.same_as}
        row |= {"trials": arm.trials, "runs": len(runs), "planned_runs": len(arm.runs)}
        row |= {"seeds": len(seeds), "planned_seeds": len({run.seed for run in arm.runs})}
        row |= {"cut_short": sum(run.cut_short for run in runs), "subsampled": any(run.subsampled for run in runs)}
        row["self_trained"] = any(run.is_self_trained for run in runs)
        row |= {"rank": ranks.get(key)} | {name: letters.get(key) for name, letters in groups.items()}
        for name in metrics:
            if values := [found[name] for found in seeds if name in found]:
                row |= {f"{name}_mean": np.mean(values), f"{name}_std": np.std(values, ddof=1) if values[1:] else None}
        if runs:
            known = next((record for record in runs if record.costs["parameters"]), runs[0])
            row |= {name: known.costs.get(name) for name in _COSTS}
            for name in ("seconds", "epochs"):
                row[name] = pd.Series([record.costs[name] for record in runs], dtype=float).mean()
        rows.append(row | own_intervals(results, arm))
    facts = _schema(
        "role changes same_as group scene_group",
        "trials runs planned_runs seeds planned_seeds cut_short rank",
        "epochs seconds low high scene_low scene_high",
    )
    facts["self_trained"] = "bool"
    figures = {f"{name}_{statistic}": "float64" for name in metrics for statistic in ("mean", "std")}
    return _table(rows, _ARM | facts | _COSTS | figures)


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
    """Return what each tested arm's splits hold, and how much they leak over all its runs."""
    rows = []
    for arm in results.manifest.arms:
        by_seed: dict[int, list[Row]] = {}
        for record in results.runs(arm) if arm.tested else ():
            by_seed.setdefault(record.seed, []).append(record.config)
        if not by_seed:
            continue
        first = next(iter(by_seed.values()))
        row = _arm_keys(arm) | {"kind": first[0]["settings"]["split"]["kind"]}
        row["cut_classes"] = ", ".join(first[0].get("cut_classes", ())) or None
        for part, count in pooled_items(first).items():
            names = dict.fromkeys(name for folds in by_seed.values() for name in missing_classes(folds)[part])
            row |= {f"{part}_items": count, f"{part}_missing": ", ".join(names) or None}
        rows.append(row | mean_leakage([config for folds in by_seed.values() for config in folds]))
    parts = _schema("train_missing val_missing test_missing cut_classes", "train_items val_items test_items")
    measures = "overlap val_overlap in_trained_field nearest_distance median_distance"
    return _table(rows, _ARM | _schema("kind", real=measures) | parts)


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
        means = finalist_means(results, study)
        for trial in study.trials:
            row: Row = {"arm": manifest.tuned_arm(study), "trial": trial.number, "run_id": trial.run_id}
            row |= {"rank": places.get(trial.number), "epochs": trial.epochs, "pareto": trial.number in front}
            row["status"] = trial.state if trial.scores else statuses.get(trial.run_id)
            row["chosen"] = choice is not None and choice.winner == trial.run_id
            row["finalist_mean"] = means.get(trial.run_id)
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
    judged = _schema("verdict scene_verdict note", "seeds cells", "effect low high scene_low scene_high")
    ranks = arm_ranks(results)
    pairs = pair_rows(results, ranks)
    summary, classes = _summary(results, ranks, pairs), _classes(results)
    published = _ARM | _schema("metric flags unsound", real="published ours")
    return {
        "summary": summary,
        "effects": _table(effect_rows(results), _ARM | _schema("metric") | judged),
        "pairs": _table(pairs, _schema("protocol arm other") | judged),
        "leakage": _leakage(results),
        "runs": _runs(results),
        "epochs": _epochs(results),
        "classes": classes,
        "scenes": _table(scene_rows(results), _ARM | _schema("scene metric", "seeds units", "mean std")),
        "distances": _distances(results),
        "trials": _trials(results),
        "importance": _importance(results),
        "published": _table(published_rows(results, summary), published),
    }
