"""Tables as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import re

import pandas as pd
from pylatexenc.latexencode import UnicodeToLatexEncoder

from polsweep.reporting.render.printed import Printed

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " ", "−": "$-$"}
    | {mark: f"$^{digit}$" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)
_BEYOND_ASCII = UnicodeToLatexEncoder(non_ascii_only=True, unknown_char_warning=False)
_ROWS_ON_A_PAGE = 40


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run a cell that starts like a formula, so such text gets a leading apostrophe."""
    texts = table.select_dtypes("str").columns
    guarded = {name: table[name].str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True) for name in texts}
    return table.assign(**guarded).to_csv(index=False)


def as_markdown(table: Printed) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(markdown_text, cells)) + " |\n"

    rule = "|" + "".join(":--|" if column in table.text else "--:|" for column in range(len(table.header))) + "\n"
    return f"{markdown_text(table.caption)}\n\n{line(table.header)}{rule}{''.join(map(line, table.rows))}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.splitlines()))


def _latex_text(text: str) -> str:
    return _BEYOND_ASCII.unicode_to_latex(text.translate(_LATEX))


def as_latex(table: Printed) -> str:
    """For \\input, with the packages booktabs, graphicx and longtable. A table too wide for the page is scaled."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + " \\\\\n"

    columns = "".join("l" if column in table.text else "r" for column in range(len(table.header)))
    caption = f"\\caption{{{_latex_text(table.caption)}}}"
    head, body = f"\\toprule\n{line(table.header)}\\midrule\n", "".join(map(line, table.rows)) + "\\bottomrule\n"
    if len(table.rows) > _ROWS_ON_A_PAGE:
        return f"\\begin{{longtable}}{{{columns}}}\n{caption} \\\\\n{head}\\endhead\n{body}\\end{{longtable}}\n"
    fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
    tabular = f"\\begin{{tabular}}{{{columns}}}\n{head}{body}\\end{{tabular}}"
    return f"\\begin{{table}}[htbp]\n\\centering\n{caption}\n{fitted}{{%\n{tabular}}}\n\\end{{table}}\n"
