"""Polygons or points as a file holds them, with their attributes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from polsweep.data.labels.names import name_key
from polsweep.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20
MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
"""People and programs write these, in any letter case, into a cell that lacks its number."""


@dataclass(frozen=True)
class Features:
    file: Path
    geometries: np.ndarray
    """Each is a Shapely geometry, or None."""
    attributes: list[tuple[str, Sequence[Any]]]
    """Each attribute has a name, and a value for each feature. None and NaN are empty."""
    crs: str | None


def read_utf8(file: Path) -> str:
    """Return the text of a GeoJSON or CSV file."""
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{file} is over {MAX_TEXT_BYTES // 2**20} MiB. Clip it to the scene, or save a GeoPackage.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text (see byte {error.start:,}). Save it with that encoding, which spreadsheets "
            "call 'CSV UTF-8'."
        ) from None


def index_of(wanted: str, names: Sequence[str], what: str, file: Path) -> int:
    """Return the index of the layer, attribute or column that the user named, in whatever letter case."""
    found = [index for index, name in enumerate(names) if name == wanted]
    found = found or [index for index, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(found) > 1:
        raise InputError(f"{file} has more than one {what} named '{wanted}'. Rename or remove the others.")
    if not found:
        raise InputError(f"{file} has no {what} named '{wanted}'. It has: {quoted(names) or 'none'}.")
    return found[0]


def quoted(names: Iterable[str], most: int = 40) -> str:
    """Return the first few names as a list for a message."""
    names = list(names)
    listed = ", ".join(f"{name!r:.60}" for name in names[:most])
    return f"{listed}, ..." if len(names) > most else listed
