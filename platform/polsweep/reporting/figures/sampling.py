"""Accuracy against the share of labels that trained."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
import pandas as pd

from polsweep.records.manifest import Arm
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.analysis.pooling import seed_metrics
from polsweep.reporting.figures.canvas import COLOURS, Plot, legend, panels
from polsweep.reporting.wording import label

_METRICS = ("oa", "aa", "kappa")


def _curves(board: Leaderboard) -> list[dict[float, Arm]]:
    """Return the arms that differ in `split.train` alone, by the percentage of labels that they trained on."""
    groups: dict[str, dict[float, Arm]] = {}
    for arm in sorted(board.arms(), key=lambda arm: arm.role == "control"):
        if board.results.whole_seeds(arm):
            runs = board.results.finished(arm)
            others = {key: value for key, value in runs[0].settings.items() if key != "split.train"}
            share = 100 * fmean(run.config["train_share"] for run in runs)
            groups.setdefault(repr([others, runs[0].config["labels_digest"]]), {}).setdefault(share, arm)
    return [group for group in groups.values() if len(group) > 1]


def sampling_rates(board: Leaderboard, published: pd.DataFrame) -> Iterator[Plot]:
    """Yield the label-budget curve of each arm that trained on several shares of the labels."""
    results, curves = board.results, _curves(board)[: len(COLOURS)]
    if not curves or results.metric != "oa":
        return
    quoted = published.set_index(["protocol", "arm", "metric"])["published"].to_dict()
    figure, axes = panels(len(_METRICS), 3, 2.6)
    lines = {}
    for axis, metric in zip(axes, _METRICS, strict=True):
        for curve, colour in zip(curves, COLOURS, strict=False):
            name, (rates, arms) = next(iter(curve.values())).name, zip(*sorted(curve.items()), strict=True)
            scores = [[seed[f"test_{metric}"] for seed in seed_metrics(results, arm).values()] for arm in arms]
            axis.fill_between(rates, list(map(min, scores)), list(map(max, scores)), color=colour, alpha=0.12, lw=0)
            style = "s--" if arms[0].role == "control" else "o-"
            (lines[name],) = axis.plot(rates, list(map(np.mean, scores)), style, color=colour)
            theirs = [quoted.get((arm.protocol, arm.name, metric), np.nan) for arm in arms]
            if not np.isnan(theirs).all():
                unscaled = [100 * results.finished(arm)[0].settings.get("split.train", np.nan) for arm in arms]
                (lines[f"{name}, published"],) = axis.plot(unscaled, theirs, "x:", color=colour)
        if axis.dataLim.x1 > 12 * axis.dataLim.x0:
            axis.set_xscale("log")
            axis.xaxis.set_major_formatter("{x:g}")
        axis.set(xlabel="labels used in training (%)", ylabel=f"test {label(metric)}")
    legend(figure, list(lines), list(lines.values()))
    caption = "Test scores against the label budget, or sampling rate: the mean over seeds, and their range."
    yield Plot("sampling-rate", caption, figure)
