"""A campaign's result in a few lines of a terminal."""

from itertools import accumulate, islice

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from polsweep.records.results import Results
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.render.cautions import cautions
from polsweep.reporting.render.commands import predict_command
from polsweep.reporting.render.conclusion import findings
from polsweep.reporting.render.printed import Printed
from polsweep.reporting.render.printed.published import printed_tables
from polsweep.reporting.render.printed.scores import scores
from polsweep.support.storage import Place

_MOST_ROWS, _PADDING = 30, 3


def _fitted(shown: Printed, width: int) -> Table:
    """Return the columns that fit unfolded, and at least the first score. Ours keeps the published one beside it."""
    rows = shown.rows[:_MOST_ROWS]
    ends = accumulate(max(map(cell_len, column)) + _PADDING for column in zip(shown.header, *rows, strict=True))
    count = max(sum(end < width for end in ends), 4 if "Rank" in shown.header else 3)
    if shown.header[count : count + 1] == ["Published"]:
        count -= 1
    table = Table(*(Column(name, overflow="fold") for name in shown.header[:count]), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(Text, row[:count]))
    return table


def print_summary(results: Results, tables: dict[str, pd.DataFrame], page: Place, console: Console) -> None:
    """Print the scores, the conclusion, the warnings, and where to go from here."""
    board = Leaderboard(results)
    for shown in [scores(board, tables["summary"]), *islice(printed_tables(results, tables["published"]), 1)]:
        if shown.rows:
            console.print(_fitted(shown, console.width))
    for sentence in findings(results, tables) + cautions(results, tables):
        console.print(Text(sentence))
    console.print(Text(f"\nReport: {page}"), soft_wrap=True)
    if (winner := board.winner()) and (command := predict_command(results, winner)):
        console.print(Text(f"To map a scene: {command}"), soft_wrap=True)
