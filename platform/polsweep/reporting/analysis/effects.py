"""The `effects` table: each arm against the base of its protocol, with a verdict in words."""

from typing import Any

import numpy as np

from polsweep.config.objectives import sign
from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.leakage import leaks_more, mean_leakage
from polsweep.reporting.analysis.statistics import MOST_SEEDS, Scores, paired_effect

NO_VERDICT = "no verdict"


def _scores(arm: list[Record], base: list[Record]) -> tuple[Scores, Scores]:
    tallies = [record.result.by_cell for record in arm + base if record.result and record.result.by_cell]
    cells = np.unique(np.concatenate([tally["group"] for tally in tallies]))
    sums, counts = np.zeros((2, len(tallies), len(cells)))
    for row, tally in enumerate(tallies):
        columns = np.searchsorted(cells, tally["group"])
        sums[row, columns], counts[row, columns] = tally["sum"], tally["count"]
    return Scores(sums[: len(arm)], counts[: len(arm)]), Scores(sums[len(arm) :], counts[len(arm) :])


def _test_of(record: Record) -> str:
    """What decides the test data. Another training share is allowed, so that sampling rates can be compared."""
    settings = record.config["settings"]
    tiles = settings["task"] in ("segmentation", "reconstruction") and settings["data"]["patch_size"]
    split = {key: value for key, value in settings["split"].items() if key != "train"}
    return repr([split, record.config["checksums"].get("mask"), tiles])


def incomparable(runs: list[Record], metric: str) -> str | None:
    """Why these runs' test scores are not of the same thing, if they are not."""
    if len({record.config["labels_digest"] for record in runs}) > 1:
        return "it has another scene or other labels"
    if len({_test_of(record) for record in runs}) > 1:
        return "it is tested on other data, since its split (or the split's buffer) or its tiles differ"
    if metric == "mse" and len({str(record.settings.get("data.amplitude_range")) for record in runs}) > 1:
        return "its amplitude range puts its MSE on another scale"
    return None


def _obstacle(results: Results, arm: Arm, base: Arm, pairs: list[tuple[Record, Record]]) -> str | None:
    """Why the arm cannot be judged, if it cannot."""
    runs = results.runs(arm) + results.runs(base)
    # Leaving a diverged seed out would flatter the arm.
    for status in ("diverged", "failed", "unfinished"):
        if count := sum(record.status == status for record in runs):
            return f"{count} of its or the base's runs {'are ' * (status == 'unfinished')}{status}"
    if any(record.cut_short for record in runs):
        return "a time limit cut its or the base's runs short"
    if difference := incomparable(runs, results.metric):
        return difference
    if leaks_more(mean_leakage(results.runs(arm)), mean_leakage(results.runs(base))):
        return "more of its test patches than of the base's overlap a training or validation patch"
    if len(pairs) < 2:
        return "one seed cannot show how much results vary" if pairs else "it shares no seed with the base"
    if any(len(record.result.by_cell["group"]) < 2 for record in runs if record.result and record.result.by_cell):
        return "the test data lies in one neighbourhood"
    return None


def effect_rows(results: Results) -> list[dict[str, Any]]:
    bases, metric = results.manifest.bases(), f"test_{results.metric}"
    rows, judged = [], []
    for arm in results.manifest.arms:
        base = bases.get(arm.protocol)
        # Beaten finalists are no ablation: they were picked for being like the base.
        if base is None or arm is base or arm.role == "finalist":
            continue
        by_seed = {record.seed: record for record in results.finished(base)}
        pairs = [(record, by_seed[record.seed]) for record in results.finished(arm) if record.seed in by_seed]
        row: dict[str, Any] = {"protocol": arm.protocol, "arm": arm.name, "stage": arm.stage, "metric": metric}
        rows.append(row)
        row |= {"seeds": len(pairs), "verdict": NO_VERDICT, "note": _obstacle(results, arm, base, pairs)}
        if pairs and all(ours.config["labels_digest"] == theirs.config["labels_digest"] for ours, theirs in pairs):
            row["effect"] = float(np.mean([ours.metrics[metric] - theirs.metrics[metric] for ours, theirs in pairs]))
        if arm.run_ids == base.run_ids:
            row |= {"verdict": "identical", "note": "its settings are the base's"}
        elif pairs and all(ours.metrics == theirs.metrics for ours, theirs in pairs):
            row |= {"verdict": "identical", "note": "its changes made no difference at all to the results"}
        elif row["note"] is None:
            judged.append((row, _scores([ours for ours, _ in pairs], [theirs for _, theirs in pairs])))
    for row, scores in judged:
        effect = paired_effect(*scores, comparisons=len(judged))
        most = 100 if results.metric == "oa" else np.inf  # With two seeds, an interval can exceed what is possible.
        row |= {"low": max(effect.estimate - effect.margin, -most), "high": min(effect.estimate + effect.margin, most)}
        row |= {"cells": scores[0].sums.shape[1], "seeds_needed": effect.seeds_needed}
        if effect.resolved:
            row["verdict"] = "better" if effect.estimate * sign(metric) > 0 else "worse"
        else:
            more = f"about {effect.seeds_needed} seeds would resolve a difference of this size"
            beyond = f"{MOST_SEEDS} seeds would not resolve a difference of this size on this test area"
            row |= {"verdict": "not resolved", "note": more if effect.seeds_needed else beyond}
    return rows
