"""Recognises channels by the names of their bands, variables and files."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS

_POLARISATIONS = CHANNELS["S2"]
_ELEMENTS = {name: name for name in _POLARISATIONS} | {"S11": "HH", "S12": "HV", "S21": "VH", "S22": "VV"}
_ELEMENTS |= {f"S{name}": name for name in _POLARISATIONS}
_ELEMENTS |= {
    f"{letter}{row}{column}": f"{letter}{row}{column}" for letter in "TC" for row in "123456" for column in "123456"
}
# UAVSAR puts its band and steering angle in front, as in L090HHHV.
_PRODUCT = re.compile(r"(?:[LP]\d{3})?S?([HV]{2})S?([HV]{2})")
_PARTS = {"REAL": "real", "RE": "real", "I": "real", "IMAG": "imag", "IM": "imag", "Q": "imag"}
_POLAR_PARTS = {
    **dict.fromkeys(["AMPLITUDE", "AMP", "MAGNITUDE", "MAG", "MODULUS", "MOD", "ABS"], "amplitude"),
    **dict.fromkeys(["INTENSITY", "POWER"], "intensity"),
    **dict.fromkeys(["PHASE", "PHA", "PHS", "ARG"], "phase"),
}
_PHASE_UNITS = {"DEG": "degrees", "DEGREES": "degrees", "RAD": "radians", "RADIANS": "radians"}

PHASE_PARTS = ("phase", "degrees", "radians")
BAND_HELP = (
    "Name the bands in order with 'bands' (--bands), such as HH,HV,VH,VV or i_HH,q_HH,i_HV,q_HV or "
    "T11,T12_real,T12_imag,...; for whole matrices, give T3, C3, C2, T2, T6 or S2."
)


class Channel(NamedTuple):
    """A channel is an element such as HH, T12 or HHHV, and the part of it that a band holds.

    `part` is '' for the whole, 'real' or 'imag', 'amplitude', 'intensity' or 'decibels', or one of `PHASE_PARTS`.
    `tag` is a polarisation that stands in the name of a matrix element, as in `C11_VV`.
    """

    element: str
    part: str = ""
    tag: str = ""

    def __str__(self) -> str:
        return f"{self.element}_{self.part}" if self.part else self.element

    @property
    def family(self) -> str:
        """Return the kind of matrix that the element belongs to: 'S2', 'T', 'C' or 'products'."""
        if self.element in _POLARISATIONS:
            return "S2"
        return "products" if len(self.element) == 4 else self.element[0]

    @property
    def is_power(self) -> bool:
        """Return whether the element lies on the diagonal of a covariance or coherency matrix, and so is real."""
        if self.family == "products":
            return self.element[:2] == self.element[2:]
        return self.family != "S2" and self.element[1] == self.element[2]

    @property
    def is_polar(self) -> bool:
        """Return whether the band holds a magnitude or a phase."""
        return self.part not in ("", "real", "imag")


def recognise(name: str) -> Channel | None:
    """Return the channel that a band's name or a file's stem speaks of: `s11`, `q_IW1_VV`, `T12_real`, `hh_hv`."""
    words = _words(name)
    named = [_ELEMENTS[word] for word in words if word in _ELEMENTS]
    polarisations = [element for element in named if element in _POLARISATIONS]
    # SNAP tags a matrix element with a polarisation at times; the element is what counts.
    if elements := [element for element in named if element not in _POLARISATIONS]:
        return Channel(elements[-1], part_of(name), polarisations[0] if len(polarisations) == 1 else "")
    products = [match[1] + match[2] for pair in pairwise(words) if (match := _PRODUCT.fullmatch("".join(pair)))]
    if products and len(polarisations) == 2:
        return Channel(products[0], part_of(name))
    if polarisations:
        return Channel(polarisations[-1], part_of(name) or ("decibels" if "DB" in words else ""))
    products = [match[1] + match[2] for word in words if (match := _PRODUCT.fullmatch(word))]
    return Channel(products[-1], part_of(name)) if products else None


def part_of(name: str) -> str:
    """Return the part of an element that a name speaks of, as `Channel.part` spells it."""
    words = _words(name)
    parts = [_PARTS[word] for word in words if word in _PARTS]
    if not parts and "DB" not in words:
        parts = [_POLAR_PARTS[word] for word in words if word in _POLAR_PARTS]
    if parts[-1:] == ["phase"]:
        parts += [_PHASE_UNITS[word] for word in words if word in _PHASE_UNITS]
    return parts[-1] if parts else ""


def other_words(name: str) -> list[str]:
    """Return what is left of a name without its channel, which all files of one scene share."""
    known = _ELEMENTS | _PARTS | _POLAR_PARTS | _PHASE_UNITS
    words = [word for word in _words(name) if word not in known]
    if (channel := recognise(name)) and channel.family == "products":
        words = [word for word in words if not _PRODUCT.fullmatch(word)]
    return words


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.upper())


def without_derived[Holder](named: list[tuple[Channel, Holder]]) -> list[tuple[Channel, Holder]]:
    """Leave out magnitudes, phases and cross products that lie beside the values they were computed from."""
    plain = {channel.element for channel, _ in named if not channel.is_polar}
    if not all(Channel(element).is_power for element in plain):
        families = {Channel(element).family for element in plain}
        # A band such as C11_intensity is the power itself, if no other band is.
        needed = {channel.element for channel, _ in named if channel.is_power and channel.family in families} - plain
        named = [(channel, holder) for channel, holder in named if not channel.is_polar or channel.element in needed]
    return [(channel, holder) for channel, holder in named if channel.family != "products"] or named


def named_bands(names: Iterable[str], count: int, file: Path) -> list[Channel]:
    """Return the channels of a file's `count` bands, from the names that the user gave."""
    channels = []
    for name in names:
        if (channel := recognise(name)) is None:
            raise InputError(f"'{name}' does not name a band of {file}. {BAND_HELP}")
        channels.append(channel)
    if len(channels) != count:
        raise InputError(f"{file} has {count} band(s), but {len(channels)} were named. {BAND_HELP}")
    return channels
