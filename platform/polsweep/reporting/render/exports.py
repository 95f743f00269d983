"""Tables as CSV and Markdown. In each, a user's text stays text."""

import csv
import io
import re

import pandas as pd

from polsweep.reporting.render.printed import Printed

# A spreadsheet would run a cell that starts like this, so such text gets a leading apostrophe.
_FORMULA = r"^(\s*[=+\-@])"
_NUMBER = r"[+−-]?\d[\d,]*(\.\d+)?(e[+−-]\d+)?"


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes("str").columns
    guarded = {name: table[name].str.replace(_FORMULA, r"'\1", regex=True) for name in texts}
    return table.assign(**guarded).to_csv(index=False)


def printed_as_csv(table: Printed) -> str:
    """Return the table's own rows and columns. Plain numbers are spelt so that a spreadsheet reads them as such."""

    def cell(text: str, is_figure: bool) -> str:
        if is_figure and text == "–":
            return ""
        if is_figure and re.fullmatch(_NUMBER, text):
            return text.replace("−", "-").replace(",", "").removeprefix("+")
        if is_figure and re.fullmatch(f"{_NUMBER} to {_NUMBER}", text):
            return text.removeprefix("+")
        return re.sub(_FORMULA, r"'\1", text)

    writer = csv.writer(content := io.StringIO())
    writer.writerow(cell(text, is_figure=False) for text in table.header)
    writer.writerows([cell(text, column not in table.text) for column, text in enumerate(row)] for row in table.rows)
    return content.getvalue()


def as_markdown(table: Printed) -> str:
    def line(cells: list[str], row: int | None = None) -> str:
        texts = (markdown_text(text) for text in cells)
        marked = (f"**{text}**" if (row, column) in table.best else text for column, text in enumerate(texts))
        return "| " + " | ".join(marked) + " |\n"

    rule = "|" + "".join(":--|" if column in table.text else "--:|" for column in range(len(table.header))) + "\n"
    body = "".join(line(cells, row) for row, cells in enumerate(table.rows))
    return f"{markdown_text(table.caption)}\n\n{line(table.header)}{rule}{body}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.splitlines()))
