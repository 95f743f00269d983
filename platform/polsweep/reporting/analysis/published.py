"""The `published` table: the campaign's figures beside those that its job quotes from a paper."""

from typing import Any

import numpy as np
import pandas as pd

from polsweep.job.published import COST_ROWS, Published
from polsweep.records.manifest import BASE, arm_title
from polsweep.records.results import Results
from polsweep.reporting.analysis.pooling import class_recalls
from polsweep.reporting.wording import setting

_BUDGET = ("train.epochs", "train.max_minutes", "train.patience")


def quoted(results: Results) -> Published | None:
    given = results.manifest.job.get("published")
    if not given:
        return None
    # A job that extends a paper's may have named its base since.
    titles = {arm_title(BASE, protocol): base.title for protocol, base in results.manifest.bases().items()}

    def renamed(section: dict[str, Any]) -> dict[str, Any]:
        return section | {"arms": [titles.get(arm, arm) for arm in section.get("arms", ())]}

    return Published.model_validate(renamed(given) | {"unsound": list(map(renamed, given.get("unsound", ())))})


def _ours(name: str, summary: dict[Any, Any], recalls: dict[int, float]) -> Any:
    if name.startswith("class_"):
        return recalls.get(int(name.removeprefix("class_")))
    if name == "macs":
        return summary["flops"] and summary["flops"] / 2
    if name in COST_ROWS:
        return summary.get(name)
    return summary.get(f"test_{name}" if name.endswith("_std") else f"test_{name}_mean")


def published_rows(results: Results, summary: pd.DataFrame) -> list[dict[str, Any]]:
    published, rows = quoted(results), []
    for arm, means in zip(results.manifest.arms, summary.to_dict("records"), strict=True):
        if published is None or arm.title not in published.arms:
            continue
        recalls = class_recalls(results, arm)
        flags = [f"{kind} differs" for kind in departures(published)]
        if means["cut_short"]:
            flags.append("cut short")
        if means["runs"] < means["planned_runs"]:
            flags.append("runs missing")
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


def departures(published: Published) -> dict[str, list[str]]:
    """Return what has been changed since the job that quotes the figures, by kind."""
    kinds: dict[str, list[str]] = {}
    for key, value in published.changed.items():
        is_data = key.startswith("data.") and not key.startswith(("data.patch_size", "data.normalize", "data.filter"))
        kind = "data" if is_data else "protocol"
        if key.startswith(("scale", "seeds", "search")) or key.endswith(_BUDGET):
            kind = "budget"
        kinds.setdefault(kind, []).append(f"{key} = {setting(value)}")
    return kinds
