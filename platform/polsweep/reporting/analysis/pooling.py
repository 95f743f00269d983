"""A seed's scores, pooled over its folds as if one model had tested them all."""

from statistics import fmean

import numpy as np

from polsweep.records.manifest import Arm
from polsweep.records.metrics import per_class, scores
from polsweep.records.results import Results
from polsweep.records.run_record import Record


def pooled_confusions(runs: list[Record]) -> dict[str, np.ndarray]:
    """Return the sums of the runs' test confusion matrices, by name."""
    sums: dict[str, np.ndarray] = {}
    for run in runs:
        for name, counts in run.result.confusion.get("test", {}).items() if run.result else ():
            sums[name] = sums.get(name, 0) + np.array(counts)
    return sums


def pooled_metrics(folds: list[Record]) -> dict[str, float]:
    """Return one seed's metrics. Validation scores are means, since every fold has the same validation data."""
    if len(folds) == 1:
        return folds[0].metrics
    pooled = {}
    for name in dict.fromkeys(name for run in folds for name in run.metrics):
        having = [run for run in folds if name in run.metrics]
        weights = [_test_units(run) if name.startswith("test_") else 1 for run in having]
        pooled[name] = fmean([run.metrics[name] for run in having], weights)
    for kind, confusion in pooled_confusions(folds).items():
        prefix = "test_" if kind == "classes" else f"test_{kind}_"
        pooled |= {prefix + name: value for name, value in scores(confusion).items() if prefix + name in pooled}
    return pooled


def _test_units(run: Record) -> float:
    return sum(run.result.by_cell["count"]) if run.result and run.result.by_cell else 0


def seed_metrics(results: Results, arm: Arm) -> dict[int, dict[str, float]]:
    """Return the metrics of each of the arm's seeds that has finished."""
    return {seed: pooled_metrics(folds) for seed, folds in results.whole_seeds(arm).items()}


def class_recalls(results: Results, arm: Arm) -> dict[int, float]:
    """Return each tested class's recall by its number, as a mean over the arm's finished seeds."""
    recalls: dict[int, list[float]] = {}
    for folds in results.whole_seeds(arm).values():
        if (confusion := pooled_confusions(folds).get("classes")) is not None:
            for entry, recall in zip(folds[0].config["classes"], per_class(confusion)["recall"], strict=True):
                if not np.isnan(recall):
                    recalls.setdefault(entry["value"], []).append(recall)
    return {value: fmean(found) for value, found in recalls.items()}
