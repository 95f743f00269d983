"""Recognises channels by name, and assembles named planes into a scene."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from polsweep.data.georeference import Georeference
from polsweep.data.readers.planes import Plane, join_parts, require_one_size
from polsweep.data.scene import NO_DATA, Scene, mark_no_data, no_georeference
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS, Basis, Pair, pair_of

_ELEMENTS = {name: name for name in CHANNELS["S2"]} | {"S11": "HH", "S12": "HV", "S21": "VH", "S22": "VV"}
_ELEMENTS |= {f"S{name}": name for name in CHANNELS["S2"]}
_ELEMENTS |= {
    f"{letter}{row}{column}": f"{letter}{row}{column}" for letter in "TC" for row in "123456" for column in "123456"
}
_PARTS = {"REAL": "real", "RE": "real", "I": "real", "IMAG": "imag", "IM": "imag", "Q": "imag"}

BAND_HELP = (
    "Name the bands in order with 'bands' (--bands), such as HH,HV,VH,VV or i_HH,q_HH,i_HV,q_HV or "
    "T11,T12_real,T12_imag,...; for whole matrices, give T3, C3, C2, T6 or S2."
)


class Channel(NamedTuple):
    """An element such as HH or T12, and 'real', 'imag' or '' for the whole of it."""

    element: str
    part: str = ""

    def __str__(self) -> str:
        return f"{self.element}_{self.part}" if self.part else self.element


def recognise(name: str) -> Channel | None:
    """The channel that a band's name or a file's stem speaks of: `s11`, `imagery_HH`, `q_IW1_VV`, `T12_real`."""
    words = _words(name)
    elements = [_ELEMENTS[word] for word in words if word in _ELEMENTS]
    # SNAP tags a matrix element with a polarisation at times; the element is what counts.
    elements = [element for element in elements if element not in CHANNELS["S2"]] or elements
    if not elements:
        return None
    parts = [_PARTS[word] for word in words if word in _PARTS]
    return Channel(elements[-1], parts[-1] if parts else "")


def other_words(name: str) -> list[str]:
    """What is left of a name without its channel, which all files of one scene share."""
    return [word for word in _words(name) if word not in _ELEMENTS and word not in _PARTS]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.upper())


def named_bands(names: Iterable[str], count: int, file: Path) -> list[Channel]:
    """The channels of a file's `count` bands, from the names that the user gave."""
    channels = []
    for name in names:
        if (channel := recognise(name)) is None:
            raise InputError(f"'{name}' does not name a band of {file}. {BAND_HELP}")
        channels.append(channel)
    if len(channels) != count:
        raise InputError(f"{file} has {count} band(s), but {len(channels)} were named. {BAND_HELP}")
    return channels


def assemble(
    planes: Iterable[tuple[Channel, Plane]],
    where: Path,
    format: str,
    georeference: Callable[[], Georeference | None] = no_georeference,
    mask: Plane | None = None,
    pair: Pair | None = None,
) -> Scene:
    """Return the scene that these planes make up.

    Where `mask` is zero or NaN, there is no data. `pair` is what the product says of a C2's polarisations.
    """
    by_channel: dict[Channel, Plane] = {}
    for named, plane in planes:
        # A complex plane is whole, even if its name happens to hold a word such as I or RE.
        channel = Channel(named.element) if plane.is_complex else named
        if channel in by_channel:
            raise InputError(
                f"{where} holds {channel} twice ({by_channel[channel].file.name} and {plane.file.name}). "
                "Keep one scene, swath or date in it."
            )
        by_channel[channel] = plane
    basis, names = _choose_basis({channel.element for channel in by_channel}, where)
    stored = [*by_channel.values(), *([mask] if mask else [])]
    require_one_size(stored)
    readers = [_element_reader(name, by_channel, basis, where) for name in names]

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start, len(names)), np.complex64)
        for index, read in enumerate(readers):
            values[..., index] = read(rows, columns)
        if mask:
            values[~(np.abs(mask.read(rows, columns)) > 0)] = NO_DATA
        return mark_no_data(values)

    files = tuple(dict.fromkeys(plane.file for plane in stored))
    channels = CHANNELS["S2"] if basis == "S2" and len(names) == 4 else names
    pair = pair if basis == "C2" else pair_of(channels)
    return Scene(basis, channels, stored[0].shape, read_window, format, files, georeference, pair)


def _choose_basis(elements: set[str], where: Path) -> tuple[Basis, tuple[str, ...]]:
    """The basis, and the stored element that fills each of its channels."""
    families = {"S2" if element in CHANNELS["S2"] else element[0] for element in elements}
    if len(families) != 1:
        found = f"channels of several matrices ({', '.join(sorted(elements))})" if elements else "no radar channels"
        raise InputError(f"{where} holds {found}. It must hold one S2, T3, C3, C2 or T6 matrix.")
    if families == {"T"}:
        return "T3", CHANNELS["T3"]  # Of a T6, this is the first acquisition.
    if families == {"C"}:
        largest = max(max(element[1:]) for element in elements)
        if largest > "3":
            raise InputError(f"{where} holds a C{largest} matrix. Convert it to C3 or T3 first.")
        basis: Basis = "C3" if largest == "3" else "C2"
        return basis, CHANNELS[basis]
    if len(elements) <= 2 and elements != {"HV", "VH"}:
        return "S2", tuple(name for name in ("HH", "VV", "HV", "VH") if name in elements)  # Co-polar first.
    # Reciprocity lets either cross-polar channel stand for the other.
    return "S2", ("HH", "HV" if "HV" in elements else "VH", "VH" if "VH" in elements else "HV", "VV")


def _element_reader(
    name: str, planes: dict[Channel, Plane], basis: Basis, where: Path
) -> Callable[[slice, slice], np.ndarray]:
    whole, real, imaginary = (planes.get(Channel(name, part)) for part in ("", "real", "imag"))
    if basis != "S2" and name[1] == name[2] and (power := whole or real):
        return lambda rows, columns: power.read(rows, columns).real
    if real and imaginary:
        return lambda rows, columns: join_parts(real.read(rows, columns), imaginary.read(rows, columns))
    if whole and whole.is_complex:
        return whole.read
    if whole:
        raise InputError(
            f"{name} in {whole.file} is real, so it has no phase. polsweep needs complex data: "
            "a single-look complex product, or a whole covariance or coherency matrix."
        )
    missing = f"{name}_imag" if real else f"{name}_real" if imaginary else name
    raise InputError(f"{where} lacks {missing}, which its {basis} matrix needs. Copy or export the scene again.")
