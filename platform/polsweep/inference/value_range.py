"""The range of a training scene's levels, by which a scene that plainly does not fit its model is recognised."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from polsweep.data.levels import block_levels, percentiles_of
from polsweep.data.scene import Scene
from polsweep.errors import InputError

_ROWS_AT_ONCE = 256
_MARGIN_DB = 3.0
_SAMPLED_WINDOWS_ACROSS, _SAMPLED_SIDE = 12, 32
# A part of the training scene this large cannot lie mostly in the outermost percent of its levels.
_LARGE_SHARE = 0.05
_FORCE = "If the scene really differs this much, --force maps it as it is."


def sampled_levels(scene: Scene) -> np.ndarray:
    """Return the levels of windows that are spread evenly over the scene."""
    spans = []
    for length in scene.shape:
        if length <= _SAMPLED_WINDOWS_ACROSS * _SAMPLED_SIDE:
            spans.append([slice(0, length)])
        else:
            starts = np.linspace(0, length - _SAMPLED_SIDE, _SAMPLED_WINDOWS_ACROSS).astype(int).tolist()
            spans.append([slice(start, start + _SAMPLED_SIDE) for start in starts])
    return np.concatenate([block_levels(scene.read_window(*window), scene.basis) for window in product(*spans)])


@dataclass(frozen=True)
class ValueRange:
    """`percentiles` has the 0th, 1st, 50th, 99th and 100th of each level, over a scene of so many `pixels`."""

    percentiles: list[list[float]]
    pixels: int

    @classmethod
    def measure(cls, values: np.ndarray, basis: str) -> Self | None:
        """Return the range of complex (H, W, C) values, or None if none has any power."""
        strips = (values[top : top + _ROWS_AT_ONCE] for top in range(0, len(values), _ROWS_AT_ONCE))
        percentiles = percentiles_of([block_levels(strip, basis) for strip in strips])
        return cls.of_scenes([percentiles], [values.shape[0] * values.shape[1]])

    @classmethod
    def of_scenes(cls, percentiles: Sequence[np.ndarray | None], pixels: Sequence[int]) -> Self | None:
        """Return the range that covers several scenes, given each one's percentiles and number of pixels."""
        known = np.array([each for each in percentiles if each is not None])
        if not len(known):
            return None
        parts = known[..., :2].min(0), np.median(known[..., 2:3], axis=0), known[..., 3:].max(0)
        return cls(np.hstack(parts).tolist(), int(max(pixels)))

    @classmethod
    def around(cls, power: float, decibels: float) -> Self:
        """Return a range of total power alone, which reaches so many `decibels` to each side of a typical `power`."""
        middle = float(10 * np.log10(power))
        return cls([[middle + side * decibels for side in (-1, -1, 0, 1, 1)]], 0)

    def check(self, levels: np.ndarray, pixels: int, channels: tuple[str, ...]) -> None:
        """Refuse a scene of so many `pixels` whose typical levels occur nowhere in the training scene."""
        if not len(levels):
            return
        least, low, middle, high, most = np.array(self.percentiles).T
        if pixels < _LARGE_SHARE * self.pixels:
            low, high = least, most
        typical = np.median(levels, axis=0)[: len(middle)]

        def outside(found: np.ndarray) -> np.ndarray:
            return (found < low - _MARGIN_DB) | (found > high + _MARGIN_DB)

        if outside(typical)[0]:
            gain = 10 ** ((middle[0] - typical[0]) / 10)
            raise InputError(
                f"This scene's typical power is {typical[0]:.0f} dB, and the model was trained on {low[0]:.0f} to "
                f"{high[0]:.0f} dB, so the two are not calibrated alike. --gain multiplies the scene's powers: "
                f"a gain of {gain:.2g} would give both the same median. {_FORCE}"
            )
        if outside(typical).any():
            place = int(np.argmax(outside(typical)))
            advice = "Check its polarisations, and the order of its bands."
            if len(typical) == 3 and not outside(typical[[0, 2, 1]]).any():
                advice = "Its two channels seem to be in the other order: add --swap-channels."
            raise InputError(
                f"In this scene {channels[place - 1]} typically has {typical[place]:.0f} dB of the total power, and "
                f"the model was trained on {low[place]:.0f} to {high[place]:.0f} dB. {advice} {_FORCE}"
            )
