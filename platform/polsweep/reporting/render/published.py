"""The campaign's figures beside those that its job quotes from a paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from polsweep.job.published import Published
from polsweep.records.manifest import BASE, arm_title
from polsweep.records.results import Results
from polsweep.reporting.render.printed import Printed, budget
from polsweep.reporting.wording import label, number, setting
from polsweep.support.phrases import listed

_BUDGET = ("train.epochs", "train.max_minutes", "train.patience")
_COST_LABELS = {
    "parameters": "Real parameters",
    "paper_parameters": "Parameters",
    "flops": "FLOPs",
    "macs": "MACs",
    "inference_ms": "Inference (ms)",
}


def _quoted(results: Results) -> Published | None:
    given = results.manifest.job.get("published")
    if not given:
        return None
    # A job that extends a paper's may have named its base since.
    titles = {arm_title(BASE, protocol): base.title for protocol, base in results.manifest.bases().items()}

    def renamed(section: dict[str, Any]) -> dict[str, Any]:
        return section | {"arms": [titles.get(arm, arm) for arm in section.get("arms", ())]}

    return Published.model_validate(renamed(given) | {"unsound": list(map(renamed, given.get("unsound", ())))})


def _ours(name: str, summary: dict[Any, Any], recalls: pd.Series) -> Any:
    if name.startswith("class_"):
        return recalls.get(int(name.removeprefix("class_")))
    if name == "macs":
        return summary["flops"] and summary["flops"] / 2
    return summary.get(name if name in _COST_LABELS else f"test_{name}" + "_mean" * (not name.endswith("_std")))


def published_rows(results: Results, summary: pd.DataFrame, classes: pd.DataFrame) -> list[dict[str, Any]]:
    published, rows = _quoted(results), []
    tested = classes[classes["part"] == "test"]
    for arm, means in zip(results.manifest.arms, summary.to_dict("records"), strict=True):
        if published is None or arm.title not in published.arms:
            continue
        recalls = tested[tested["run_id"].isin(arm.run_ids)].groupby("class")["recall"].mean()
        flags = [f"{kind} differs" for kind in _departures(published)]
        flags += ["cut short"] * bool(means["cut_short"]) + ["runs missing"] * (means["runs"] < means["planned_runs"])
        doubts = [doubt.why for doubt in published.unsound if arm.title in (doubt.arms or published.arms)]
        keys = {"stage": arm.stage, "protocol": arm.protocol, "arm": arm.name}
        notes = {"flags": ", ".join(flags) or None, "unsound": " ".join(doubts) or None}
        for name, figures in published.rows.items():
            is_foreign = name.startswith("class_") and "data differs" in flags  # Another scene has other classes.
            if (theirs := figures[published.arms.index(arm.title)]) is not None and not is_foreign:
                ours = _ours(name, means, recalls)
                rows.append(
                    keys | {"metric": name, "published": theirs, "ours": np.nan if ours is None else ours} | notes
                )
    return rows


def _departures(published: Published) -> dict[str, list[str]]:
    """What has been changed since the job that quotes the figures, by kind."""
    kinds: dict[str, list[str]] = {}
    for key, value in published.changed.items():
        is_data = key.startswith("data.") and not key.startswith(("data.patch_size", "data.normalize", "data.filter"))
        kind = (
            "budget"
            if key.startswith(("scale", "seeds", "search")) or key.endswith(_BUDGET)
            else "data"
            if is_data
            else "protocol"
        )
        kinds.setdefault(kind, []).append(f"{key} = {'null' if value is None else setting(value)}")
    return kinds


def cautions(results: Results) -> list[str]:
    published = _quoted(results)
    if published is None:
        return []
    changed = _departures(published).items()
    sentences = [f"The {kind} differs from that of the published figures: {listed(keys)}." for kind, keys in changed]
    sentences += [f"Unlike the paper: {difference}" for difference in published.differences]
    for doubt in published.unsound:
        sentences.append(
            f"‡ The published figures{f' of {listed(doubt.arms, 12)}' * bool(doubt.arms)} are unsound. {doubt.why}"
        )
    return sentences


def printed_tables(results: Results, table: pd.DataFrame) -> Iterator[Printed]:
    published = _quoted(results)
    if published is None or table.empty:
        return
    titles = {(arm.protocol, arm.name): arm.title for arm in results.manifest.arms}
    rows = {(titles[row["protocol"], row["arm"]], row["metric"]): row for row in table.to_dict("records")}
    notes = {title: row for (title, _), row in rows.items()}
    arms = {title: title + " ‡" * pd.notna(notes[title]["unsound"]) for title in published.arms if title in notes}

    def figure(title: str, name: str, whose: str) -> str:
        value, spread = (rows.get((title, key), {}).get(whose) for key in (name, f"{name}_std"))
        return number(value, "oa" if name.startswith("class_") else name) + f" ± {number(spread, name)}" * pd.notna(
            spread
        )

    names = [name for name in published.rows if not name.startswith("class_") and not name.endswith("_std")]
    columns = [(name, whose) for name in names for whose in ("ours", "published")]
    header = [_COST_LABELS.get(name, label(name)) if whose == "ours" else "Published" for name, whose in columns]
    body = [
        [
            shown,
            *(figure(title, *column) for column in columns),
            notes[title]["flags"] if pd.notna(notes[title]["flags"]) else "",
        ]
        for title, shown in arms.items()
    ]
    caption = f"Each of our figures, then that of {published.source}.{budget(results)}"
    caption += " ‡ Known to be unsound." * bool(published.unsound)
    yield Printed("published", "published", caption, ["Arm", *header, "Flags"], body, (0, len(header) + 1))
    first = results.showcase()
    known = {f"class_{entry['value']}": entry["name"] for entry in (first.config["classes"] if first else ())}
    body = [
        [f"{name.removeprefix('class_')}: {known[name]}"]
        + [f"{figure(title, name, 'ours')} ({figure(title, name, 'published')})" for title in arms]
        for name in published.rows
        if name in known and name in set(table["metric"])
    ]
    caption = f"Test accuracy of each class (%), with that of {published.source} in brackets.{budget(results)}"
    yield Printed("published-classes", "published", caption, ["Class", *arms.values()], body)
