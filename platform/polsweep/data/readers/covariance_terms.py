"""Covariance given as products of polarisations (HHHH, HHHV, ...), as UAVSAR and NISAR store it."""

from collections.abc import Mapping
from dataclasses import replace
from math import sqrt
from pathlib import Path

import numpy as np

from polsweep.data.readers.channels import Channel
from polsweep.data.readers.planes import Plane, require_one_size
from polsweep.errors import InputError
from polsweep.polarimetry.bases import Pair, packed_indices, pair_of


def _measured(terms: Mapping[str, Plane]) -> list[str]:
    return [name for name in ("HH", "VV", "HV", "VH") if name * 2 in terms]


def pair_of_terms(terms: Mapping[str, Plane]) -> Pair | None:
    """Return the polarisations of the C2 that `covariance_planes` makes of these terms."""
    return pair_of(_measured(terms))


def covariance_planes(terms: Mapping[str, Plane], where: Path) -> list[tuple[Channel, Plane]]:
    """C3 of the vector (HH, √2·X, VV), with X the mean of the cross-polar channels at hand; or C2, co-polar first."""
    require_one_size(list(terms.values()))
    measured = _measured(terms)
    cross = [name for name in measured if name in ("HV", "VH")]
    if len(measured) < 2:
        raise InputError(f"{where} holds only {', '.join(terms)}. polsweep needs a dual-pol or quad-pol covariance.")
    if len(measured) == 2:
        vector = [{name: 1.0} for name in measured]
    else:
        vector = [{"HH": 1.0}, {name: sqrt(2) / len(cross) for name in cross}, {"VV": 1.0}]

    def term(first: str, second: str) -> Plane:
        if first + second in terms:
            return terms[first + second]
        if second + first in terms:
            return terms[second + first].mapped(np.conj)
        raise InputError(
            f"{where} lacks the term {first}{second}; it has {', '.join(terms)}. Powers alone have no phase: "
            "use a product with the full covariance, or the single-look complex one."
        )

    def element(row: int, column: int) -> Plane:
        parts = [
            term(first, second).scaled(a * b)
            for first, a in vector[row].items()
            for second, b in vector[column].items()
        ]
        return replace(
            parts[0], read=lambda rows, columns: np.sum([part.read(rows, columns) for part in parts], axis=0)
        )

    return [
        (Channel(f"C{row + 1}{column + 1}"), element(row, column))
        for row, column in zip(*packed_indices(len(vector)), strict=True)
    ]
