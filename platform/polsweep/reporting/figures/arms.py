"""Figures that set arms side by side: effects, accuracy against distance, and learning curves."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from polsweep.records.manifest import MAIN, Arm
from polsweep.records.results import Results
from polsweep.records.run_folder import DISTANCE_BINS
from polsweep.reporting.figures.canvas import COLOURS, GREY, Plot, legend, panels, plain
from polsweep.reporting.wording import label, title

_MOST_EFFECTS = 40
_VERDICT_COLOURS = {"better": COLOURS[0], "worse": COLOURS[1], "equivalent": COLOURS[2]}


def forest(results: Results, effects: pd.DataFrame) -> Iterator[Plot]:
    known = effects[effects["effect"].notna() & (effects["verdict"] != "identical")]
    lowest, highest = (pick(_MOST_EFFECTS // 2).index for pick in (known["effect"].nsmallest, known["effect"].nlargest))
    shown = known.loc[lowest.union(highest).sort_values()]
    # Controls often lie far off, and would squeeze the arms into a sliver of a shared axis.
    groups = [group for _, group in shown.groupby(shown["stage"] == "control")]
    if not groups:
        return
    sizes = [len(group) + 0.6 for group in groups]
    figure, axes = panels(len(groups), 1, 0.55 + 0.2 * sum(sizes) / len(groups), height_ratios=sizes)
    for axis, group in zip(axes, groups, strict=True):
        rows = group.to_dict("records")
        for place, row in enumerate(rows):
            colour, elsewhere = (_VERDICT_COLOURS.get(row[name], GREY) for name in ("scene_verdict", "verdict"))
            axis.plot([row["low"], row["high"]], [place, place], color=elsewhere, linewidth=0.8)
            axis.plot(
                [row["scene_low"], row["scene_high"]], [place, place], color=colour, linewidth=3, solid_capstyle="butt"
            )
            axis.plot(row["effect"], place, "o", color="black", markerfacecolor="white", markeredgewidth=0.7)
            for left, name, shade in ((1.02, "scene_verdict", colour), (1.22, "verdict", elsewhere)):
                axis.text(left, place, row[name], color=shade, va="center", transform=axis.get_yaxis_transform())
        axis.axvline(0, color="black", linewidth=0.7)
        axis.set_yticks(range(len(rows)), [plain(title(row)) for row in rows])
        axis.set_ylim(len(rows) - 0.4, -0.6)
    axes[-1].set_xlabel(f"arm minus base, test {label(results.metric)}")
    for left, heading in ((1.02, "this scene"), (1.22, "new ground")):
        axes[0].text(left, 1, heading, va="bottom", weight="bold", transform=axes[0].transAxes)
    caption = "Each arm's effect. The thick bar is its interval on this scene, and the thin one that on new ground."
    if len(groups) > 1:
        caption += " Controls have their own scale."
    if len(shown) < len(known):
        caption += f" The {len(shown)} most extreme of {len(known)}."
    yield Plot("effects", caption, figure)


def _few(arms: list[Arm]) -> list[Arm]:
    """Return as many arms as there are colours, the controls among them."""
    controls = [arm for arm in arms if arm.stage == "control"][:3]
    return [arm for arm in arms if arm.stage != "control"][: len(COLOURS) - len(controls)] + controls


def _left_out(arms: list[Arm]) -> str:
    return f" Only {len(COLOURS)} of the {len(arms)} arms are drawn." if len(arms) > len(COLOURS) else ""


def by_distance(results: Results, distances: pd.DataFrame) -> Iterator[Plot]:
    protocols = [name for name in results.manifest.bases() if (distances["protocol"] == name).any()][:6]
    if not protocols:
        return
    figure, axes = panels(len(protocols), 2, 2.9)
    lines = {}
    names = {start: f"{start}+" for start in DISTANCE_BINS} | {0: "≤1", 2: "2"}
    names |= {start: f"{start}–{end - 1}" for start, end in pairwise(DISTANCE_BINS[2:])}
    for axis, protocol in zip(axes, protocols, strict=True):
        for arm, colour in zip(_few(results.distinct_arms(protocol)), COLOURS, strict=False):
            rows = distances[distances["run_id"].isin(arm.run_ids)]
            sums = rows.assign(total=rows["score"] * rows["units"]).groupby("distance")[["total", "units"]].sum()
            places, style = np.searchsorted(DISTANCE_BINS, sums.index), "s--" if arm.stage == "control" else "o-"
            (lines[arm.name],) = axis.plot(places, sums["total"] / sums["units"], style, color=colour)
        counts = distances[distances["protocol"] == protocol].groupby("distance")["units"].sum()
        ticks = [f"{names[start]}\n{count / counts.sum():.0%}" for start, count in counts.items()]
        is_tight = len(protocols) > 1 and len(ticks) > 7
        axis.set_xticks(np.searchsorted(DISTANCE_BINS, counts.index), ticks, fontsize=5.5 if is_tight else "medium")
        axis.set(
            xlabel="pixels to the nearest training data, and share of test data", ylabel=f"test {label(results.metric)}"
        )
        axis.set_title(plain(protocol) if len(protocols) > 1 else "")
    legend(figure, list(lines), list(lines.values()))
    caption = (
        "Test score against the distance to training data. A score that worsens with distance may owe much to position."
    )
    yield Plot("distance", caption + _left_out(results.distinct_arms(protocols[0])), figure)


def curves(results: Results, epochs: pd.DataFrame) -> Iterator[Plot]:
    trained = [arm for arm in results.distinct_arms(MAIN) if arm.stage != "control"]
    arms = _few(trained)
    rows = epochs[epochs["run_id"].isin([run_id for arm in arms for run_id in arm.run_ids])]
    if entropies := [name for name in rows.columns if name.startswith("entropy_")]:
        rows = rows.assign(entropy=rows[entropies].mean(axis=1))
    wanted = {"train_loss": label("train_loss"), f"val_{results.metric}": label(f"val_{results.metric}")}
    wanted |= {"temperature": "Gumbel temperature", "entropy": "selection entropy"}
    columns = [name for name in wanted if name in rows and rows[name].notna().any()]
    if not columns:
        return
    figure, axes = panels(len(columns), 2, 2.6 if len(columns) < 3 else 2.2)
    lines = {}
    for axis, column in zip(axes, columns, strict=True):
        for arm, colour in zip(arms, COLOURS, strict=False):
            band = rows[rows["run_id"].isin(arm.run_ids)].groupby("epoch")[column].agg(["min", "mean", "max"])
            steps = band.index.to_numpy(int)
            axis.fill_between(steps, band["min"], band["max"], color=colour, alpha=0.12, linewidth=0)
            (lines[arm.name],) = axis.plot(steps, band["mean"], ".-" if len(band) < 12 else "-", color=colour)
        is_log = column.endswith(("loss", "mse", "temperature")) and rows[column].max() > 10 * rows[column].min() > 0
        axis.set(xlabel="epoch", ylabel=wanted[column], yscale="log" if is_log else "linear")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, list(lines), list(lines.values()))
    yield Plot("learning", "Learning curves: the mean over seeds, and their range." + _left_out(trained), figure)
