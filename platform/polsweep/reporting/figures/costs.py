"""The figure of each arm's score against what it costs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FormatStrFormatter, LogLocator, NullFormatter

from polsweep.config.objectives import sign
from polsweep.records.manifest import MAIN
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures.canvas import COLOURS, GREY, Plot, legend, panels
from polsweep.reporting.wording import label, row_of

_MOST_ARMS = 20
_COSTS = {"parameters": "real parameters", "flops": "FLOPs of a forward pass", "seconds": "seconds of a run"}
_DISC = {"boxstyle": "circle,pad=0.2", "edgecolor": "white", "linewidth": 0.5}
_NUMBER = {"color": "white", "size": 6.5, "ha": "center", "va": "center"}


def unbeaten(costs: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """Return the indices of the arms that score above every cheaper one, from the cheapest to the best.

    Example:
        >>> unbeaten(np.array([5, 1, 3, 9]), np.array([80, 70, 60, 80])).tolist()
        [1, 0]
    """
    order = np.lexsort([-merits, costs])
    best_so_far = np.maximum.accumulate(merits[order])
    return order[np.diff(best_so_far, prepend=-np.inf) > 0]


def score_by_cost(board: Leaderboard, summary: pd.DataFrame) -> Iterator[Plot]:
    """Yield the main protocol's scores against size, work and time, if its ranked arms differ much in size."""
    metric = board.results.metric
    arms = [arm for arm in board.scored(MAIN) if arm.role != "control" and board.rank(arm)][:_MOST_ARMS]
    rows = pd.DataFrame([row_of(summary, arm) for arm in arms])
    if len(arms) < 3 or not rows["parameters"].max() > 2 * rows["parameters"].min():
        return
    # A model without weights, such as the SVM, has no place on a logarithmic axis.
    known = {cost: rows[rows[cost].astype(float) > 0] for cost in _COSTS}
    known = {cost: some for cost, some in known.items() if len(some)}
    figure, axes = panels(len(known), 3, 2.7 + 0.17 * -(-len(arms) // 4), sharey=True)
    for axis, (cost, some) in zip(axes, known.items(), strict=True):
        costs, scores = some[cost].to_numpy(float), some[f"test_{metric}_mean"].to_numpy(float)
        front = unbeaten(costs, sign(metric) * scores)
        axis.step(costs[front], scores[front], where="post", color=COLOURS[0], linewidth=0.8)
        axis.update_datalim(np.column_stack([costs, scores]))
        # The better ranked are drawn last, and so lie on top.
        for place, rank in reversed(list(enumerate(some["rank"]))):
            disc = _DISC | {"facecolor": COLOURS[0] if place in front else GREY}
            axis.text(costs[place], scores[place], f"{rank:.0f}", bbox=disc, **_NUMBER)
        is_log = metric == "mse" and scores.max() > 10 * scores.min() > 0
        axis.set(xlabel=_COSTS[cost], xscale="log", yscale="log" if is_log else "linear")
        axis.margins(0.08)
        if costs.max() < 30 * costs.min():
            axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.xaxis.set_major_formatter(FormatStrFormatter("%g") if cost == "seconds" else EngFormatter(sep=""))
        axis.xaxis.set_minor_formatter(NullFormatter())
    axes[0].set_ylabel(f"test {label(metric)}")
    legend(figure, [f"{board.rank(arm)}  {arm.name}" for arm in arms], [Line2D([], [], linestyle="")] * len(arms))
    caption = "Each arm's mean score against its cost, by its rank. The line joins those that no cheaper arm matches."
    yield Plot("cost", caption, figure)
