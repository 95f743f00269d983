"""The levels of a scene's powers, by which another scene that plainly does not fit its model is recognised.

A level is taken from the mean powers of a small block, in which speckle has averaged out. Each block has the level of
its total power, and that of each channel's share of it, all in dB.
"""

import numpy as np

from polsweep.data.preprocessing import blocks_of
from polsweep.polarimetry.bases import MATRIX_SIZE

_BLOCK = 8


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


def percentiles_of(levels: list[np.ndarray]) -> np.ndarray | None:
    """Return the 0th, 1st, 50th, 99th and 100th percentile of each level, as (levels, 5), or None without blocks."""
    joined = np.concatenate(levels)
    return np.percentile(joined, [0, 1, 50, 99, 100], axis=0).T if len(joined) else None
