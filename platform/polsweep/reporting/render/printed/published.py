"""A paper's figures beside the campaign's, as printed tables."""

from collections.abc import Iterator

import pandas as pd

from polsweep.records.results import Results
from polsweep.reporting.analysis.published import quoted
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.printed.captions import budget
from polsweep.reporting.wording import label, number

_COST_LABELS = {
    "parameters": "Real parameters",
    "paper_parameters": "Parameters",
    "flops": "FLOPs",
    "macs": "MACs",
    "inference_ms": "Inference (ms)",
}


def printed_tables(results: Results, table: pd.DataFrame) -> Iterator[Printed]:
    published = quoted(results)
    if published is None or table.empty:
        return
    titles = {(arm.protocol, arm.name): arm.title for arm in results.manifest.arms}
    rows = {(titles[row["protocol"], row["arm"]], row["metric"]): row for row in table.to_dict("records")}
    notes = {title: row for (title, _), row in rows.items()}
    arms = {
        title: f"{title} ‡" if pd.notna(notes[title]["unsound"]) else title
        for title in published.arms
        if title in notes
    }

    def figure(title: str, name: str, whose: str) -> str:
        value, spread = (rows.get((title, key), {}).get(whose) for key in (name, f"{name}_std"))
        text = number(value, "oa" if name.startswith("class_") else name)
        return text if pd.isna(spread) else f"{text} ± {number(spread, name)}"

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
    if published.unsound:
        caption += " ‡ Known to be unsound."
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
