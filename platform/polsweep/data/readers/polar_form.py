"""Complex elements that are stored as an amplitude or an intensity, and a phase."""

from dataclasses import replace

import numpy as np

from polsweep.data.readers.channels import PHASE_PARTS, Channel
from polsweep.data.readers.planes import Plane
from polsweep.data.readers.samples import sample_pixels
from polsweep.errors import InputError

_TURNS = {"radians": 2 * np.pi, "degrees": 360.0}
_ROUNDING = 1.001


def join_polar_parts(planes: dict[Channel, Plane]) -> dict[Channel, Plane]:
    """Return the planes with each magnitude and its phase as one complex plane."""
    joined = {channel: plane for channel, plane in planes.items() if not channel.is_polar}
    phases = {
        channel.element: (channel.part, plane)
        for channel, plane in planes.items()
        if channel.part in PHASE_PARTS and not channel.is_power
    }
    unstated = [plane for part, plane in phases.values() if part == "phase"]
    turns = _TURNS | ({"phase": _find_turn(unstated)} if unstated else {})
    for channel, plane in planes.items():
        whole = Channel(channel.element)
        if not channel.is_polar or whole in joined:
            continue
        if channel.element in phases and channel.part not in PHASE_PARTS:
            unit, phase = phases[channel.element]
            joined[whole] = _joined(channel, plane, phase, turns[unit])
        elif channel.is_power or channel.part not in PHASE_PARTS:
            joined[whole] = plane
    return joined


def _joined(channel: Channel, magnitude: Plane, phase: Plane, turn: float) -> Plane:
    sample = _sample(magnitude)
    if channel.part == "decibels" or len(np.unique(sample[sample < 0])) > max(2, len(sample) // 100):
        raise InputError(
            f"{channel} in {magnitude.file} seems to be in decibels, by its name or its negative values. "
            "Export it in linear units, or export complex samples."
        )
    # The intensity of a polarisation is a squared amplitude, while a cross product is a power already.
    is_squared = channel.part == "intensity" and channel.family == "S2"

    def read(rows: slice, columns: slice) -> np.ndarray:
        size, angle = (plane.read(rows, columns).astype(np.float64) for plane in (magnitude, phase))
        is_valid = (size >= 0) & (size < 1e19) & (np.abs(angle) <= _ROUNDING * turn) & ((size != angle) | (size < 99))
        size, angle = np.where(is_valid, size, np.nan), np.where(is_valid, angle, 0)
        return (np.sqrt(size) if is_squared else size) * np.exp(2j * np.pi * angle / turn)

    return replace(magnitude, is_complex=True, read=read)


def _find_turn(phases: list[Plane]) -> float:
    """Return a whole turn in the unit of these phases. Speckle spreads them round the circle, so their range tells."""
    # Each value counts once, so that a fill does not outweigh the data.
    angles = np.unique(np.concatenate([_sample(plane) for plane in phases]))
    if len(angles) == 0:
        return _TURNS["radians"]
    reach = np.abs(np.percentile(angles, [2, 98], method="nearest")).max()
    if 1 < reach <= _ROUNDING * _TURNS["radians"]:
        return _TURNS["radians"]
    if 150 < reach <= 180 or 300 < reach <= 360:
        return _TURNS["degrees"]
    raise InputError(
        f"The phases in {phases[0].file} reach {reach:.4g}, which is a turn neither in radians nor in degrees. "
        "Put the unit in the bands' names, as in phase_rad_HH or phase_deg_HH, or export complex samples."
    )


def _sample(plane: Plane) -> np.ndarray:
    return sample_pixels(lambda rows, columns: plane.read(rows, columns)[..., None], plane.shape)[:, 0].astype(float)
