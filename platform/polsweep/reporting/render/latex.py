"""Printed tables as LaTeX, for `\\input` with the packages booktabs, graphicx and longtable. Text stays text.

Type is kept readable: long text wraps, and a table that is too wide goes on in further blocks of columns.
"""

import textwrap
from collections.abc import Iterator

from pylatexenc.latexencode import UnicodeToLatexEncoder

from polsweep.reporting.render.printed import Printed

_SPECIAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " ", "−": "$-$"}
    | {mark: f"$^{digit}$" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)
_BEYOND_ASCII = UnicodeToLatexEncoder(non_ascii_only=True, unknown_char_warning=False)
_LINES_ON_A_PAGE = 40
# Widths are counted in characters of \small type. The line of LaTeX's `article`, a narrow one, holds 75. A float may
# be wider, since it is scaled to fit: there to 7 points at the least, and in most journals not at all.
_LINE, _FLOAT_LINE, _GAP = 72, 94, 2
_FIRST_COLUMN, _TEXT_COLUMN, _HEADING = 26, 42, 9
_STYLE = r"\small\setlength{\tabcolsep}{4pt}"
_SCALED_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"

Lines = list[str]
"""The lines of one cell."""


def _text(text: str) -> str:
    return _BEYOND_ASCII.unicode_to_latex(text.translate(_SPECIAL))


def _wrapped(table: Printed) -> list[list[Lines]]:
    """Return the header and then each row, with every cell broken into lines."""
    columns = []
    for column, (heading, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        lines = [textwrap.wrap(cell, _TEXT_COLUMN if column else _FIRST_COLUMN) for cell in cells]
        longest_word = min(max(map(len, heading.split()), default=0), _FIRST_COLUMN)
        width = max(_HEADING, longest_word, *(len(line) for cell in lines for line in cell))
        columns.append([textwrap.wrap(heading, width), *lines])
    return [list(row) for row in zip(*columns, strict=True)]


def _blocks(rows: list[list[Lines]], line: int) -> Iterator[list[int]]:
    """Yield groups of columns that each fit on a line. Every group starts with the first column."""
    widths = [
        _GAP + max((len(text) for cell in column for text in cell), default=0) for column in zip(*rows, strict=True)
    ]
    block = [0]
    for column in range(1, len(widths)):
        if len(block) > 1 and sum(widths[each] for each in [*block, column]) > line:
            yield block
            block = [0]
        block.append(column)
    yield block


def _cell(lines: Lines, alignment: str, is_heading: bool, is_bold: bool) -> str:
    texts = [f"\\textbf{{{_text(line)}}}" if is_bold else _text(line) for line in lines]
    if len(texts) < 2:
        return "".join(texts)
    stacked = " \\\\ ".join(texts)
    return f"\\begin{{tabular}}[{'b' if is_heading else 't'}]{{@{{}}{alignment}@{{}}}}{stacked}\\end{{tabular}}"


def _parts(table: Printed, rows: list[list[Lines]], block: list[int]) -> tuple[str, str, str]:
    """Return the alignments, the head and the body of one block of columns."""
    alignments = {column: "l" if column in table.text else "r" for column in block}
    lines = [
        ("\\midrule\n" if place in table.ruled else "")
        + " & ".join(
            _cell(row[column], alignments[column], place < 0, (place, column) in table.best) for column in block
        )
        + " \\\\\n"
        for place, row in enumerate(rows, -1)
    ]
    return "".join(alignments.values()), f"\\toprule\n{lines[0]}\\midrule\n", "".join(lines[1:]) + "\\bottomrule\n"


def as_latex(table: Printed) -> str:
    """Return the table with the label `tab:NAME`: as a float, or as a `longtable` if it is longer than a page."""
    rows, caption = _wrapped(table), f"\\caption{{{_text(table.caption)}}}\\label{{tab:{table.name}}}"
    blocks = list(_blocks(rows, _FLOAT_LINE))
    if len(blocks) * sum(max(1, *map(len, row)) for row in rows) <= _LINES_ON_A_PAGE:
        tabulars = [
            f"{_SCALED_TO_FIT}{{%\n\\begin{{tabular}}{{{columns}}}\n{head}{body}\\end{{tabular}}}}\n"
            for columns, head, body in (_parts(table, rows, block) for block in blocks)
        ]
        stacked = "\\par\\medskip\n".join(tabulars)
        return f"\\begin{{table}}[htbp]\n\\centering\n{caption}\\smallskip\n{_STYLE}\n{stacked}\\end{{table}}\n"
    text = ""
    for columns, head, body in (_parts(table, rows, block) for block in _blocks(rows, _LINE)):
        # Every longtable takes a number, but these are one table.
        opening = "\\addtocounter{table}{-1}\n" if text else ""
        first_head = "" if text else f"{caption} \\\\\n{head}\\endfirsthead\n"
        text += f"{opening}\\begin{{longtable}}{{{columns}}}\n{first_head}{head}\\endhead\n{body}\\end{{longtable}}\n"
    return f"{{{_STYLE}\n{text}}}\n"
