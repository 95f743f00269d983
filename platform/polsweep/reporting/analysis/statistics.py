"""Intervals for a score or a difference of scores: on this scene, and on new ground like it.

On this scene, a score varies with the training and with the layout of the folds. On new ground it also varies with the
fields that happen to be there. Pixels of one field are far from independent, so fields are the unit throughout; under
splits without folds, cells of the scene stand in for them. docs/verdicts.md gives the method's error rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

LEVEL = 0.95
# The correlation of two comparisons is estimated from few trainings, and is trusted less the fewer they are.
_DOUBTED_DEGREES = 6
_MOST_CORRELATION = 0.9


@dataclass(frozen=True)
class Scores:
    """An arm's test scores, as (seeds, fields) arrays.

    `sums` has the sum of the scores of a field's test pixels, `counts` their number, and `folds` the number of the fold
    that tested them. A split without folds has one fold.
    """

    sums: np.ndarray
    counts: np.ndarray
    folds: np.ndarray

    def contributions(self) -> np.ndarray:
        """Return what each field adds to each seed's pooled score."""
        return self.sums / self.counts.sum(1, keepdims=True)

    def influences(self) -> np.ndarray:
        """Return how far each seed's pooled score moves when a field is left out, about the mean over fields."""
        sums, counts = (values.sum(1, keepdims=True) - values for values in (self.sums, self.counts))
        without_each = sums / counts
        return without_each - without_each.mean(1, keepdims=True)

    def by_fold(self) -> "Scores":
        """Return the scores with each fold as one field."""
        sums = _by_fold(self.sums, self.folds)
        return Scores(sums, _by_fold(self.counts, self.folds), np.indices(sums.shape)[1])

    def effective_fields(self) -> float:
        """Return the number of equal fields that would say as much as these unequal ones (Kish)."""
        sizes = self.counts.sum(0)
        return max(sizes.sum() ** 2 / np.square(sizes).sum(), 2)


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, with the variance that comes from training and the one that comes from the fields.

    Each variance has its degrees of freedom. `by_training` and `by_field` are the terms whose squares they sum, from
    which the correlation of two estimates follows.
    """

    value: float
    training_variance: float
    training_degrees: float
    field_variance: float
    field_degrees: float
    by_training: np.ndarray
    by_field: np.ndarray

    @classmethod
    def of(cls, arm: Scores, base: Scores | None = None) -> Self:
        """Estimate the arm's pooled score, or its difference from a `base` on the same seeds, folds and fields.

        It takes two fields or more, and two trainings or more: seeds times folds.
        """
        contributions, influences = arm.contributions(), arm.influences()
        if base is not None:
            contributions, influences = contributions - base.contributions(), influences - base.influences()
        seeds, fields = contributions.shape
        value, by_field = float(contributions.sum(1).mean()), influences.mean(0) * np.sqrt(1 - 1 / fields)
        field_degrees = arm.effective_fields() - 1
        if seeds == 1:
            # One seed cannot tell training from fields. The spread of its folds holds both.
            by_fold = arm.by_fold().influences()
            if base is not None:
                by_fold -= base.by_fold().influences()
            count = by_fold.size
            by_training = by_fold.ravel() * np.sqrt(1 - 1 / count)
            return cls(value, np.square(by_training).sum(), count - 1, 0, field_degrees, by_training, 0 * by_field)

        # A training's errors are shared by all the fields that it tested, so they are added up before squaring.
        by_training = _by_fold(contributions - contributions.mean(0), arm.folds) / np.sqrt(seeds * (seeds - 1))
        seen_share, effective_folds = _design_of(arm)
        training_variance = np.square(by_training).sum() / seen_share
        training_degrees = effective_folds * (seeds - 1)
        # Noise that differs from seed to seed also spreads the fields' means, and is taken out of their variance.
        noise = (1 - 1 / fields) * influences.var(0, ddof=1).sum() / seeds
        field_variance = max(np.square(by_field).sum() - noise, 0)
        return cls(
            value, training_variance, training_degrees, field_variance, field_degrees, by_training.ravel(), by_field
        )

    def scene_margin(self, level: float = LEVEL) -> float:
        """Return the half-width of the interval on this scene."""
        return float(_t_quantile(self.training_degrees, level) * np.sqrt(self.training_variance))

    def margin(self, level: float = LEVEL) -> float:
        """Return the half-width of the interval on new ground. Each part has its own t quantile."""
        of_fields = _t_quantile(self.field_degrees, level) * np.sqrt(self.field_variance)
        return float(np.hypot(self.scene_margin(level), of_fields))


def _by_fold(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Add up (seeds, fields) values over the fields of each fold, to (seeds, folds)."""
    numbers = np.unique(folds)
    return np.stack([(values * (folds == number)).sum(1) for number in numbers], axis=1)


