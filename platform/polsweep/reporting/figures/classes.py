"""Confusion matrices."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.pooling import pooled_confusions
from polsweep.reporting.figures.canvas import WIDTH, Plot, panels, plain

_MOST_NAMED = 48
# In a larger matrix, only shares that stand out are written into their cells.
_MOST_FULLY_NUMBERED = 20


def draw_confusion(axis: Any, counts: np.ndarray, names: Sequence[str]) -> None:
    """Draw (classes, classes) counts whose rows are the true classes, each as percentages of its own total."""
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    if len(names) > _MOST_NAMED:
        return
    is_large, labels = len(names) > _MOST_FULLY_NUMBERED, [plain(name, 24) for name in names]
    axis.set_yticks(range(len(names)), labels, fontsize=6 if is_large else 7)
    turned = {"rotation": 90, "fontsize": 6} if is_large else {"rotation": 45, "ha": "right", "fontsize": 7}
    axis.set_xticks(range(len(names)), labels, rotation_mode="default" if is_large else "anchor", **turned)
    for row, column in np.argwhere(shares > (9.5 if is_large else 0.5)):
        share = shares[row, column]
        style = {"fontsize": 5 if is_large else 6.5, "color": "white" if share > 55 else "black"}
        axis.text(column, row, f"{share:.0f}", ha="center", va="center", in_layout=False, **style)


def confusion(results: Results, arm: Arm) -> Iterator[Plot]:
    """Yield the arm's test confusion over its finished seeds, if its task has classes."""
    runs = [run for folds in results.whole_seeds(arm).values() for run in folds]
    if not (classes := runs[0].config["classes"]):
        return
    side = min(2.4 + 0.18 * len(classes), WIDTH - 0.4)
    figure, (axis,) = panels(1, 1, side, side + 0.4)
    draw_confusion(axis, pooled_confusions(runs)["classes"], [entry["name"] for entry in classes])
    axis.set(xlabel="predicted", ylabel="true")
    yield Plot("confusion", f"Test confusion of {arm.title} over all seeds, in percent of each true class.", figure)
