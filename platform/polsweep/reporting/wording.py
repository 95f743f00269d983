"""Metrics and numbers as people read them."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from polsweep.records.manifest import Arm, arm_title
from polsweep.records.run_record import Record
from polsweep.support.dotted import flatten
from polsweep.support.phrases import listed

_PARTS = {"train": "training", "val": "validation", "test": "test"}
_NAMES = {
    "oa": "OA (%)",
    "aa": "AA (%)",
    "kappa": "κ (%)",
    "f1": "F1 (%)",
    "mse": "MSE",
    "circular_consistency": "Cr. S. (%)",
    "cropped_consistency": "Cropped S. (%)",
    "amplitude_error": "Amplitude error (dB)",
    "phase_error": "Phase error (°)",
    "h_alpha_oa": "H-α OA (%)",
    "h_alpha_f1": "H-α F1 (%)",
    "cameron_oa": "Cameron OA (%)",
    "cameron_f1": "Cameron F1 (%)",
    "circular_error": "Cr. S. (ℓ2)",
    "cropped_error": "Cropped S. (ℓ2)",
    "latent_ratio": "Latent / input",
}


def label(metric: str) -> str:
    """Return 'OA (%)' for `oa`, and 'validation OA (%)' for `val_oa`."""
    part, _, name = metric.partition("_")
    if part in _PARTS:
        return f"{_PARTS[part]} {_NAMES.get(name, name)}"
    return _NAMES.get(metric, metric)


def number(value: Any, metric: str = "oa", signed: bool = False) -> str:
    """Return a percentage with two decimals, any other number with three figures, and a dash for a missing one."""
    if pd.isna(value):
        return "–"
    form = ",.0f" if abs(value) >= 99.95 else ".3g"
    if label(metric).endswith("(%)"):
        form = ".2f"
    elif metric.endswith("mse") and 0 < abs(value) < 99.95:
        form = "#.3g"  # With its trailing zeros, so that the ends of an interval look alike.
    return format(value, f"+{form}" if signed else form).replace("-", "−")


def interval(row: Mapping[Any, Any], prefix: str, metric: str, signed: bool = False) -> str:
    """Return '1.20 to 3.40' from a row's columns `low` and `high` with that prefix, or a dash if it has none."""
    low, high = (number(row[prefix + end], metric, signed) for end in ("low", "high"))
    return "–" if pd.isna(row[prefix + "low"]) else f"{low} to {high}"


def mean_and_spread(row: Mapping[Any, Any], metric: str) -> str:
    """Return '98.12 ± 0.31' from a summary's row, without the spread for one run."""
    mean, std = row[f"{metric}_mean"], row[f"{metric}_std"]
    return number(mean, metric) + ("" if pd.isna(std) else f" ± {number(std, metric)}")


def score_name(metric: str) -> str:
    """Return a metric's name for a sentence, which is its label without the percent sign."""
    return label(metric).removesuffix(" (%)")


def whole_number(value: Any) -> str:
    return "–" if pd.isna(value) else f"{value:,}"


def setting(value: Any) -> str:
    """Return a setting's value. Of a path only the file's name is given, since a report may be passed on."""
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name
    return "null" if value is None else str(value)


def settings(changes: Mapping[str, Any]) -> str:
    """Return dotted changes as 'model.width = 4, train.lr = 0.01'."""
    return ", ".join(f"{key} = {setting(value)}" for key, value in flatten(changes).items())


def scene_name(run: Record) -> str:
    """Return what to call a run's data: its data set, its file, or for a folder such as T3 also the one above."""
    origin = run.config["origin"]
    if origin.get("scenes"):
        return listed(origin["scenes"])
    if origin.get("stack"):
        return f"a stack of {listed(layer['name'] for layer in origin['stack'])}"
    if not origin.get("path"):
        return origin.get("name") or setting(origin.get("dataset") or "a simulated scene")
    path = PurePath(origin["path"])
    return f"{path.parent.name}/{path.name}" if re.fullmatch(r"[STCstc]\d", path.name) else path.name


def row_of(table: pd.DataFrame, arm: Arm) -> dict[Any, Any]:
    """Return an arm's row of a table, or nothing if it has none."""
    places = np.flatnonzero((table["arm"].to_numpy() == arm.name) & (table["protocol"].to_numpy() == arm.protocol))
    return table.iloc[places[0]].to_dict() if len(places) else {}


def title(row: Mapping[Any, Any]) -> str:
    return arm_title(row["arm"], row["protocol"])


def numbered(name: str, number: int) -> str:
    """Return the file name of one of several figures or tables of a kind: `maps`, `maps-2`, and so on."""
    return name if number == 1 else f"{name}-{number}"
