"""Values that no radar measures: fills that a file does not declare, and powers in decibels.

The rules for a pixel look at that pixel alone, so that no result depends on the window in which it was read.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from polsweep.data.scene import NO_DATA, mark_no_data
from polsweep.errors import InputError

Elements = Mapping[str, np.ndarray]
"""Images of one shape go by their element's name. HH, T12 and HHHV are complex, and T11 and HHHH real."""

# Uncalibrated powers reach about 1e16. Fills such as 1e20 and -3.4e38 lie above this.
_HUGE = 1e19
_SMALL_FILLS = [-99, -128, 255, 999, -999, -999.9]
_LARGE_FILLS = [
    *(sign * size for size in (9999, 9999.9, 99999, 999999, 9999999, 32767, 32768, 2**31) for sign in (1, -1)),
    *(65535, 2**32),
]
_FILLS = np.array(_SMALL_FILLS + _LARGE_FILLS, np.float32)
_SATURATED = 32767
# Rounding and noise subtraction leave calibrated powers a little below zero, but never this far.
_LEAST_SPAN = -0.5
# A cross product is at most half the total power. Lossy formats exceed that, though not by this much.
_MOST_CROSS_PER_POWER = 100
_MOST_DECIBELS = 150
_FEW_PIXELS = 8


def is_fill(elements: Elements) -> np.ndarray:
    """Return where the pixels hold a number that stands for no data, in every element or in one.

    Samples in whole numbers can equal a small number by chance, so the fewer elements agree, the more unusual the
    number must be.
    """
    powers = [image for name, image in elements.items() if _is_power(name)]
    phased = [image for name, image in elements.items() if not _is_power(name)]
    found = _is_one_number(list(elements.values()), is_matrix=bool(powers))
    for image in phased:
        size = np.abs(image)
        found |= size >= _HUGE
        if (large := size > 9000).any():
            values = image[large]
            found[large] |= _is_listed(values.real) & _is_flat(values) & (values.real != _SATURATED)
    for image in powers:
        size = np.abs(image)
        found |= size >= _HUGE
        if (large := size >= 99).any():
            values, beside = image[large], np.array([other[large] for other in powers])
            is_alone = beside.sum(axis=0) < 1.01 * values
            found[large] |= _is_listed(values) & ((values < 0) | is_alone | (beside == values).all(axis=0))
    return found


def is_impossible(elements: Elements) -> np.ndarray:
    """Return where the pixels are fills, or matrices that are far from any covariance."""
    with np.errstate(over="ignore", invalid="ignore"):
        found = is_fill(elements)
        if powers := [image.astype(np.float32, copy=False) for name, image in elements.items() if _is_power(name)]:
            found |= reduce(np.add, powers) < _LEAST_SPAN
            limit = _MOST_CROSS_PER_POWER * reduce(np.add, map(np.abs, powers))
            for name, image in elements.items():
                if not _is_power(name):
                    found |= np.abs(image) > limit
    return found


def mark_impossible(values: np.ndarray, channels: Sequence[str]) -> np.ndarray:
    """Set to NaN, in place, the pixels of complex64 (..., channels) `values` that are impossible or have no data."""
    images = zip(channels, np.moveaxis(values, -1, 0), strict=True)
    values[is_impossible({name: image.real if _is_power(name) else image for name, image in images})] = NO_DATA
    return mark_no_data(values)


def check_linear(sample: Elements, where: Path) -> None:
    """Refuse a scene whose `sample` of pixels, which is free of fills, is in decibels or is no covariance."""
    powers = {name: values for name, values in sample.items() if _is_power(name)}
    # Noise subtraction makes some powers negative, and half of the real parts of S2 are.
    least_share = 0.05 if powers else 0.9
    for name, values in (powers or sample).items():
        negative = values.real[values.real < -1]
        if len(np.unique(negative)) < _FEW_PIXELS or len(negative) < least_share * len(values):
            continue
        if max(values.real.max(), -np.median(np.unique(negative))) < _MOST_DECIBELS:
            raise InputError(
                f"{name} in {where} seems to be in decibels: {len(negative) / len(values):.0%} of its sampled values "
                f"are negative, down to {negative.min():.1f}. Export the scene in linear units, without converting "
                "any band to dB."
            )
    too_coherent = [
        np.abs(values) > 1.2 * np.sqrt(np.prod([np.maximum(powers[power], 0.0) for power in _powers_of(name)], axis=0))
        for name, values in sample.items()
        if name not in powers and powers.keys() >= set(_powers_of(name))
    ]
    if too_coherent and len(too_coherent[0]) >= _FEW_PIXELS and (share := np.any(too_coherent, axis=0).mean()) > 0.8:
        raise InputError(
            f"{where} holds no covariance or coherency matrices: in {share:.0%} of the sampled pixels, a cross product "
            "is larger than its two powers allow. Export every band in linear power, not in decibels or as an "
            "amplitude, and check the order of 'bands'."
        )


def _powers_of(element: str) -> tuple[str, str]:
    """Return the powers in an element's row and column: T11 and T22 for T12, and HHHH and HVHV for HHHV."""
    if len(element) == 3 and element[0] in "TC":
        return element[0] + element[1] * 2, element[0] + element[2] * 2
    return element[:2] * 2, element[2:] * 2


def _is_power(element: str) -> bool:
    return element in _powers_of(element)


def _is_listed(values: np.ndarray) -> np.ndarray:
    return np.isin(values.astype(np.float32), _FILLS)


def _is_flat(values: np.ndarray) -> np.ndarray:
    """Return where values could be a fill c, which is c + 0j in a complex band and c + cj in two real bands."""
    return (values.imag == 0) | (values.imag == values.real)


def _is_one_number(images: list[np.ndarray], is_matrix: bool) -> np.ndarray:
    first = images[0].real
    if len(images) == 1:
        return np.zeros(first.shape, bool)
    found = (first == images[1].real) & (first != 0)
    if not found.any():
        return found
    values = np.array([image[found] for image in images])
    number = values[0].real
    is_same = ((values.real == number) & _is_flat(values)).all(axis=0)
    if is_matrix:
        # Two samples that are equal by chance give a single-look C2 of one positive, real number.
        is_unusual = (number < 0) | values.imag.any(axis=0) | ((number >= 99) & (len(images) > 3))
    elif len(images) == 2:
        is_unusual = (np.abs(number) >= 999) | _is_listed(number)
    else:
        is_unusual = (number < 0) | (number >= 99)
    found[found] = is_same & is_unusual
    return found
