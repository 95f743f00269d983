"""The report as one Markdown page with a few small files, to publish or to keep under version control."""

import re

import pandas as pd

from polsweep.records.manifest import TO_REPEAT
from polsweep.records.results import Results
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures.canvas import as_png, drawing
from polsweep.reporting.render.cautions import cautions
from polsweep.reporting.render.conclusion import findings
from polsweep.reporting.render.exports import as_markdown, markdown_text
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.sections import score_sections

_DPI = 110


def brief_files(results: Results, tables: dict[str, pd.DataFrame]) -> dict[str, bytes]:
    """Return the content of each file, by its path. None shows the scene, which its owner may not want shared."""
    contents: dict[str, bytes] = {}
    blocks = [f"# {markdown_text(results.manifest.name)}", _bullets(findings(results, tables))]
    if limits := cautions(results, tables):
        blocks += ["Limits:", _bullets(limits)]
    # Two figures for each arm's search would be most of the page.
    draws_searches = len(results.manifest.studies) == 1
    with drawing():
        for heading, items in score_sections(Leaderboard(results), tables, draws_searches):
            blocks.append(f"## {heading}")
            for item in items:
                if isinstance(item, Printed):
                    blocks.append(as_markdown(item).rstrip())
                else:
                    contents[path := f"figures/{item.name}.png"] = as_png(item, _DPI)
                    blocks.append(f"{markdown_text(item.caption)}\n\n![{item.name}]({path})")
    # The job that a full report saves holds paths of its machine, so a brief has none to point to.
    facts = [f"{key}: {value}" for key, value in results.manifest.provenance.items() if not key.endswith(TO_REPEAT)]
    blocks += ["## Provenance", _bullets(facts)]
    return contents | {"README.md": ("\n\n".join(blocks) + "\n").encode()}


def _bullets(sentences: list[str]) -> str:
    # A name that opens a sentence must not open a list.
    texts = (re.sub(r"^([-+])|^(\d+)([.)])(?!\S)", r"\2\\\1\3", markdown_text(each).lstrip()) for each in sentences)
    return "\n".join(f"- {text}" for text in texts)
