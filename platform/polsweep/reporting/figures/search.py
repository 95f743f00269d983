"""Figures of a search."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from polsweep.config.objectives import sign
from polsweep.records.manifest import Manifest, Study
from polsweep.reporting.analysis.importance import FEWEST_TRIALS
from polsweep.reporting.figures.canvas import COLOURS, GREY, Plot, legend, panels, plain
from polsweep.reporting.wording import label, numbered

_MOST_SLICES = 16


def _scatter(axis: Any, x: Any, trials: pd.DataFrame, objective: str) -> dict[str, Any]:
    """Draw each trial's own score, and mark the finalists and the chosen one. Return the marks by their meaning."""
    x, y, size = np.asarray(x, float), trials[objective].to_numpy(), 16 if len(trials) < 200 else 5
    is_finished, is_chosen = trials["status"] == "finished", trials["chosen"]
    ring = {"s": 70, "facecolors": "none", "edgecolors": COLOURS[1], "linewidths": 0.9}
    star = {"s": 110, "marker": "*", "color": COLOURS[4], "edgecolors": "black", "linewidths": 0.5, "zorder": 3}
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "pruned, at its last epoch": (~is_finished, {"s": size, "marker": "x", "color": GREY, "linewidths": 0.7}),
        "finished": (is_finished, {"s": size, "color": COLOURS[0]}),
        "finalist": (trials["finalist_mean"].notna() & ~is_chosen, ring),
        "chosen": (is_chosen, star),
    }
    return {name: axis.scatter(x[which], y[which], **style) for name, (which, style) in kinds.items() if which.any()}


def search(manifest: Manifest, study: Study, tables: dict[str, pd.DataFrame]) -> Iterator[Plot]:
    """Yield the figures of one study. Where there are several, their names and captions say whose they are."""
    arm = manifest.tuned_arm(study)
    trials = tables["trials"][tables["trials"]["rank"].notna() & (tables["trials"]["arm"] == arm)]
    if not len(trials):
        return
    objectives, importance = manifest.objectives, tables["importance"][tables["importance"]["arm"] == arm]
    plots = [_history(study, objectives[0], trials, importance), _slices(study, objectives[0], trials)]
    if len(objectives) > 1:
        plots.append(_pareto(objectives, trials))
    for plot in plots:
        if len(manifest.studies) > 1:
            plot = replace(plot, caption=f"{arm}: {plot.caption}")
        yield replace(plot, name=numbered(plot.name, manifest.studies.index(study) + 1))


def _history(study: Study, objective: str, trials: pd.DataFrame, importance: pd.DataFrame) -> Plot:
    finished = trials[trials["status"] == "finished"]
    figure, axes = panels(2 if len(importance) else 1, 2, 2.6)
    marks = _scatter(axes[0], trials["trial"], trials, objective)
    best = finished[objective].cummax() if sign(objective) > 0 else finished[objective].cummin()
    (marks["best so far"],) = axes[0].step(finished["trial"].to_numpy(int), best, where="post", color=GREY, lw=0.8)
    if len(finalists := trials[trials["finalist_mean"].notna()]):
        numbers, means = finalists["trial"].to_numpy(int), finalists["finalist_mean"]
        axes[0].vlines(numbers, finalists[objective], means, COLOURS[1], linewidth=0.7, linestyle=":")
        marks["its mean as a finalist"] = axes[0].scatter(numbers, means, 14, COLOURS[1], marker="D", zorder=2)
    axes[0].set(xlabel="trial", ylabel=label(objective))
    axes[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, list(marks), list(marks.values()), 3)
    if not len(importance):
        caption = f"The search's history. Importance needs {FEWEST_TRIALS} trials and an unconditional key."
        return Plot("search", caption, figure)
    axes[1].barh([plain(key) for key in importance["key"]][::-1], importance["importance"][::-1], color=COLOURS[0])
    axes[1].set_xlabel("importance")
    omitted = [key for key in study.space if key not in set(importance["key"])]
    caption = "The search's history, and each key's importance by PED-ANOVA on the trials' ranks."
    if omitted:
        caption += f" Conditional keys are left out: {', '.join(omitted)}."
    return Plot("search", caption, figure)


def _slices(study: Study, objective: str, trials: pd.DataFrame) -> Plot:
    points = {trial.number: trial.point for trial in study.trials}
    keys = list(study.space)[:_MOST_SLICES]
    figure, axes = panels(len(keys), 3, 2.0, sharey=True)
    for place, (axis, key) in enumerate(zip(axes, keys, strict=True)):
        active, given = trials[[key in points[number] for number in trials["trial"]]], study.space[key]
        values = [points[number][key] for number in active["trial"]]
        if given["choices"]:
            names = [plain(choice, 14) for choice in given["choices"]]
            values = [given["choices"].index(value) for value in values]
            axis.set_xticks(range(len(names)), names, rotation=30 if len("".join(names)) > 24 else 0)
            axis.set_xlim(-0.5, len(names) - 0.5)
        elif given["log"]:
            axis.set(xscale="log", xlim=(given["low"] / 1.2, given["high"] * 1.2))
            axis.tick_params(axis="x", which="minor", labelbottom=given["high"] < 4 * given["low"])
        elif all(isinstance(value, int) for value in values):
            axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        _scatter(axis, values, active, objective)
        axis.set(xlabel=plain(key), ylabel=label(objective) if place % 3 == 0 else "")
    caption = (
        "Each trial's score against each searched key. Crosses are pruned, rings finalists, and the star was chosen."
    )
    return Plot("slices", caption, figure)


def _pareto(objectives: list[str], trials: pd.DataFrame) -> Plot:
    first, *others = objectives
    figure, axes = panels(len(others), 2, 2.8)
    for axis, other in zip(axes, others, strict=True):
        front = trials[trials["pareto"]].sort_values(other)
        marks = _scatter(axis, trials[other], trials, first)
        (line,) = axis.plot(front[other], front[first], "o-" if len(others) == 1 else "o", color=COLOURS[1])
        for row in front.head(20).to_dict("records"):
            axis.annotate(row["trial"], (row[other], row[first]), (3, 3), textcoords="offset points")
        axis.set(xlabel=label(other), ylabel=label(first))
    legend(figure, ["Pareto front, with trial numbers", *marks], [line, *marks.values()], 3)
    return Plot("pareto", "The trials that no other beats on every objective.", figure)
