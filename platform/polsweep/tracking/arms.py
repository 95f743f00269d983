"""What MLflow shows of an arm, under the names that its runs use, so that the two can be compared and charted."""

import io
from statistics import fmean
from typing import Any

import pandas as pd

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_folder import Epoch
from polsweep.reporting.render.commands import predict_command
from polsweep.reporting.wording import row_of
from polsweep.support.storage import Place

_EFFECT_NAMES = {"effect": "effect"} | {end: f"effect_{end}" for end in ("low", "high", "scene_low", "scene_high")}


class ArmSummaries:
    """The arms' figures, from the tables of the campaign's `report`."""

    def __init__(self, results: Results, report: Place) -> None:
        self._results = results
        self._summary, self._effects = (
            pd.read_parquet(io.BytesIO((report / f"{name}.parquet").read_bytes())) for name in ("summary", "effects")
        )

    def scores(self, arm: Arm) -> dict[str, float]:
        """Return the arm's numbers in `summary` and `effects`. A mean has the name of what it is the mean of."""
        summary, effect = row_of(self._summary.select_dtypes(["number", "str"]), arm), row_of(self._effects, arm)
        found: dict[str, Any] = {name.removesuffix("_mean"): value for name, value in summary.items()}
        found |= {name: effect[column] for column, name in _EFFECT_NAMES.items() if effect}
        return {name: float(value) for name, value in found.items() if pd.notna(value) and not isinstance(value, str)}

    def tags(self, arm: Arm) -> dict[str, str]:
        """Return the arm's verdicts, its changes as JSON, and the command that uses its models."""
        row = row_of(self._summary, arm) | row_of(self._effects, arm)
        row["predict"] = predict_command(self._results, arm) if arm.role in ("base", "arm") else None
        names = ("role", "changes", "same_as", "verdict", "scene_verdict", "note", "predict")
        return {name: row[name] for name in names if pd.notna(row.get(name))}

    def curves(self, arm: Arm) -> list[Epoch]:
        """Return each epoch's means over those runs of the arm's finished seeds that reached it."""
        histories = [run.history for folds in self._results.whole_seeds(arm).values() for run in folds]
        means = []
        for place in range(max(map(len, histories), default=0)):
            epochs = [history[place] for history in histories if place < len(history)]
            means.append({name: fmean(epoch[name] for epoch in epochs if name in epoch) for name in epochs[0]})
        return means
