"""ENVI rasters as labels. A classification image also names and colours its classes."""

import re
from pathlib import Path

from polsweep.data.readers.envi import Header
from polsweep.data.readers.planes import files_in
from polsweep.data.readers.text import Fields
from polsweep.errors import InputError

_DATA_SUFFIXES = ("", ".img", ".dat", ".bin", ".bsq", ".bil", ".bip", ".raw", ".cls", ".class", ".envi")


def envi_files(file: Path) -> tuple[Header, Path] | None:
    """Return the header and the pixel file of which `file` is one, or None if there is no header."""
    beside = {path.name.lower(): path for path in files_in(file.parent)}
    name, stem = file.name.lower(), file.stem.lower()
    if file.suffix.lower() != ".hdr":
        header = beside.get(f"{name}.hdr")
        if file.suffix.lower() in _DATA_SUFFIXES:
            header = header or beside.get(f"{stem}.hdr")
        return (Header.read(header), file) if header else None
    found = [beside[stem + suffix] for suffix in _DATA_SUFFIXES if stem + suffix in beside]
    if len(found) != 1:
        what = f"several files ({', '.join(path.name for path in found)})" if found else "no file beside it"
        raise InputError(f"{file} describes {what}. Give the file that holds the pixels.")
    return Header.read(file), found[0]


def class_names(fields: Fields) -> dict[int, str]:
    names = _items(fields, "class names", ",")
    _check_length(fields, "class names", len(names), 1)
    return {number: name for number, item in enumerate(names) if (name := item.strip("\"' "))}


def class_colours(fields: Fields) -> dict[int, list[int]]:
    levels = _items(fields, "class lookup", r"[,\s]+")
    if len(levels) % 3 or not all(re.fullmatch(r"\d{1,3}", level) and int(level) < 256 for level in levels):
        raise InputError(f"{fields.file} must give three numbers from 0 to 255 for each class in 'class lookup'.")
    _check_length(fields, "class lookup", len(levels), 3)
    return {start // 3: list(map(int, levels[start : start + 3])) for start in range(0, len(levels), 3)}


def _items(fields: Fields, key: str, separator: str) -> list[str]:
    if key not in fields:
        return []
    text = fields.text(key)
    if text.startswith("{") and not text.endswith("}"):
        raise InputError(f"{fields.file} does not close the list '{key}' with a brace. Copy the file again.")
    text = text.strip("{} ").removesuffix(",")
    return re.split(separator, text) if text else []


def _check_length(fields: Fields, key: str, length: int, per_class: int) -> None:
    """Refuse a list of the wrong length, since a missing entry or a comma in a name shifts all those after it."""
    if length and "classes" in fields and length != per_class * fields.integer("classes"):
        raise InputError(
            f"{fields.file} has {fields.integer('classes')} classes, counting 0, but '{key}' has {length // per_class} "
            "entries. Give one for each class, and no comma in a name."
        )
