"""Temperature scaling, which makes a model's confidence agree with how often it is right, and changes no class."""

import math

import torch
from torch import Tensor

_BINS = 15
_TEMPERATURES = 0.02, 50.0
# No class is ruled out altogether, as one is by a forest in which no tree votes for it.
LEAST_PROBABILITY = 1e-12


def tempered(probabilities: Tensor, temperature: float) -> Tensor:
    """Return (..., classes) probabilities raised to the power 1 / `temperature`, and scaled to add up to 1 again.

    Example:
        >>> tempered(torch.tensor([0.9, 0.1]), temperature=2)
        tensor([0.7500, 0.2500])
    """
    return (probabilities.clamp(min=LEAST_PROBABILITY).log() / temperature).softmax(-1)


def fit_temperature(probabilities: Tensor, labels: Tensor) -> float:
    """Return the temperature at which the confidence best foretells whether the predicted class is right.

    The measure is the squared error. The usual log loss would be ruled by a few fields that are wrong with certainty.

    Args:
        probabilities: Float (N, classes) predictions for data that the model did not train on.
        labels: The int64 (N,) true classes.
    """
    from scipy.optimize import minimize_scalar

    is_right = (probabilities.argmax(1) == labels).double()
    # Without a single error the best fit would be certainty, which so few pixels cannot show.
    targets = is_right.clamp(1 / (len(labels) + 2), 1 - 1 / (len(labels) + 2))

    def error(logarithm: float) -> float:
        return float((tempered(probabilities.double(), math.exp(logarithm)).amax(1) - targets).square().mean())

    bounds = [math.log(each) for each in _TEMPERATURES]
    return math.exp(minimize_scalar(error, bounds=bounds, options={"xatol": 1e-3}).x)


def calibration_error(confidence: Tensor, is_right: Tensor) -> float:
    """Return the expected calibration error in points: the mean gap between confidence and accuracy, in 15 bins.

    Example:
        >>> round(calibration_error(torch.tensor([0.9, 0.9]), torch.tensor([True, False])))
        40
    """
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    gaps = torch.bincount(bins, confidence.double() - is_right.double())
    return 100 * float(gaps.abs().sum()) / len(confidence)
