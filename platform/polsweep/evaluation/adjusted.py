"""Accuracy and areas from a probability sample of reference points, with the map's classes as strata.

The estimators are those of Olofsson et al. (2014), "Good practices for estimating area and assessing accuracy of land
change", Remote Sensing of Environment 148, 42–57. They also suit a simple random or a systematic sample.
"""

from dataclasses import dataclass

import numpy as np

_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Adjusted:
    """Each estimate has its value, and then the half-width of its 95% interval, along the first axis.

    `overall` is (2,), and the others are (2, classes). Accuracies are in percent, and `areas` in the map's units.
    """

    overall: np.ndarray
    users: np.ndarray
    producers: np.ndarray
    areas: np.ndarray


def adjust(confusion: np.ndarray, mapped: np.ndarray) -> Adjusted:
    """Weigh a sample by the areas that its points stand for.

    Args:
        confusion: The (classes, classes) counts of points, with a row for each true class.
        mapped: The (classes,) area that the map gives each class. That of a class without a point is left out.
    """
    counts = confusion.sum(0)
    sampled = np.where(counts > 0, mapped, 0)
    shares = confusion / counts.clip(min=1)
    # One point shows nothing of its stratum's variance, so that is taken to be the greatest there can be.
    variances = np.where(counts > 1, shares * (1 - shares) / (counts - 1).clip(min=1), 0.25)
    cells, cell_variances = shares * sampled, variances * np.square(sampled)
    right, right_variances = np.diag(cells), np.diag(cell_variances)
    areas, area_variances = cells.sum(1), cell_variances.sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        producers = right / areas
        missed_variances = area_variances - right_variances
        producer_variances = ((1 - producers) ** 2 * right_variances + producers**2 * missed_variances) / areas**2
        return Adjusted(
            100 * _with_margin(right.sum(), right_variances.sum()) / sampled.sum(),
            100 * _with_margin(right, right_variances) / sampled,
            100 * _with_margin(producers, producer_variances),
            _with_margin(areas, area_variances),
        )


def _with_margin(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.stack([values, _NORMAL_QUANTILE * np.sqrt(variances)])
