"""Points in a CSV file, as spreadsheets and GPS programs save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from polsweep.data.geometry.georeference import WGS84
from polsweep.data.labels.names import name_key
from polsweep.data.labels.vectors.features import MISSING, Features, index_of, quoted, read_utf8
from polsweep.errors import InputError

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30
# These are the usual names of the x and the y column, without their units and punctuation.
_DEGREES = ("(gps|decimal)?(lon|long|lng|longitude)(dd|deg|wgs)?", "(gps|decimal)?(lat|latitude)(dd|deg|wgs)?")
_OTHER_AXES = (
    ("(point|utm)?x(coord|coordinate|utm)?", "(point|utm)?y(coord|coordinate|utm)?"),
    ("(utm)?east(ing)?", "(utm)?north(ing)?"),
    ("col(umn)?", "row"),
)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,'’ ])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")

Row = tuple[int, list[str]]
"""A row is its line number and its cells."""


def read_table(file: Path, xy: tuple[str, str] | None, has_crs: bool) -> Features:
    """Read a point from each row below the header, which is the first line that names the coordinates.

    `xy` names their columns, and `has_crs` says whether the user has named their coordinate system.
    """
    text = read_utf8(file)
    delimiter, header_line, header = _find_header(text, xy, file)
    if xy:
        x, y = (index_of(name, header, "column", file) for name in xy)
    else:
        x, y = _choose_axes(header, has_crs, file)
    rows = _body(text, delimiter, header_line, header, file)
    positions = _positions(rows, (x, y), header, file)
    points = shapely.points(positions)
    points[np.isnan(positions).any(axis=1)] = None
    others = [at for at in range(len(header)) if at not in (x, y)]
    attributes = [(header[at], [cells[at] for _, cells in rows]) for at in others if header[at]]
    return Features(file, points, list(attributes), WGS84 if (x, y) in _axes(header, _DEGREES) else None)


def _rows(text: str, delimiter: str, file: Path, first_line: int, strict: bool = True) -> Iterator[Row]:
    lines = islice(io.StringIO(text), first_line - 1, None)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), first_line
    try:
        for cells in reader:
            yield line, [" ".join(cell.split()) for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"Cannot read line {line} of {file} ({error}). Check its quotation marks.") from None


def _find_header(text: str, xy: tuple[str, str] | None, file: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's line number and the columns' names."""
    seen: list[list[str]] = []
    for number, line in enumerate(islice(io.StringIO(text), _MOST_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            _, cells = next(_rows(line.rstrip("\n").lstrip("#") + "\n", delimiter, file, 1, strict=False))
            seen.append(cells)
            if xy and {name_key(name) for name in xy} <= {name_key(cell) for cell in cells}:
                return delimiter, number, cells
            if not xy and any(_axes(cells, names) for names in (_DEGREES, *_OTHER_AXES)):
                return delimiter, number, cells
    longest: list[str] = max(seen, key=len, default=[])
    wanted = " and ".join(map(repr, xy)) if xy else "of the coordinates, such as lon and lat, or x and y"
    raise InputError(
        f"{file} has no header with the columns {wanted}. Its first full line is: "
        f"{quoted(longest) or 'none'}. Add a header, or name the two columns with 'label_xy' "
        "(--label-xy X,Y)."
    )


def _axes(header: Sequence[str], patterns: tuple[str, str]) -> list[tuple[int, int]]:
    """Return the pairs of columns whose names fit the patterns for x and y."""
    bare = [re.sub(r"\(.*\)|\[.*\]|[\W\d_]", "", name[:60].lower()) for name in header]
    xs, ys = ([at for at, name in enumerate(bare) if re.fullmatch(pattern, name)][:4] for pattern in patterns)
    return [(x, y) for x in xs for y in ys]


def _choose_axes(header: Sequence[str], has_crs: bool, file: Path) -> tuple[int, int]:
    """Return the columns of x and y. Longitude and latitude win, unless a named system could be meant for others."""
    pairs = _axes(header, _DEGREES)
    if has_crs or not pairs:
        pairs += [pair for names in _OTHER_AXES for pair in _axes(header, names)]
    if len(pairs) > 1:
        names = quoted(f"{header[x]},{header[y]}" for x, y in pairs)
        raise InputError(f"{file} has several pairs of coordinates: {names}. Choose with 'label_xy' (--label-xy).")
    return pairs[0]


def _body(text: str, delimiter: str, header_line: int, header: list[str], file: Path) -> list[Row]:
    """Return the rows below the header, without empty ones, comments and repeats of the header."""
    rows, width = [], len(header)
    for line, cells in _rows(text, delimiter, file, header_line + 1):
        if any(cells[width:]):
            raise InputError(
                f"Line {line} of {file} has {len(cells)} cells, but the header has {width}. Put quotation marks round "
                f"any value that holds a {delimiter!r}, such as a number with a decimal comma."
            )
        is_comment = len(cells) == 1 and cells[0].startswith("#")
        if any(cells) and cells != header and not is_comment:
            rows.append((line, cells + [""] * (width - len(cells))))
    return rows


def _positions(rows: list[Row], axes: tuple[int, int], header: list[str], file: Path) -> np.ndarray:
    """Return (n, 2) coordinates, with NaN where a row has neither.

    The mark in 500,005 is decimal, unless another coordinate, such as 5,799,995, shows that it groups thousands.
    """
    texts = [[cells[at].replace("−", "-").removesuffix("°") for at in axes] for _, cells in rows]
    unplain = (text for pair in texts for text in pair if not _PLAIN_NUMBER.fullmatch(text))
    marks = {match["mark"] for text in unplain if (match := _GROUPED_NUMBER.fullmatch(text))}
    positions = np.full((len(rows), 2), np.nan)
    for index, pair in enumerate(texts):
        if all(text.lower() in MISSING for text in pair):
            continue
        for axis, text in enumerate(pair):
            if marks and (match := _GROUPED_NUMBER.fullmatch(text)) and match["mark"] in marks:
                text = text.replace(match["mark"], "")
            if not _PLAIN_NUMBER.fullmatch(text):
                raise InputError(
                    f"Line {rows[index][0]} of {file} has {text!r:.40} in the column '{header[axes[axis]]}'. Write a "
                    "number such as 52.3412 or 52,3412 there, or remove the line."
                )
            positions[index, axis] = float(text.replace(",", "."))
    return positions
