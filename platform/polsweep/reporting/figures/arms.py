"""Figures that set arms side by side: effects, accuracy against distance, and learning curves."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from polsweep.config.objectives import sign
from polsweep.records.manifest import MAIN, Arm
from polsweep.records.run_folder import DISTANCE_BINS
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.analysis.verdicts import IDENTICAL
from polsweep.reporting.figures.canvas import COLOURS, Plot, legend, panels, plain
from polsweep.reporting.wording import label, row_of, title

_MOST_EFFECTS, _FEWEST_IN_A_PANEL = 40, 4
_VERDICT_OFFSETS = (8, 68)  # Points to the right of the axes.
_VERDICT_COLOURS = {"better": COLOURS[0], "worse": COLOURS[1], "equivalent": COLOURS[2]}


def forest(board: Leaderboard, effects: pd.DataFrame) -> Iterator[Plot]:
    """Yield each arm's effect with its two intervals and verdicts, by rank."""
    results = board.results
    known = [row for arm in board.arms() if (row := row_of(effects, arm))]
    known = [row for row in known if pd.notna(row["effect"]) and row["verdict"] != IDENTICAL]
    # Of very many, those with the least to tell are left out.
    limit = min(sorted((abs(row["effect"]) for row in known), reverse=True)[:_MOST_EFFECTS], default=0)
    shown = [row for row in known if abs(row["effect"]) >= limit][:_MOST_EFFECTS]
    # Controls often lie far off, and would squeeze the arms into a sliver of a shared axis.
    arms, controls = ([row for row in shown if (row["stage"] == "control") == wanted] for wanted in (False, True))
    groups = [group for group in (*_by_protocol(arms), controls) if group]
    if not groups:
        return
    sizes = [len(group) + 0.4 for group in groups]
    figure, axes = panels(len(groups), 1, 0.55 + 0.2 * sum(sizes) / len(groups), height_ratios=sizes)
    for axis, rows in zip(axes, groups, strict=True):
        if results.margin:
            axis.axvspan(-results.margin, results.margin, color="#e8e8e8", linewidth=0)
        for place, row in enumerate(rows):
            _draw_effect(axis, place, row)
        axis.axvline(0, color="black", linewidth=0.7)
        axis.set_yticks(range(len(rows)), [plain(title(row)) for row in rows])
        axis.set_ylim(len(rows) - 0.3, -0.7)
    better = "right" if sign(results.metric) > 0 else "left"
    axes[-1].set_xlabel(f"arm minus base, test {label(results.metric)}; {better} is better")
    for offset, heading in zip(_VERDICT_OFFSETS, ("this scene", "new ground"), strict=True):
        axes[0].annotate(heading, (1, 1), (offset, 0), "axes fraction", "offset points", va="bottom", weight="bold")
    caption = "Each arm's effect. The thick bar is its interval on this scene, and the thin one that on new ground."
    if results.margin:
        caption += " The grey band is the margin of equivalence."
    if len(groups) > 1:
        caption += " Each panel has its own scale."
    if len(shown) < len(known):
        caption += f" The {len(shown)} largest of {len(known)} are drawn."
    yield Plot("effects", caption, figure)


def _by_protocol(rows: list[dict[Any, Any]]) -> list[list[dict[Any, Any]]]:
    """Give each protocol a panel, if all have several arms. Intervals on folds are far wider than on a random split."""
    protocols = dict.fromkeys(row["protocol"] for row in rows)
    groups = [[row for row in rows if row["protocol"] == protocol] for protocol in protocols]
    return groups if all(len(group) >= _FEWEST_IN_A_PANEL for group in groups) else [rows]


def _draw_effect(axis: Any, place: int, row: dict[Any, Any]) -> None:
    for prefix, width, offset in zip(("scene_", ""), (4, 1), _VERDICT_OFFSETS, strict=True):
        verdict = row[f"{prefix}verdict"]
        colour, ends = _VERDICT_COLOURS.get(verdict, "#6e6e6e"), [row[f"{prefix}low"], row[f"{prefix}high"]]
        axis.plot(ends, [place, place], color=colour, linewidth=width, solid_capstyle="butt", zorder=1 + width / 4)
        where = axis.get_yaxis_transform()
        axis.annotate(verdict, (1, place), (offset, 0), where, "offset points", color=colour, va="center")
    axis.plot(row["effect"], place, "o", color="black", markerfacecolor="white", markeredgewidth=0.7, zorder=3)


def _few(arms: list[Arm]) -> list[Arm]:
    """Return as many arms as there are colours: the best ranked, the base and then the controls."""
    controls = [arm for arm in arms if arm.role == "control"][:3]
    others = [arm for arm in arms if arm.role != "control"]
    kept = sorted(others, key=lambda arm: arm.role != "base")[: len(COLOURS) - len(controls)]
    return [arm for arm in others if arm in kept] + controls


def _left_out(arms: list[Arm]) -> str:
    return f" Only {len(COLOURS)} of the {len(arms)} arms are drawn." if len(arms) > len(COLOURS) else ""


def by_distance(board: Leaderboard, distances: pd.DataFrame) -> Iterator[Plot]:
    """Yield the test score against the distance to training data, with a panel for each protocol."""
    results = board.results
    protocols = [name for name in board.protocols if board.scored(name) and (distances["protocol"] == name).any()][:6]
    if not protocols:
        return
    drawn = {protocol: _few(board.scored(protocol)) for protocol in protocols}
    # An arm keeps its look from panel to panel. Where the colours run out, the marker changes.
    shown = dict.fromkeys(arm.name for arms in drawn.values() for arm in arms)
    looks = dict(zip(shown, product("o^Dv<>", COLOURS), strict=False))
    figure, axes = panels(len(protocols), 2, 2.9)
    lines = {}
    names = {start: f"{start}+" for start in DISTANCE_BINS} | {0: "≤1", 2: "2"}
    names |= {start: f"{start}–{end - 1}" for start, end in pairwise(DISTANCE_BINS[2:])}
    for axis, protocol in zip(axes, protocols, strict=True):
        for arm in drawn[protocol]:
            rows = distances[distances["run_id"].isin(arm.run_ids)]
            sums = rows.assign(total=rows["score"] * rows["units"]).groupby("distance")[["total", "units"]].sum()
            places, (marker, colour) = np.searchsorted(DISTANCE_BINS, sums.index), looks[arm.name]
            style = marker + ("--" if arm.stage == "control" else "-")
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
    yield Plot("distance", caption + _left_out(board.scored(protocols[0])), figure)


def curves(board: Leaderboard, epochs: pd.DataFrame) -> Iterator[Plot]:
    """Yield the learning curves of the main protocol's arms."""
    results, trained = board.results, [arm for arm in board.scored(MAIN) if arm.role != "control"]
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
    yield Plot(
        "learning", "Learning curves: the mean over each arm's runs, and their range." + _left_out(trained), figure
    )