def _design_of(arm: Scores) -> tuple[float, float]:
    """Return the share of a fold's common error that residuals show, and the effective number of folds.

    A residual is taken from the mean over seeds, whose other layouts group the fields differently. Their errors then
    partly cancel within a fold, which the share makes up for. Unequal folds count for fewer, since the largest decide.
    """
    seeds, sizes = len(arm.counts), arm.counts.mean(0)
    # A row for each training, which marks the fields that it tested.
    members = np.concatenate([arm.folds == number for number in np.unique(arm.folds)]).astype(float)
    # The variance of a common error grows with the square of the size that it acts on.
    common = np.square((members * sizes) @ members.T)
    own, across = common.trace(), common.sum() - common.trace()
    seen_share = ((seeds - 1) * own + across / (seeds - 1)) / (seeds * own)
    return seen_share, own**2 / np.square(common.diagonal()).sum() / seeds


def _t_quantile(degrees: float, level: float) -> float:
    return special.stdtrit(degrees, (1 + level) / 2)


def shared_base_level(estimates: Sequence[Estimate], on_new_ground: bool) -> float:
    """Return the level for each comparison with one base, at which all hold together at `LEVEL` (Dunnett).

    The base's own errors are in every comparison, so they tend to be wrong together, and need less correction than
    independent ones would.
    """
    if len(estimates) < 2:
        return LEVEL
    correlation = _mean_correlation([each.by_training for each in estimates])
    if on_new_ground:
        correlation = min(correlation, _mean_correlation([each.by_field for each in estimates]))
    degrees = min(each.training_degrees for each in estimates)
    correlation *= degrees / (degrees + _DOUBTED_DEGREES)

    shared, weights = np.polynomial.hermite_e.hermegauss(41)
    limits = np.linspace(1.9, 5, 311)[:, None]
    centre, spread = np.sqrt(correlation) * shared, np.sqrt(1 - correlation)
    within = special.ndtr((limits - centre) / spread) - special.ndtr((-limits - centre) / spread)
    all_within = within ** len(estimates) @ weights / weights.sum()
    return float(2 * special.ndtr(np.interp(LEVEL, all_within, limits[:, 0])) - 1)


def _mean_correlation(terms: list[np.ndarray]) -> float:
    if len({len(each) for each in terms}) > 1:
        return 0  # The arms have different seeds.
    directions = np.stack([each / (np.linalg.norm(each) or 1) for each in terms])
    products = directions @ directions.T
    mean = (products.sum() - products.trace()) / (len(terms) * (len(terms) - 1))
    return float(np.clip(mean, 0, _MOST_CORRELATION))


def all_pairs_level(arms: int) -> float:
    """Return the level for each pair of so many arms, at which all pairs hold together at `LEVEL` (Tukey)."""
    if arms <= 2:
        return LEVEL
    lowest, weights = np.polynomial.hermite_e.hermegauss(81)
    ranges = np.linspace(2.5, 8, 551)[:, None]
    all_within = arms * (special.ndtr(lowest + ranges) - special.ndtr(lowest)) ** (arms - 1) @ weights / weights.sum()
    return float(2 * special.ndtr(np.interp(LEVEL, all_within, ranges[:, 0]) / np.sqrt(2)) - 1)
