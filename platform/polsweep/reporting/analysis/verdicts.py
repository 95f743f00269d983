"""Setting one arm against another: whether that is fair, by how much they differ, and what that says in words."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from polsweep.config.objectives import sign
from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.leakage import runs_leak_more
from polsweep.reporting.analysis.pooling import pooled_metrics
from polsweep.reporting.analysis.statistics import LEVEL, Estimate, Scores

NO_VERDICT, IDENTICAL, NOT_RESOLVED = "no verdict", "identical", "not resolved"
ONE_SEED = "one seed cannot show how much results vary"
# A seed's runs: one for each fold.
Seeds = list[list[Record]]


@dataclass(frozen=True)
class Difference:
    """An arm minus another in the main test metric, on the seeds that they share.

    It has an `estimate` if it can be judged, and else a `note` that says why not.
    """

    seeds: int
    effect: float | None = None
    estimate: Estimate | None = None
    note: str | None = None
    is_identical: bool = False

    def columns(self, results: Results, level: float = LEVEL, scene_level: float = LEVEL) -> dict[str, Any]:
        """Return the effect, with the intervals and verdicts on new ground and on this scene at those levels."""
        found: dict[str, Any] = {"effect": self.effect, "seeds": self.seeds, "note": self.note}
        if self.estimate is None:
            return found | dict.fromkeys(["verdict", "scene_verdict"], IDENTICAL if self.is_identical else NO_VERDICT)
        most = 100 if results.metric == "oa" else np.inf  # With two seeds, an interval can exceed what is possible.
        margins = {"": self.estimate.margin(level), "scene_": self.estimate.scene_margin(scene_level)}
        margins[""] = max(margins.values())
        for prefix, margin in margins.items():
            low, high = max(self.estimate.value - margin, -most), min(self.estimate.value + margin, most)
            found |= {f"{prefix}low": low, f"{prefix}high": high, f"{prefix}verdict": verdict(low, high, results)}
        if found["scene_verdict"] in ("better", "worse") and _is_within(
            found["scene_low"], found["scene_high"], results
        ):
            found["note"] = "on this scene the difference is real, but within the margin of equivalence"
        return found | {"cells": len(self.estimate.by_field)}


def _is_within(low: float, high: float, results: Results) -> bool:
    return -results.margin <= low <= high <= results.margin and results.margin > 0


def verdict(low: float, high: float, results: Results) -> str:
    if low > 0 or high < 0:
        return "better" if high * sign(results.metric) > 0 else "worse"
    return "equivalent" if _is_within(low, high, results) else NOT_RESOLVED


def scores_of(*arms: Seeds) -> list[Scores]:
    """Return each arm's test scores by seed and field, with the same fields in the same order."""
    runs = [run for seeds in arms for folds in seeds for run in folds]
    cells = np.unique(np.concatenate([_tally(run)["group"] for run in runs]))
    found = []
    for seeds in arms:
        sums, counts = np.zeros((2, len(seeds), len(cells)))
        fold_numbers = np.ones(sums.shape, int)
        for row, folds in enumerate(seeds):
            for run in folds:
                tally = _tally(run)
                columns = np.searchsorted(cells, tally["group"])
                sums[row, columns], counts[row, columns] = tally["sum"], tally["count"]
                fold_numbers[row, columns] = run.fold or 1
        found.append(Scores(sums, counts, fold_numbers))
    return found


def _tally(run: Record) -> dict[str, list[float]]:
    assert run.result is not None and run.result.by_cell is not None
    return run.result.by_cell


def too_little_data(seeds: Seeds) -> str | None:
    """Return why these runs are too few, or tested too little, for an interval, if they are."""
    if sum(map(len, seeds)) < 2:
        return ONE_SEED
    if any(len({cell for run in folds for cell in _tally(run)["group"]}) < 2 for folds in seeds):
        return "the test data lies in one neighbourhood"
    return None


def _test_of(record: Record) -> str:
    """Return what decides the test data. Another training share is allowed, so that sampling rates can be compared."""
    settings = record.config["settings"]
    tiles = settings["task"] in ("segmentation", "reconstruction") and settings["data"]["patch_size"]
    split = {key: value for key, value in settings["split"].items() if key != "train"}
    versions = [record.config["versions"].get(name) for name in ("folds", "test_sample")]
    return repr([split, record.config["checksums"].get("mask"), tiles, versions])


def incomparable(runs: list[Record], metric: str) -> str | None:
    """Return why these runs' test scores are not of the same thing, if they are not."""
    if len({record.config["labels_digest"] for record in runs}) > 1:
        return "it has another scene or other labels"
    if len({_test_of(record) for record in runs}) > 1:
        return "it is tested on other data, since its split (or its buffer or validation fields) or its tiles differ"
    if metric == "mse" and len({str(record.settings.get("data.amplitude_range")) for record in runs}) > 1:
        return "its amplitude range puts its MSE on another scale"
    return None


def _obstacle(results: Results, arm: Arm, other: Arm) -> str | None:
    ours, theirs = results.runs(arm), results.runs(other)
    whose = "the base's" if other.role == "base" else "the other's"
    # Leaving a diverged seed out would flatter the arm.
    for status, words in (("diverged", "diverged"), ("failed", "failed"), ("unfinished", "are unfinished")):
        for owner, runs in ((whose, theirs), ("its", ours)):
            if any(record.status == status for record in runs):
                return f"some of {owner} runs {words}"
    for owner, runs in ((whose, theirs), ("its", ours)):
        if any(record.cut_short for record in runs):
            return f"a time limit cut {owner} runs short"
    if difference := incomparable(ours + theirs, results.metric):
        return difference
    # A control reads less around a pixel than a network does, and is there to be beaten all the same.
    if other.role != "control" and runs_leak_more(ours, theirs):
        return f"more of its test patches than of {whose} overlap a training or validation patch"
    return None


def difference(results: Results, arm: Arm, other: Arm) -> Difference:
    """Return the `arm` minus the `other`, paired by seed and fold."""
    of_arm, of_other = results.whole_seeds(arm), results.whole_seeds(other)
    shared = [seed for seed in of_arm if seed in of_other]
    ours, theirs = [of_arm[seed] for seed in shared], [of_other[seed] for seed in shared]
    pairs = [(pooled_metrics(own), pooled_metrics(base)) for own, base in zip(ours, theirs, strict=True)]
    effect, metric = None, f"test_{results.metric}"
    if pairs and ours[0][0].config["labels_digest"] == theirs[0][0].config["labels_digest"]:
        effect = fmean(own[metric] - base[metric] for own, base in pairs)
    if arm.run_ids == other.run_ids:
        return Difference(len(pairs), effect, note="its settings are the base's", is_identical=True)
    if pairs and all(own == base for own, base in pairs):
        return Difference(
            len(pairs), effect, note="its changes made no difference at all to the results", is_identical=True
        )
    note = _obstacle(results, arm, other)
    if note is None:
        note = too_little_data(ours) or too_little_data(theirs) if pairs else "it shares no seed with the base"
    return Difference(len(pairs), effect, None if note else Estimate.of(*scores_of(ours, theirs)), note)
