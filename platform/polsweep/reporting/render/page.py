"""`index.html`, and the files of its figures and printed tables."""

import base64
import io
import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import jinja2
import pandas as pd

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures.canvas import Plot, as_png, drawing
from polsweep.reporting.render.cautions import cautions
from polsweep.reporting.render.commands import predict_command
from polsweep.reporting.render.conclusion import findings
from polsweep.reporting.render.exports import as_markdown, printed_as_csv
from polsweep.reporting.render.gallery import Gallery
from polsweep.reporting.render.latex import as_latex
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.printed.arms import description
from polsweep.reporting.render.sections import score_sections
from polsweep.reporting.wording import number, row_of, scene_name
from polsweep.support.storage import Place

_PRINT_DPI, _PICTURE_DPI, _SCREEN_DPI = 300, 170, 115


@dataclass(frozen=True)
class _Picture:
    name: str
    caption: str
    png: str
    width: int


@dataclass(frozen=True)
class _ArmView:
    """What the page shows of one arm. Each of its `runs` comes with a link to its folder, if there can be one."""

    title: str
    score: str
    description: str
    command: str | None
    runs: list[tuple[Record, str | None]]
    pictures: list[_Picture]


def _saved_table(table: Printed, contents: dict[str, bytes]) -> Printed:
    contents[f"tables/{table.name}-printed.csv"] = printed_as_csv(table).encode("utf-8-sig")
    contents[f"tables/{table.name}.md"] = as_markdown(table).encode()
    contents[f"tables/{table.name}.tex"] = as_latex(table).encode()
    return table


def _saved_plot(plot: Plot, contents: dict[str, bytes]) -> _Picture:
    png, pdf = as_png(plot, _PICTURE_DPI), io.BytesIO()
    plot.figure.set_layout_engine("none")  # Laying out is the slow part, and is done.
    plot.figure.savefig(pdf, format="pdf", dpi=_PRINT_DPI, metadata={"CreationDate": None})
    contents |= {f"figures/{plot.name}.png": png, f"figures/{plot.name}.pdf": pdf.getvalue()}
    width = round(_SCREEN_DPI * plot.figure.get_figwidth())
    return _Picture(plot.name, plot.caption, base64.b64encode(png).decode(), width)


def _link(target: Place, report: Place) -> str | None:
    """Return the relative URL of a folder, if both it and the report lie on a disk."""
    if not (isinstance(target, Path) and isinstance(report, Path)):
        return None
    return quote(os.fsencode(Path(os.path.relpath(target, report)).as_posix())) + "/"


def _view(results: Results, arm: Arm, summary: pd.DataFrame, report: Place, pictures: list[_Picture]) -> _ArmView:
    return _ArmView(
        arm.title,
        number(row_of(summary, arm)[f"test_{results.metric}_mean"], results.metric),
        description(results, arm),
        predict_command(results, arm),
        [(run, _link(run.folder.path, report)) for run in results.finished(arm)],
        pictures,
    )


def _provenance(results: Results) -> dict[str, str]:
    scenes = dict.fromkeys(map(scene_name, results.records))
    checksums = dict.fromkeys(pair for record in results.records for pair in record.config["checksums"].items())
    facts = {"Data": "; ".join(scenes)} if scenes else {}
    facts |= {f"SHA-256 {place} ({kind})": value for place, (kind, value) in enumerate(checksums, 1)}
    return facts | results.manifest.provenance


def page_files(results: Results, tables: dict[str, pd.DataFrame], report: Place, umap: bool) -> dict[str, bytes]:
    """Return the content of each file of the page, by its path in the folder `report`."""
    contents: dict[str, bytes] = {}
    board, summary = Leaderboard(results), tables["summary"]
    gallery, winner = Gallery(board, umap), board.winner()
    with drawing():
        sections = {
            heading: [
                _saved_table(item, contents) if isinstance(item, Printed) else _saved_plot(item, contents)
                for item in items
            ]
            for heading, items in score_sections(board, tables)
        }
        scenes = [_saved_plot(plot, contents) for plot in gallery.scenes()]
        views = [
            _view(results, arm, summary, report, [_saved_plot(plot, contents) for plot in plots])
            for arm, plots in gallery.pictures()
        ]
    # The pictures follow what says who won, and go before the details.
    leading = {name: sections.pop(name) for name in ("Beside the paper", "Results", "Effects") if name in sections}
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    page = template.render(
        name=results.manifest.name,
        findings=findings(results, tables),
        cautions=cautions(results, tables),
        winner=next((view for view in views if winner and view.title == winner.title), None),
        has_job=bool(results.manifest.job),
        table_names=[name for name, table in tables.items() if len(table)],
        leading=leading,
        scenes=scenes,
        views=views,
        unpictured=sum(len(board.scored(protocol)) for protocol in board.protocols) - len(views),
        details=sections,
        provenance=_provenance(results),
    )
    return contents | {"index.html": page.encode()}
