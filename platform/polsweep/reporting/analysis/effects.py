"""The `effects` table: each arm against the base of its protocol. And the interval of an arm's own score."""

from typing import Any

import numpy as np

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.statistics import Estimate, shared_base_level
from polsweep.reporting.analysis.verdicts import ONE_SEED, difference, scores_of, too_little_data

# An interval from fewer trainings may be narrow by luck.
_FEWEST_SEEDS_FOR_PRECISION = 3


def effect_rows(results: Results) -> list[dict[str, Any]]:
    """Return a row for each arm and control. A protocol's arms are one family of comparisons, its controls another."""
    rows = []
    for protocol, base in results.manifest.bases().items():
        # Beaten finalists are no ablation: they were picked for being like the base.
        for role in ("arm", "control"):
            family = [arm for arm in results.manifest.arms if (arm.protocol, arm.role) == (protocol, role)]
            differences = [difference(results, arm, base) for arm in family]
            judged = [
                each.estimate
                for arm, each in zip(family, differences, strict=True)
                if each.estimate and not arm.same_as
            ]
            levels = [shared_base_level(judged, on_new_ground) for on_new_ground in (True, False)]
            for arm, found in zip(family, differences, strict=True):
                keys = {"protocol": protocol, "arm": arm.name, "stage": arm.stage, "metric": f"test_{results.metric}"}
                rows.append(keys | found.columns(results, *levels))
    return rows


def own_intervals(results: Results, arm: Arm) -> dict[str, float]:
    """Return the intervals of the arm's own main test score, on new ground and on this scene, if it can have any."""
    seeds = list(results.whole_seeds(arm).values())
    if not arm.tested or too_little_data(seeds):
        return {}
    estimate = Estimate.of(*scores_of(seeds))
    found: dict[str, float] = {}
    value = estimate.value
    for prefix, margin in (("", estimate.margin()), ("scene_", estimate.scene_margin())):
        low, high = max(value - margin, 0), value + margin
        if results.metric == "oa" and 0 < value < 100:
            # Taken on the scale of log odds, since an accuracy near 100 can fall farther than it can rise.
            factor = np.exp(min(100 * margin / (value * (100 - value)), 50))
            low, high = (100 * odds / (1 + odds) for odds in np.array([1 / factor, factor]) * value / (100 - value))
        found |= {f"{prefix}low": float(low), f"{prefix}high": float(high)}
    return found


def needs_more_seeds(results: Results, precision: float) -> bool:
    """Return whether an arm's interval on this scene has a half-width over `precision`.

    Controls count only in a job without other arms. A comparison that more seeds cannot bring about does not count.
    """
    rows = effect_rows(results)
    for row in [row for row in rows if row["stage"] != "control"] or rows:
        if row["note"] == ONE_SEED:
            return True
        if "scene_low" in row and (
            row["seeds"] < _FEWEST_SEEDS_FOR_PRECISION or row["scene_high"] - row["scene_low"] > 2 * precision
        ):
            return True
    return False
