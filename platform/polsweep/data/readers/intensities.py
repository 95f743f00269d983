"""Scenes of one or two powers without phase, such as Sentinel-1 GRD, and the units in which they are stored."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from polsweep.data.impossible import mark_impossible
from polsweep.data.readers.channels import Channel
from polsweep.data.readers.planes import Plane
from polsweep.data.readers.samples import sample_pixels
from polsweep.data.scene import Scene, Units, mark_no_data
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CO_POLAR_FIRST

# Where a product holds one polarisation in several forms, the earliest of these is read.
_UNITS_OF_PARTS: dict[str, Units | None] = {"": None, "intensity": "linear", "amplitude": "amplitude", "decibels": "db"}
_SENTINEL_1_GRD = re.compile(r"s1[a-z]-\w+-grd-[hv]{2}-", re.IGNORECASE)
# No backscatter lies outside these decibels. Fills such as -99, -9999 and 255 do.
_LEAST_DECIBELS, _MOST_DECIBELS = -98, 150
_FEW_PIXELS = 8


def intensity_planes(planes: Sequence[tuple[Channel, Plane]]) -> tuple[list[tuple[Channel, Plane]], Units | None]:
    """Return the planes by polarisation, with the co-polar one first, and the units that their names state.

    There are none unless the planes are the real magnitudes of one or two polarisations.
    """
    for channel, plane in planes:
        is_magnitude = channel.family == "S2" or (channel.family == "products" and channel.is_power)
        if plane.is_complex or not is_magnitude or channel.part not in _UNITS_OF_PARTS:
            return [], None
    held = {channel.element[:2] for channel, _ in planes}
    if len(held) > 2:
        return [], None
    for part, units in _UNITS_OF_PARTS.items():
        found = [(Channel(channel.element[:2]), plane) for channel, plane in planes if channel.part == part]
        if found and {channel.element for channel, _ in found} == held:
            found.sort(key=lambda entry: CO_POLAR_FIRST.index(entry[0].element))
            return found, units or _units_of_product(found[0][1])
    return [], None


def _units_of_product(plane: Plane) -> Units | None:
    """Sentinel-1's own GRD files hold amplitudes in whole numbers. One that was calibrated under its name does not."""
    if _SENTINEL_1_GRD.match(plane.file.name) and plane.read(slice(0, 1), slice(0, 1)).dtype.kind == "u":
        return "amplitude"
    return None


def in_linear_power(scene: Scene, declared: Units | None, where: Path) -> Scene:
    """Return a scene of intensities as linear powers. What the user has `declared` overrules the bands' names."""
    if scene.basis != "intensity":
        if declared not in (None, "linear"):
            raise InputError(
                f"'units' (--units) applies to intensities without phase, and {where} is {scene.kind}. Remove it, or "
                "in a stack give it to the layers of intensities alone."
            )
        return scene
    units = declared or scene.units or "linear"
    _check_units(scene, units, where)
    powers = [name * 2 for name in scene.channels]

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        stored = scene.read_window(rows, columns)
        if units != "linear":
            # In double precision, so that every machine rounds to the same powers.
            stored = _as_powers(stored.real.astype(np.float64), units).astype(np.complex64)
        return mark_impossible(mark_no_data(stored), powers)

    return replace(scene, read_window=read_window, units=units)


def _as_powers(stored: np.ndarray, units: Units) -> np.ndarray:
    if units == "amplitude":
        return np.where((stored >= 0) & (stored < 1e9), stored, np.nan) ** 2
    return 10 ** (np.where((stored > _LEAST_DECIBELS) & (stored < _MOST_DECIBELS), stored, np.nan) / 10)


def _check_units(scene: Scene, units: Units, where: Path) -> None:
    """Refuse a scene whose first channel is plainly not in these units. Noise subtraction spares that channel most."""
    sample = sample_pixels(scene.read_window, scene.shape).real[:, 0]
    # A fill is one number, however many pixels hold it.
    distinct = np.unique(sample)
    if len(distinct) < _FEW_PIXELS:
        return
    negative, name = distinct[distinct < 0], scene.channels[0]
    if units == "db":
        if len(negative) <= 1 and not 3 < np.median(distinct) < _MOST_DECIBELS:
            raise InputError(
                f"{name} in {where} is to be read as decibels, but its values are positive and about "
                f"{np.median(distinct):.3g}. If they are powers, set 'units: linear' (--units linear)."
            )
    elif len(negative) > 0.4 * len(distinct) or np.count_nonzero(negative < -1) > max(2, 0.05 * len(distinct)):
        raise InputError(
            f"{name} in {where} seems to be in decibels: {np.mean(sample < 0):.0%} of its sampled values are negative, "
            f"typically {np.median(negative):.3g}. If so, set 'units: db' (--units db). If it is one part of complex "
            "samples, give the other too."
        )
