"""Classification metrics, in percent, from a confusion matrix whose rows are the true classes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Evaluation:
    """`units` are the flat indices of what was scored, and the mean of their `unit_scores` is the main metric."""

    metrics: dict[str, float]
    confusions: dict[str, np.ndarray]
    units: np.ndarray
    unit_scores: np.ndarray
    predicted: np.ndarray | None


def classified(units: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: int) -> Evaluation:
    confusion = confusion_matrix(truth, predicted, classes)
    correct = 100.0 * (truth == predicted)
    return Evaluation(scores(confusion), {"classes": confusion}, units, correct, predicted.astype(np.int16))


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    cells = truth.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def per_class(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Recall, precision and F1 of each class; NaN where a class has nothing to score."""
    correct, support, predicted = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "recall": 100 * correct / support,
            "precision": 100 * correct / predicted,
            "f1": np.where(support > 0, 200 * correct / (support + predicted), np.nan),
        }


def scores(confusion: np.ndarray) -> dict[str, float]:
    """Overall accuracy, Cohen's κ, and average accuracy and macro F1 over the classes that occur."""
    shares, classes = confusion / confusion.sum(), per_class(confusion)
    agreement, chance = np.trace(shares), shares.sum(0) @ shares.sum(1)
    return {
        "oa": float(100 * agreement),
        "aa": float(np.nanmean(classes["recall"])),
        "kappa": float(100 * (agreement - chance) / (1 - chance)) if chance < 1 else float("nan"),
        "f1": float(np.nanmean(classes["f1"])),
    }
