"""The file formats that polsweep reads. docs/readers.md shows how to add one."""

from pathlib import Path
from pkgutil import resolve_name

from polsweep.data.readers.format import Format

# Where two formats fit a path, or a folder holds products of both, the earlier one is read.
READERS = [
    "polsweep.data.readers.ceos:CEOS",
    "polsweep.data.readers.dimap:DIMAP",
    "polsweep.data.readers.uavsar:UAVSAR",
    "polsweep.data.readers.nisar:NISAR",
    "polsweep.data.readers.polsarpro:POLSARPRO",
    "polsweep.data.readers.per_channel:GEOTIFF",
    "polsweep.data.readers.arrays:MATLAB",
    "polsweep.data.readers.per_channel:NUMPY",
    "polsweep.data.readers.per_channel:CHANNEL_FOLDER",
]


def formats() -> list[Format]:
    """Return the registered formats, in order."""
    return [resolve_name(reference) for reference in READERS]


def format_of(path: Path) -> Format | None:
    """Return the format of a file or folder, or None if it has none. A file's suffix counts before all else."""
    by_suffix = [each for each in formats() if path.is_file() and path.suffix.lower() in each.suffixes]
    if by_suffix:
        return by_suffix[0]
    return next((each for each in formats() if each.recognises(path)), None)


def known_formats() -> str:
    """Return a sentence that lists the formats, for a message about a path that has none of them."""
    names = [f"{each.name} ({each.suffixes[0]})" if each.suffixes else each.name for each in formats()]
    return f"polsweep reads {', '.join(names[:-1])} and {names[-1]}; unpack archives first."
