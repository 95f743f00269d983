"""The polarimetric bases and the order of their channels.

A Hermitian matrix is *packed* along the last axis as its upper triangle, diagonal first. This module needs no torch.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal

Basis = Literal["S2", "T3", "C3", "C2", "intensity", "stack"]
"""Intensities are one or two powers without phase. A stack has several layers, each in a basis of its own."""
DualPol = Literal["HH-HV", "VV-VH", "HH-VV"]
Pair = tuple[str, str]

CHANNELS: dict[Basis, tuple[str, ...]] = {
    "S2": ("HH", "HV", "VH", "VV"),
    "T3": ("T11", "T22", "T33", "T12", "T13", "T23"),
    "C3": ("C11", "C22", "C33", "C12", "C13", "C23"),
    "C2": ("C11", "C22", "C12"),
}

CO_POLAR_FIRST = ("HH", "VV", "HV", "VH")

MATRIX_SIZE = {1: 1, 2: 2, 3: 2, 6: 3}
"""This table gives a matrix's rows by the number of its packed channels. Two intensities are a bare diagonal."""

REFINED_LEE_GRIDS = {5: (3, 1), 7: (3, 2), 9: (5, 2), 11: (5, 3)}
"""This table gives the side and spacing of the refined Lee filter's nine subwindows by window."""


def pair_of(channels: Sequence[str]) -> Pair | None:
    """Return the polarisations of two channels in their order, or None if they are no dual-pol pair.

    Products disagree on whether the transmitted or the received polarisation is named first. So the cross-polar
    channel is always called HV beside HH, and VH beside VV.
    """
    if len(channels) != 2 or len(set(channels) & set(CHANNELS["S2"])) != 2 or set(channels) == {"HV", "VH"}:
        return None
    cross = "HV" if "HH" in channels else "VH"
    first, second = (name if name in ("HH", "VV") else cross for name in channels)
    return first, second


def packed_indices(size: int) -> tuple[list[int], list[int]]:
    """Return the row and the column of each packed channel of a `size` × `size` matrix."""
    pairs = [(index, index) for index in range(size)] + list(combinations(range(size), 2))
    return [row for row, _ in pairs], [column for _, column in pairs]


def channels_by_layer(sizes: Sequence[int]) -> list[list[int]]:
    """Return the indices of each layer's channels in a stack, given the number of channels in each layer.

    The powers of all layers come first, and then the cross products of all layers.

    Example:
        >>> channels_by_layer([3, 2])
        [[0, 1, 4], [2, 3]]
    """
    powers = [MATRIX_SIZE.get(size, size) for size in sizes]
    next_power, next_product, layers = 0, sum(powers), []
    for size, count in zip(sizes, powers, strict=True):
        layers.append([*range(next_power, next_power + count), *range(next_product, next_product + size - count)])
        next_power, next_product = next_power + count, next_product + size - count
    return layers


def stacked_names(layers: Sequence[tuple[str, Sequence[str]]]) -> tuple[str, ...]:
    """Return the names of a stack's channels, such as 'may:T11', from the name and the channels of each layer."""
    names: dict[int, str] = {}
    for (layer, channels), indices in zip(layers, channels_by_layer([len(each) for _, each in layers]), strict=True):
        names |= {index: f"{layer}:{channel}" for index, channel in zip(indices, channels, strict=True)}
    return tuple(names[index] for index in sorted(names))
