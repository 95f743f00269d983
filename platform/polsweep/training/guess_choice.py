"""Which of a model's guesses self-training trusts. All tensors here lie on the CPU."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from polsweep.inference.experience.familiarity import nearest

# A guess is dropped if its mean squared distance from every typical pixel of its class is more than this, in units of
# the spread within classes. New fields of a known class seldom lie so far out.
FARTHEST = 6.0
# No class gets more than this many times its share of the labels, or of an even division if that is more.
MOST_OVERWEIGHT = 1.5
_TYPICAL_SHARE = 0.85


class Pixels(NamedTuple):
    """Float32 (N, F) `features` as a `familiarity.Description` gives them, with their int64 (N,) `classes`."""

    features: Tensor
    classes: Tensor

    def distances(self, features: Tensor, number: int) -> Tensor:
        """Return the (N,) distance of other pixels' `features` from the nearest of ours in one class."""
        own = self.features[self.classes == number]
        return nearest(features, own) if len(own) else torch.full((len(features),), math.inf)


def typical(pixels: Pixels) -> Tensor:
    """Return a boolean (N,) mask that leaves out each class's oddest pixels.

    Those are mostly at the edge of a field, where the window takes in other land. They must not vouch for that land.
    """
    is_typical = torch.zeros(len(pixels.classes), dtype=torch.bool)
    for number in pixels.classes.unique().tolist():
        members = (pixels.classes == number).nonzero()[:, 0]
        own = pixels.features[members]
        oddness = (own - own.median(0).values).square().sum(1)
        is_typical[members[oddness.argsort(stable=True)[: math.ceil(_TYPICAL_SHARE * len(members))]]] = True
    return is_typical


def trusted(
    guessed: Pixels, confidence: Tensor, labelled: Pixels, learnt: Pixels, class_shares: Tensor, share: float
) -> Tensor:
    """Return a boolean (N,) mask of the guesses to train on.

    Each class is judged by itself, so that a hard or a rare one is not crowded out. A network can be very sure of land
    that belongs to no class, so what looks unlike the class's labelled pixels is dropped first. The rest is ranked by
    the confidence and by the likeness to what was learnt so far, so that a class grows from field to similar field.

    Args:
        guessed: The pixels that were drawn, with the model's classes.
        confidence: The (N,) probability of each guess.
        labelled: The `typical` pixels with true labels.
        learnt: Pixels that the model has just trained on, with true labels or with guesses.
        class_shares: Each class's share of the true labels.
        share: The share of each class's guesses to keep.
    """
    is_trusted = torch.zeros(len(confidence), dtype=torch.bool)
    for number in guessed.classes.unique().tolist():
        members = (guessed.classes == number).nonzero()[:, 0]
        members = members[labelled.distances(guessed.features[members], number) <= FARTHEST]
        if not len(members):
            continue
        doubt = _ranks(-confidence[members]) + _ranks(learnt.distances(guessed.features[members], number))
        best = members[doubt.argsort(stable=True)[: math.ceil(share * len(members))]]
        fair_share = max(float(class_shares[number]), 1 / len(class_shares))
        count = min(len(best), math.ceil(MOST_OVERWEIGHT * fair_share * share * len(confidence)))
        # A class with too many is thinned evenly, since its very surest guesses teach the least.
        is_trusted[best[torch.arange(count) * len(best) // count]] = True
    return is_trusted


def _ranks(values: Tensor) -> Tensor:
    """Return how many of the (N,) values are below each, so that equal ones share a rank."""
    return torch.searchsorted(values.sort().values, values)
