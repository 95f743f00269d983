"""Accuracy against the share of labels that trained."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.pooling import seed_metrics
from polsweep.reporting.figures.canvas import COLOURS, Plot, legend, panels
from polsweep.reporting.wording import label

_METRICS = ("oa", "aa", "kappa")


def _curves(results: Results) -> list[dict[float, Arm]]:
    """Return the arms that differ in `split.train` alone, by the percentage of labels that they trained on."""
    groups: dict[str, dict[float, Arm]] = {}
    for arm in results.manifest.arms:
        if arm.tested and results.whole_seeds(arm):
            run = results.finished(arm)[0]
            others = {key: value for key, value in run.settings.items() if key != "split.train"}
            groups.setdefault(repr([others, run.config["labels_digest"]]), {}).setdefault(
                100 * run.config["train_share"], arm
            )
    return [group for group in groups.values() if len(group) > 1]


def sampling_rates(results: Results, published: pd.DataFrame) -> Iterator[Plot]:
    curves = _curves(results)[: len(COLOURS)]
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
            (lines[name],) = axis.plot(rates, list(map(np.mean, scores)), "o-", color=colour)
            theirs = [quoted.get((arm.protocol, arm.name, metric), np.nan) for arm in arms]
            if not np.isnan(theirs).all():
                unscaled = [100 * results.finished(arm)[0].settings.get("split.train", np.nan) for arm in arms]
                (lines[f"{name}, published"],) = axis.plot(unscaled, theirs, "x:", color=colour)
        axis.set_xscale("log" if axis.dataLim.x1 > 50 * axis.dataLim.x0 else "linear")
        axis.set(xlabel="labels used in training (%)", ylabel=f"test {label(metric)}")
    legend(figure, list(lines), list(lines.values()), 3)
    yield Plot("sampling-rate", "Test scores against the sampling rate: the mean over seeds, and their range.", figure)
