"""The effect of an arm against its base, with an interval that allows for seeds and for spatial correlation.

Scores vary with the seed, with the neighbourhoods (cells) that happen to be tested, and with both together. Pixels of
one cell are far from independent, so cells are what is resampled. docs/results.md gives the method's error rates.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

LEVEL = 0.95
MOST_SEEDS = 100


@dataclass(frozen=True)
class Scores:
    """Float (seeds, cells) arrays: the sum of the test units' scores in each cell, and their number."""

    sums: np.ndarray
    counts: np.ndarray

    def overall(self) -> np.ndarray:
        return self.sums.sum(1) / self.counts.sum(1)

    def without_each_cell(self) -> np.ndarray:
        sums, counts = (values.sum(1, keepdims=True) - values for values in (self.sums, self.counts))
        return sums / counts


@dataclass(frozen=True)
class Effect:
    """The mean paired difference ± `margin`. `seeds_needed` would resolve a difference of this size, if any can."""

    estimate: float
    margin: float
    seeds_needed: int | None

    @property
    def resolved(self) -> bool:
        return abs(self.estimate) > self.margin


def paired_effect(arm: Scores, base: Scores, comparisons: int = 1) -> Effect:
    """Rows are paired by seed and columns by cell; both need at least two.

    The intervals of all `comparisons` in a report hold together at `LEVEL` (Šidák).
    """
    differences = arm.overall() - base.overall()
    jackknifed = arm.without_each_cell() - base.without_each_cell()
    seeds, cells = jackknifed.shape
    centred = jackknifed - jackknifed.mean(1, keepdims=True)
    # Noise that differs from seed to seed shows in the seeds' spread too, so it is taken out of the cells' part.
    interaction = centred.var(0, ddof=1).sum() / seeds
    cell_variance = (cells - 1) / cells * max(np.square(centred.mean(0)).sum() - interaction, 0)
    sizes = base.counts.sum(0)
    effective_cells = max(sizes.sum() ** 2 / np.square(sizes).sum(), 2)
    quantile = (1 + LEVEL ** (1 / comparisons)) / 2
    # Each part has its own t quantile. Pooled degrees of freedom would trust a small spread of three seeds too much.
    counts = np.arange(seeds, max(MOST_SEEDS, seeds) + 1)
    seed_parts = special.stdtrit(counts - 1, quantile) ** 2 * differences.var(ddof=1) / counts
    margins = np.sqrt(seed_parts + special.stdtrit(effective_cells - 1, quantile) ** 2 * cell_variance)
    enough = counts[margins < abs(differences.mean())]
    return Effect(float(differences.mean()), float(margins[0]), int(enough[0]) if len(enough) else None)
