"""The report as one Markdown page with a few small files, to publish or to keep under version control."""

import re

import pandas as pd

from polsweep.records.manifest import TO_REPEAT
from polsweep.records.results import Results
from polsweep.reporting.render import conclusion
from polsweep.reporting.render.exports import as_markdown, markdown_text
from polsweep.reporting.render.page import as_png, drawing, score_sections
from polsweep.reporting.render.printed import Printed

_DPI = 110


def brief_files(results: Results, tables: dict[str, pd.DataFrame]) -> dict[str, bytes]:
    """The content of each file, by its path. None shows the scene, which its owner may not want shared."""
    contents: dict[str, bytes] = {}
    cautions = conclusion.cautions(results, tables)
    blocks = [f"# {markdown_text(results.manifest.name)}", _bullets(conclusion.findings(results, tables))]
    blocks += ["Limits:", _bullets(cautions)] if cautions else []
    with drawing():
        for heading, items in score_sections(results, tables).items():
            shown = []
            for item in items:
                if isinstance(item, Printed):
                    shown += [as_markdown(item).rstrip()] if item.rows else []
                else:
                    contents[path := f"figures/{item.name}.png"] = as_png(item, _DPI)
                    shown.append(f"{markdown_text(item.caption)}\n\n![{item.name}]({path})")
            blocks += [f"## {heading}", *shown] if shown else []
    # The job that a full report saves holds paths of its machine, so a brief has none to point to.
    facts = [f"{key}: {value}" for key, value in results.manifest.provenance.items() if not key.endswith(TO_REPEAT)]
    blocks += ["## Provenance", _bullets(facts)]
    return contents | {"README.md": ("\n\n".join(blocks) + "\n").encode()}


def _bullets(sentences: list[str]) -> str:
    # A name that opens a sentence must not open a list.
    texts = (re.sub(r"^([-+])|^(\d+)([.)])(?!\S)", r"\2\\\1\3", markdown_text(each).lstrip()) for each in sentences)
    return "\n".join(f"- {text}" for text in texts)
