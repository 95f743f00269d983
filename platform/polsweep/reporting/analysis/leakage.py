"""What the splits of an arm's runs add up to: their sizes, the classes that they lack, and their overlap.

A `survey` is what a run's `config.json` says of its split.
"""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from polsweep.records.run_record import Record

Survey = dict[str, Any]


def pooled_items(folds: list[Survey]) -> dict[str, int]:
    """Return the number of items that one fold trains and validates on, and that a seed's `folds` test in all."""
    items = {part: round(fmean(fold["items"][part] for fold in folds)) for part in ("train", "val")}
    return items | {"test": sum(fold["items"]["test"] for fold in folds)}


def missing_classes(folds: list[Survey]) -> dict[str, list[str]]:
    """Return the classes that each part of one seed lacks.

    Under folds, a class is untested if no fold tests it, and untrained if a fold that tests it has none to train on.
    """
    if len(folds) == 1:
        return folds[0]["missing"]
    lacking = [fold["missing"] for fold in folds]
    return {
        "train": list(dict.fromkeys(name for each in lacking for name in each["train"] if name not in each["test"])),
        "val": lacking[0]["val"],
        "test": [name for name in lacking[0]["test"] if all(name in each["test"] for each in lacking)],
    }


def mean_leakage(surveys: list[Survey]) -> dict[str, float]:
    """Return each measure of leakage over the test items of all the runs that have it."""
    means = {}
    for name in dict.fromkeys(name for survey in surveys for name in survey["leakage"]):
        having = [survey for survey in surveys if name in survey["leakage"]]
        values = [survey["leakage"][name] for survey in having]
        if name == "nearest_distance" or len(set(values)) == 1:
            means[name] = min(values)
        else:
            means[name] = fmean(values, [survey["items"]["test"] for survey in having])
    return means


def runs_leak_more(ours: list[Record], theirs: list[Record]) -> bool:
    """Return whether our runs leak more than theirs. The buffer of folds and blocks covers every arm's patches."""
    if all("split.buffer" in run.settings for run in ours):
        return False
    return leaks_more(*(mean_leakage([run.config for run in runs]) for runs in (ours, theirs)))


def leaks_more(ours: Mapping[str, float], theirs: Mapping[str, float]) -> bool:
    """Return whether more of our test patches than of theirs overlap a patch that was learnt from, as printed."""
    # Overlap with validation patches counts only where it exceeds that with training patches.
    for names in (["overlap"], ["overlap", "val_overlap"]):
        own, other = (max(found.get(name, 0) for name in names) for found in (ours, theirs))
        if round(own, 1) > round(other, 1) or own > other == 0:
            return True
    return False
