"""Which basis a scene has, given the elements that are stored, and how its channels follow from them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from math import sqrt
from pathlib import Path

import numpy as np

from polsweep.data.impossible import Elements
from polsweep.data.readers.channels import Channel
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS, CO_POLAR_FIRST, Basis, Pair, packed_indices, pair_of


@dataclass(frozen=True)
class Recipe:
    """A recipe's `compute` turns the images of the stored `elements` into one image for each of the `channels`."""

    basis: Basis
    channels: tuple[str, ...]
    elements: tuple[str, ...]
    compute: Callable[[Elements], list[np.ndarray]]
    pair: Pair | None = None


def choose_recipe(elements: set[str], where: Path) -> Recipe:
    families = {Channel(element).family for element in elements}
    if len(families) != 1:
        found = f"channels of several matrices ({', '.join(sorted(elements))})" if elements else "no radar channels"
        raise InputError(f"{where} holds {found}. It must hold one S2, T3, C3, C2, T2 or T6 matrix.")
    if families == {"products"}:
        return _of_products(sorted(elements), where)
    if families == {"S2"}:
        return _of_scattering(elements)
    largest = max(max(element[1:]) for element in elements)
    if families == {"T"}:
        if largest == "2":
            return Recipe("C2", CHANNELS["C2"], ("T11", "T22", "T12"), _t2_to_c2, ("HH", "VV"))
        return _as_stored("T3", CHANNELS["T3"], CHANNELS["T3"])  # Of a T6, this is the first acquisition.
    if largest > "3":
        raise InputError(f"{where} holds a C{largest} matrix. Convert it to C3 or T3 first.")
    basis: Basis = "C3" if largest == "3" else "C2"
    return _as_stored(basis, CHANNELS[basis], CHANNELS[basis])


def _as_stored(basis: Basis, channels: tuple[str, ...], elements: tuple[str, ...]) -> Recipe:
    return Recipe(basis, channels, elements, lambda stored: [stored[name] for name in elements], pair_of(channels))


def _of_scattering(elements: set[str]) -> Recipe:
    if len(elements) <= 2 and elements != {"HV", "VH"}:
        names = tuple(name for name in CO_POLAR_FIRST if name in elements)
        return _as_stored("S2", names, names)
    # Reciprocity lets either cross-polar channel stand for the other.
    names = ("HH", "HV" if "HV" in elements else "VH", "VH" if "VH" in elements else "HV", "VV")
    return _as_stored("S2", CHANNELS["S2"], names)


def _t2_to_c2(stored: Elements) -> list[np.ndarray]:
    """Return the covariance of (HH, VV), given T2, the coherency of the vector (HH + VV, HH − VV) / √2."""
    t11, t22, t12 = stored["T11"].astype(np.float64), stored["T22"], stored["T12"]
    mean = (t11 + t22) / 2
    return [mean + t12.real, mean - t12.real, (t11 - t22) / 2 - 1j * t12.imag]


def _of_products(terms: Collection[str], where: Path) -> Recipe:
    """Return the recipe for cross products such as HHHV = ⟨HH·conj(HV)⟩.

    They give the C3 of (HH, √2·X, VV), where X is the mean of the cross-polar channels at hand, or a C2 with the
    co-polar channel first.
    """
    measured = [name for name in CO_POLAR_FIRST if any(name in (term[:2], term[2:]) for term in terms)]
    cross = [name for name in measured if name in ("HV", "VH") and name * 2 in terms]
    if len(measured) < 2:
        raise InputError(f"{where} holds only {', '.join(terms)}. polsweep needs a dual-pol or quad-pol covariance.")
    if len(measured) == 2:
        vector = [{name: 1.0} for name in measured]
    else:
        cross = cross or ["HV"]
        vector = [{"HH": 1.0}, {name: sqrt(2) / len(cross) for name in cross}, {"VV": 1.0}]
    sums = [
        [(first + second, a * b) for first, a in vector[row].items() for second, b in vector[column].items()]
        for row, column in zip(*packed_indices(len(vector)), strict=True)
    ]
    held_as = {term: _held_as(term, terms, where) for parts in sums for term, _ in parts}

    def part(stored: Elements, term: str, weight: float) -> np.ndarray:
        image = stored[term] if held_as[term] == term else stored[held_as[term]].conj()
        # Adding zero clears the sign of a zero, on which the digests of stored runs depend.
        return image if weight == 1 else image * weight + 0.0

    def compute(stored: Elements) -> list[np.ndarray]:
        images = [np.sum([part(stored, term, weight) for term, weight in parts], axis=0) for parts in sums]
        return [image.real for image in images[: len(vector)]] + images[len(vector) :]

    basis: Basis = "C2" if len(vector) == 2 else "C3"
    return Recipe(basis, CHANNELS[basis], tuple(held_as.values()), compute, pair_of(measured))


def _held_as(term: str, terms: Collection[str], where: Path) -> str:
    """Return the term if it is stored, and else the one that is its conjugate."""
    for name in (term, term[2:] + term[:2]):
        if name in terms:
            return name
    raise InputError(
        f"{where} lacks the term {term}; it has {', '.join(terms)}. Powers alone are read for one or two "
        "polarisations: use a product with the full covariance, or the single-look complex one."
    )
