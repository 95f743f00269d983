"""The printed tables of the arms' test scores and costs. Each lists the arms by rank."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from polsweep.config.objectives import AT_THE_END, EACH_EPOCH, sign
from polsweep.records.manifest import MAIN, Arm
from polsweep.records.results import Results
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.analysis.pooling import class_recalls
from polsweep.reporting.analysis.statistics import LEVEL
from polsweep.reporting.render.printed import Cell, Printed, protocol_starts
from polsweep.reporting.render.printed.captions import budget
from polsweep.reporting.wording import interval, label, mean_and_spread, number, numbered, row_of, whole_number

_MOST_CLASS_COLUMNS = 16
# For a column of `summary`: the sign beside the arms of which it holds, and what that means.
_MARKS = {
    "cut_short": ("†", "Cut short by a time limit."),
    "self_trained": ("§", "Self-trained: it also learnt from radar values without labels."),
}

Row = dict[Any, Any]


def _signs(row: Row) -> str:
    return "".join(f" {sign}" for column, (sign, _) in _MARKS.items() if row[column])


def _legend(rows: list[Row]) -> str:
    return "".join(f" {sign} {text}" for column, (sign, text) in _MARKS.items() if any(row[column] for row in rows))


def _marked(name: str, row: Row) -> str:
    name += _signs(row)
    return name if pd.isna(row["same_as"]) else f"{name} (= {row['same_as']})"


def _limits(results: Results, summary: pd.DataFrame) -> str:
    return budget(results) + _legend(summary.to_dict("records"))


def _starts(rows: list[Row]) -> tuple[int, ...]:
    return protocol_starts([row["protocol"] for row in rows])


def _best(values: dict[Cell, Any], metric: str) -> set[Cell]:
    """Return the cells that print the best of these values, unless all of them do."""
    known = {cell: value for cell, value in values.items() if pd.notna(value)}
    top = number(max(known.values(), key=lambda value: sign(metric) * value, default=None), metric)
    best = {cell for cell, value in known.items() if number(value, metric) == top}
    return best if len(best) < len(known) else set()


def _best_of_each_protocol(rows: list[Row], column: int, metric: str) -> set[Cell]:
    """Return the cells of a column that hold a protocol's best mean. Only ranked arms take part."""
    by_protocol: dict[str, dict[Cell, Any]] = {}
    for place, row in enumerate(rows):
        if pd.notna(row["rank"]):
            by_protocol.setdefault(row["protocol"], {})[place, column] = row[f"{metric}_mean"]
    return {cell for values in by_protocol.values() for cell in _best(values, metric)}


def scores(board: Leaderboard, summary: pd.DataFrame) -> Printed:
    results, arms = board.results, board.arms()
    names = [name for name in EACH_EPOCH[results.manifest.task] + AT_THE_END[results.manifest.task] if name != "loss"]
    names = names[:1] + [name for name in names[1:] if summary[f"test_{name}_mean"].notna().any()]
    is_contest = len(arms) > len(board.protocols)
    header = ["Arm", "Rank", "Seeds"] if is_contest else ["Arm", "Seeds"]
    rows, cells = [row_of(summary, arm) for arm in arms], []
    for arm, row in zip(arms, rows, strict=True):
        rank = [whole_number(row["rank"])] if is_contest else []
        seeds = f"{row['seeds']} of {row['planned_seeds']}" if row["runs"] < row["planned_runs"] else str(row["seeds"])
        cells.append([_marked(arm.title, row), *rank, seeds, *(mean_and_spread(row, f"test_{name}") for name in names)])
    best: set[Cell] = set()
    for column, name in enumerate(names, len(header)):
        best |= _best_of_each_protocol(rows, column, f"test_{name}")
    caption = "Test scores: mean ± standard deviation over seeds"
    caption += ", each pooled over its folds." if any(record.fold for record in results.records) else "."
    caption += _limits(results, summary)
    if is_contest:
        caption += " Ranks and bold type go by the means of complete arms, whether or not they differ for real."
    header += map(label, names)
    return Printed("summary", "summary", caption, header, cells, (0,), frozenset(best), _starts(rows))


def by_protocol(board: Leaderboard, summary: pd.DataFrame) -> Iterator[Printed]:
    """Yield one table with a row for each arm and a column for each protocol, if there are several protocols."""
    results, metric = board.results, f"test_{board.results.metric}"
    if len(board.protocols) < 2:
        return
    base_names = {base.name for base in results.manifest.bases().values()}
    # A job may call its base something else under each protocol. It is one arm all the same.
    has_one_base = bool(results.manifest.job) and len(base_names) > 1
    arms: dict[str, dict[str, Arm]] = {}
    for arm in board.arms():
        arms.setdefault("base" if has_one_base and arm.role == "base" else arm.name, {})[arm.protocol] = arm
    headings = _protocol_headings(board)
    cells, best = [[name] for name in arms], set[Cell]()
    for column, protocol in enumerate(headings, 1):
        means = {}
        for place, under in enumerate(arms.values()):
            if protocol not in under:
                cells[place].append("–")
                continue
            row = row_of(summary, under[protocol])
            cells[place].append(mean_and_spread(row, metric) + _signs(row))
            if pd.notna(row["rank"]):
                means[place, column] = row[f"{metric}_mean"]
        best |= _best(means, metric)
    caption = f"Each arm's {label(metric)} under each protocol: mean ± standard deviation over seeds."
    caption += _limits(results, summary)
    yield Printed("protocols", "summary", caption, ["Arm", *headings.values()], cells, best=frozenset(best))


