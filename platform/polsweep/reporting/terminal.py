"""A campaign's result in a few lines of a terminal."""

from itertools import islice

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from polsweep.reporting import comparison, conclusion, printed
from polsweep.reporting.results import Results
from polsweep.storage import Place

_MOST_COLUMNS, _MOST_ROWS = 5, 30


def print_summary(results: Results, tables: dict[str, pd.DataFrame], report: Place, console: Console) -> None:
    for shown in [
        printed.scores(results, tables["summary"]),
        *islice(comparison.printed_tables(results, tables["published"]), 1),
    ]:
        table = Table(*(Column(name, overflow="fold") for name in shown.header[:_MOST_COLUMNS]), box=box.SIMPLE_HEAD)
        for row in shown.rows[:_MOST_ROWS]:
            table.add_row(*map(Text, row[:_MOST_COLUMNS]))
        console.print(table)
    for sentence in conclusion.findings(results, tables) + conclusion.cautions(results, tables):
        console.print(Text(sentence))
    console.print(Text(f"\nReport: {report / 'index.html'}"), soft_wrap=True)
