"""`index.html`, and the files of its figures and printed tables."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain

import jinja2
import matplotlib
import pandas as pd

from polsweep.records.results import Results
from polsweep.reporting.figures import arms, classes, insides, reconstruction, sampling, search
from polsweep.reporting.figures.canvas import STYLE, Plot
from polsweep.reporting.render import conclusion, printed
from polsweep.reporting.render import published as comparison
from polsweep.reporting.render.exports import as_latex, as_markdown
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.scenes import by_scene

_PRINT_DPI, _PICTURE_DPI, _SCREEN_DPI = 300, 170, 115

Sections = dict[str, Iterable[Printed | Plot]]


@dataclass(frozen=True)
class _Picture:
    name: str
    caption: str
    png: str
    width: int


def score_sections(results: Results, tables: dict[str, pd.DataFrame]) -> Sections:
    summary, effects = tables["summary"], tables["effects"]
    return {
        "Beside the paper": comparison.printed_tables(results, tables["published"]),
        "Results": [
            printed.scores(results, summary),
            printed.ranking(results, summary),
            printed.costs(results, summary),
            *sampling.sampling_rates(results, tables["published"]),
            *by_scene(results, tables["scenes"]),
            *printed.per_class(results, tables),
        ],
        "Effects": chain(arms.forest(results, effects), [printed.effects(results, effects)]),
        "Leakage": chain([printed.leakage(tables["leakage"])], arms.by_distance(results, tables["distances"])),
        "Search": chain(
            *(search.search(results.manifest, study, tables) for study in results.manifest.studies),
            [printed.trials(results, study, tables["trials"]) for study in results.manifest.studies],
            [printed.importance(tables["importance"])],
        ),
        "Training": chain(arms.curves(results, tables["epochs"]), [printed.troubles(tables["runs"])]),
    }


def _picture_sections(results: Results, umap: bool) -> Sections:
    run = results.showcase()
    return {
        "Maps and errors": chain(classes.confusions(results), classes.maps(results)),
        "Reconstruction": reconstruction.reconstructions(run) if run else (),
        "Inside the model": chain(insides.kan_curves(run), insides.latents(run, umap)) if run else (),
    }


@contextmanager
def drawing() -> Iterator[None]:
    # A glyph that the font lacks, in a user's names, is no reason for a warning.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def as_png(plot: Plot, dpi: int) -> bytes:
    plot.figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return png.getvalue()


def _saved(item: Printed | Plot, contents: dict[str, bytes]) -> Printed | _Picture:
    if isinstance(item, Printed):
        contents[f"tables/{item.name}.md"] = as_markdown(item).encode()
        contents[f"tables/{item.name}.tex"] = as_latex(item).encode()
        return item
    png, pdf = as_png(item, _PICTURE_DPI), io.BytesIO()
    item.figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
    item.figure.savefig(pdf, format="pdf", dpi=_PRINT_DPI, metadata={"CreationDate": None})
    contents |= {f"figures/{item.name}.png": png, f"figures/{item.name}.pdf": pdf.getvalue()}
    width = round(_SCREEN_DPI * item.figure.get_figwidth())
    return _Picture(item.name, item.caption, base64.b64encode(png).decode(), width)


def page_files(results: Results, tables: dict[str, pd.DataFrame], umap: bool) -> dict[str, bytes]:
    """The content of each file, by its path in the report."""
    contents: dict[str, bytes] = {}
    with drawing():
        sections = {
            heading: [_saved(item, contents) for item in items if isinstance(item, Plot) or item.rows]
            for heading, items in (score_sections(results, tables) | _picture_sections(results, umap)).items()
        }
    checksums = dict.fromkeys(pair for record in results.records for pair in record.config["checksums"].items())
    provenance = {f"SHA-256 {number} ({kind})": value for number, (kind, value) in enumerate(checksums, 1)}
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        name=results.manifest.name,
        findings=conclusion.findings(results, tables),
        cautions=conclusion.cautions(results, tables),
        sections={heading: items for heading, items in sections.items() if items},
        provenance=provenance | results.manifest.provenance,
    )
    return contents | {"index.html": page.encode()}
