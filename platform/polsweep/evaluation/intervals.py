"""Intervals for one model's scores on new ground like the labelled one.

Pixels of one field are far from independent, so the variance is that of leaving out a field at a time. But errors come
as whole fields, and a small sample often holds none of those. So each bound also allows for half a field that is all
wrong, or all right. For single points, that makes it Jeffreys's interval.
"""

import numpy as np
from scipy import special

from polsweep.records.metrics import confusion_matrix, scores
from polsweep.reporting.analysis.statistics import LEVEL, Scores

_MOST_GROUPS = 500
_UNSEEN_FIELD = 0.5


def score_intervals(
    truth: np.ndarray, predicted: np.ndarray, fields: np.ndarray, classes: int
) -> dict[str, tuple[float, float]]:
    """Return the 95% interval of each of `records.metrics.scores`, in percent. One field gives none.

    Args:
        truth: The (N,) true class of each pixel, counted from 0.
        predicted: The (N,) predicted class.
        fields: The (N,) field of each pixel, counted from 0 without gaps.
        classes: The number of classes.
    """
    sizes = np.bincount(fields)
    if len(sizes) < 2:
        return {}
    effective_fields = Scores(sizes[None], sizes[None], sizes[None]).effective_fields()
    # Very many fields are left out in random groups, which estimates the same variance.
    groups = (np.random.default_rng(0).permutation(len(sizes)) % _MOST_GROUPS).astype(np.int16)[fields]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    whole = confusion_matrix(truth, predicted, classes)
    without_each = [scores(whole - confusion_matrix(truth[own], predicted[own], classes)) for own in members]
    intervals = {}
    for name, score in scores(whole).items():
        if not np.isnan(score):
            others = np.array([each[name] for each in without_each])
            variance = (len(members) - 1) * np.where(np.isnan(others), score, others).var()
            intervals[name] = _interval(score / 100, variance / 100**2, effective_fields)
    return intervals


def _interval(share: float, variance: float, fields: float) -> tuple[float, float]:
    if share < 0:  # Only κ can be negative.
        margin = special.stdtrit(fields - 1, (1 + LEVEL) / 2) * np.sqrt(variance)
        return float(100 * max(share - margin, -1)), float(100 * min(share + margin, 1))
    return 100 * _lower_bound(share, variance, fields), 100 * (1 - _lower_bound(1 - share, variance, fields))


def _lower_bound(share: float, variance: float, fields: float) -> float:
    """Return the low quantile of the beta distribution that the share has beside an unseen field that is all wrong."""
    if share <= 0:
        return 0.0
    kept = fields / (fields + _UNSEEN_FIELD)
    mean = share * kept
    mean_square = (share**2 + variance) * kept * (fields + 1) / (fields + 1 + _UNSEEN_FIELD)
    count = mean * (1 - mean) / (mean_square - mean**2) - 1
    return float(special.betaincinv(count * mean, count * (1 - mean), (1 - LEVEL) / 2)) if count > 0 else 0.0
