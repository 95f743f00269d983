"""Metrics and numbers as people read them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from polsweep.records.manifest import arm_title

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
    if part in ("train", "val", "test"):
        return f"{ {'train': 'training', 'val': 'validation', 'test': 'test'}[part] } {_NAMES.get(name, name)}"
    return _NAMES.get(metric, metric)


def number(value: Any, metric: str = "oa", signed: bool = False) -> str:
    """Return a percentage with two decimals, any other number with three figures, and a dash for a missing one."""
    if pd.isna(value):
        return "–"
    form = ",.0f" if abs(value) >= 1000 else ".3g"
    if label(metric).endswith("(%)"):
        form = ".2f"
    return format(value, f"+{form}" if signed else form).replace("-", "−")


def interval(row: Mapping[Any, Any], prefix: str, metric: str, signed: bool = False) -> str:
    """Return '1.20 to 3.40' from a row's columns `low` and `high` with that prefix, or a dash if it has none."""
    low, high = (number(row[prefix + end], metric, signed) for end in ("low", "high"))
    return "–" if pd.isna(row[prefix + "low"]) else f"{low} to {high}"


def mean_and_spread(row: Mapping[Any, Any], metric: str) -> str:
    """Return '98.12 ± 0.31' from a summary's row, without the spread for one run."""
    mean, std = row[f"{metric}_mean"], row[f"{metric}_std"]
    return number(mean, metric) + ("" if pd.isna(std) else f" ± {number(std, metric)}")


def setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def title(row: Mapping[Any, Any]) -> str:
    return arm_title(row["arm"], row["protocol"])


def numbered(name: str, number: int) -> str:
    """Return the file name of one of several figures or tables of a kind: `maps`, `maps-2`, and so on."""
    return name if number == 1 else f"{name}-{number}"
