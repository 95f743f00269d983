"""The range of a training scene's values, by which a scene that plainly does not fit its model is recognised.

A level is taken from the mean powers of a small block, in which speckle has averaged out. Each block has the level of
its total power, and that of each channel's share of it, all in dB.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from polsweep.data.preprocessing import blocks_of
from polsweep.data.scene import Scene
from polsweep.errors import InputError
from polsweep.polarimetry.bases import MATRIX_SIZE

_BLOCK, _ROWS_AT_ONCE = 8, 256
_MARGIN_DB = 3.0
_SAMPLED_WINDOWS_ACROSS, _SAMPLED_SIDE = 12, 32
# A part of the training scene this large cannot lie mostly in the outermost percent of its levels.
_LARGE_SHARE = 0.05
_FORCE = "If the scene really differs this much, --force maps it as it is."


def block_levels(values: np.ndarray, basis: str) -> np.ndarray:
    """Return the float (blocks, 1 + powers) levels of complex (H, W, C) values. No-data is NaN, and is left out."""
    powers = np.abs(values) ** 2 if basis == "S2" else values[..., : MATRIX_SIZE[values.shape[-1]]].real
    blocks = blocks_of(powers, *(min(_BLOCK, length) for length in values.shape[:2]))
    counts = np.isfinite(blocks[..., 0]).sum((1, 3))
    sums = np.nan_to_num(blocks).astype(np.float64).sum(1).sum(2)
    means = sums[counts > 0] / counts[counts > 0, None]
    means = means[means.sum(1) > 0]
    totals = means.sum(1, keepdims=True)
    return 10 * np.log10(np.hstack([totals, (means / totals).clip(min=1e-6)]))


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
        levels = np.concatenate([block_levels(strip, basis) for strip in strips])
        if not len(levels):
            return None
        return cls(np.percentile(levels, [0, 1, 50, 99, 100], axis=0).T.tolist(), values.shape[0] * values.shape[1])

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