def _protocol_headings(board: Leaderboard) -> dict[str, str]:
    """Return each protocol's heading. Where all differ in the share of labels that trains, they go by that share."""
    shares = {}
    for protocol, base in board.results.manifest.bases().items():
        if (runs := board.results.runs(base)) and "split.train" in runs[0].settings:
            shares[protocol] = 100 * runs[0].settings["split.train"] * runs[0].settings.get("split.scale", 1)
    if len(set(shares.values())) < len(board.protocols):
        return {protocol: protocol for protocol in board.protocols}
    return {
        protocol: protocol if f"{share:.3g}%" in protocol else f"{protocol} ({share:.3g}%)"
        for protocol, share in sorted(shares.items(), key=lambda item: item[1])
    }


def ranking(board: Leaderboard, summary: pd.DataFrame) -> Printed:
    """Return the ranked arms with the intervals of their own scores, and the groups that are tied."""
    metric, cells = board.results.metric, []
    rows = [row | {"title": arm.title} for arm in board.arms() if board.rank(arm) for row in [row_of(summary, arm)]]
    rows = [row for row in rows if pd.notna(row["low"])]
    for row in rows:
        cells.append([row["title"], str(row["rank"]), number(row[f"test_{metric}_mean"], metric)])
        for prefix in ("scene_", ""):
            group = row[f"{prefix}group"]
            cells[-1] += [interval(row, prefix, metric), "–" if pd.isna(group) else group]
    caption = (
        f"How sure the ranking is: each score's {LEVEL:.0%} interval on this scene, and on new ground like it. Arms "
        "that share a letter are tied. All pairs are compared for that, which asks more than the effects below do."
    ) + budget(board.results)
    header = ["Arm", "Rank", label(metric), "On this scene", "Tied", "On new ground", "Tied"]
    best = _best_of_each_protocol(rows, 2, f"test_{metric}")
    return Printed("ranking", "summary", caption, header, cells, (0, 4, 6), frozenset(best), _starts(rows))


def costs(board: Leaderboard, summary: pd.DataFrame) -> Printed:
    results, arms, metric = board.results, board.arms(), f"test_{board.results.metric}"
    rows, cells = [row_of(summary, arm) for arm in arms], []
    for arm, row in zip(arms, rows, strict=True):
        megaflops = None if pd.isna(row["flops"]) else row["flops"] / 1e6
        epochs = None if arm.role == "control" else row["epochs"]
        counts = [whole_number(row[name]) for name in ("parameters", "paper_parameters")]
        measures = [number(value, "") for value in (megaflops, epochs, row["seconds"], row["memory_mib"])]
        cells.append([_marked(arm.title, row), mean_and_spread(row, metric), *counts, *measures])
    header = ["Arm", label(results.metric), "Real parameters", "Complex counted once"]
    header += ["MFLOPs", "Epochs", "Seconds", "MiB"]
    caption = (
        "Cost beside accuracy. FLOPs are of one sample's forward pass, seconds of one run's training and evaluation, "
        "and memory is what one worker holds for a training batch."
    ) + _limits(results, summary)
    best = _best_of_each_protocol(rows, 1, metric)
    return Printed("costs", "summary", caption, header, cells, (0,), frozenset(best), _starts(rows))


def per_class(board: Leaderboard, summary: pd.DataFrame) -> Iterator[Printed]:
    """Yield a table for each protocol, with a row for each class and a column for each arm."""
    results = board.results
    for place, protocol in enumerate(results.manifest.bases(), 1):
        first = results.showcase(protocol)
        if first is None or not first.config["classes"]:
            continue
        digest = first.config["labels_digest"]
        arms = [arm for arm in board.scored(protocol) if results.runs(arm)[0].config["labels_digest"] == digest]
        if not arms:
            continue
        shown = arms[:_MOST_CLASS_COLUMNS]
        rows, recalls = [row_of(summary, arm) for arm in shown], [class_recalls(results, arm) for arm in shown]
        figures = {
            f"{entry['value']}: {entry['name']}": [recall.get(entry["value"]) for recall in recalls]
            for entry in first.config["classes"]
        }
        figures |= {label(name): [row[f"test_{name}_mean"] for row in rows] for name in ("oa", "aa", "kappa")}
        best: set[Cell] = set()
        for line, values in enumerate(figures.values()):
            ranked = {(line, 1 + at): value for at, value in enumerate(values) if board.rank(shown[at])}
            best |= _best(ranked, "oa")
        for name in ("oa", "aa", "kappa"):
            figures[f"STD of {label(name)}"] = [row[f"test_{name}_std"] for row in rows]
        caption = "Test accuracy of each class (%), as a mean over seeds"
        caption += "." if protocol == MAIN else f", under {protocol}."
        if len(shown) < len(arms):
            caption += f" The best {len(shown)} of {len(arms)} arms."
        caption += budget(results, protocol) + _legend(rows)
        header = ["Class", *(_marked(arm.name, row) for arm, row in zip(shown, rows, strict=True))]
        ruled = (len(figures) - 6, len(figures) - 3)
        cells = [[name, *map(number, values)] for name, values in figures.items()]
        yield Printed(numbered("classes", place), "classes", caption, header, cells, (0,), frozenset(best), ruled)
