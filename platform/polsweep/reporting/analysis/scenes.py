"""The `scenes` table: each arm's score on each scene of a job that has several."""

from typing import Any

import numpy as np

from polsweep.records.results import Results
from polsweep.records.run_record import Record


def scene_rows(results: Results) -> list[dict[str, Any]]:
    """Return a row for each tested arm and scene, with the main test score's mean and spread over the seeds."""
    rows = []
    for arm in results.manifest.arms:
        by_seed = [_pooled(folds) for folds in results.whole_seeds(arm).values() if arm.tested]
        for scene in sorted({scene for tallies in by_seed for scene in tallies}):
            sums, counts = np.array([tallies[scene] for tallies in by_seed if scene in tallies]).T
            scores = sums / counts
            row: dict[str, Any] = {"stage": arm.stage, "protocol": arm.protocol, "arm": arm.name, "scene": scene}
            row |= {"metric": f"test_{results.metric}", "seeds": len(scores), "units": round(counts.mean())}
            rows.append(row | {"mean": scores.mean(), "std": scores.std(ddof=1) if len(scores) > 1 else None})
    return rows


def _pooled(folds: list[Record]) -> dict[str, np.ndarray]:
    """Return by scene the sum of the test units' scores and their number, over one seed's runs."""
    tallies: dict[str, np.ndarray] = {}
    for run in folds:
        if run.result and (tally := run.result.by_scene):
            for number, total, count in zip(tally["group"], tally["sum"], tally["count"], strict=True):
                name = run.config["scenes"][int(number)]
                tallies[name] = tallies.get(name, 0) + np.array([total, count])
    return tallies
