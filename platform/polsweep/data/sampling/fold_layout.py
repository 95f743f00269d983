"""Laying groups of labelled items out in folds, so that each fold leaves as much of every class to train on as it can.

A fold's training items lie in the other folds, more than the buffer away from its own items and from the validation
groups. From a random start, groups move one at a time while that improves `_Climb.value`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polsweep.data.canvas import portions
from polsweep.data.sampling.fields import Items, are_near, centres_of, members_of, sizes_of

VALIDATION = 0
"""The part of the validation groups. Folds are numbered from 1."""

_SAMPLED_OF_A_CLASS, _MOST_SWEEPS = 500, 6
# More of a class than this earns a layout nothing, which leaves room for seeds to differ.
_NEXT_TO_NOTHING, _PLENTY = 1e-3, 0.5
_BALANCE_WEIGHT, _VALIDATED_WEIGHT, _VALIDATED_ENOUGH = 0.3, 0.6, 0.05


@dataclass(frozen=True)
class Groups:
    """What a layout needs to know of the groups. Trainable shares are measured on a sample of each class.

    `numbers` has each item's group, and `shares` is (groups, classes): the share of each class that a group holds.
    `blocked` lists, for each group, the sampled items that cannot train while it is held out. `weights` is
    (samples, classes), and turns sampled items into shares of their class.
    """

    numbers: np.ndarray
    shares: np.ndarray
    blocked: list[np.ndarray]
    weights: np.ndarray
    centres: np.ndarray | None
    buffer: int

    @classmethod
    def measure(cls, items: Items, numbers: np.ndarray, buffer: int) -> Self:
        generator = np.random.default_rng(0)
        by_class = [generator.permutation(rows)[:_SAMPLED_OF_A_CLASS].copy() for rows in members_of(items.labels)]
        sample = np.concatenate(by_class)
        weights = np.eye(len(by_class), dtype=np.float64)[items.labels[sample]] / np.maximum(
            list(map(len, by_class)), 1
        )
        counts = np.zeros((numbers.max() + 1, len(by_class)))
        for part in portions(len(numbers)):
            np.add.at(counts, (numbers[part], items.labels[part]), 1)
        shares = counts / counts.sum(0).clip(min=1)
        if items.places is None:
            blocked = [np.flatnonzero(numbers[sample] == group) for group in range(len(counts))]
            return cls(numbers, shares, blocked, weights, None, buffer)
        sampled = items.places[sample]
        blocked = [np.flatnonzero(are_near(sampled, items.places[rows], buffer)) for rows in members_of(numbers)]
        return cls(numbers, shares, blocked, weights, centres_of(numbers, items.places), buffer)

    def choose_validation(self, folds: int, share: float, seed: int) -> np.ndarray:
        """Return whether each group validates. They hold about that `share` of items, of every class if they can."""
        if not share:
            return np.zeros(len(self.shares), bool)
        generator = np.random.default_rng([seed, 0])
        targets = np.array([share, *[(1 - share) / folds] * folds])
        parts = self._start(targets, generator, np.ones(len(self.shares), bool))
        return _Climb(self, parts, targets).run(generator, may_validate=True) == VALIDATION

    def lay_out(self, folds: int, validates: np.ndarray, entropy: list[int]) -> np.ndarray:
        """Return each group's part: `VALIDATION`, or its fold."""
        generator = np.random.default_rng([*entropy, 1])
        held = self.sizes()[validates].sum()
        targets = np.array([0, *[(1 - held) / folds] * folds])
        return _Climb(self, self._start(targets, generator, ~validates), targets).run(generator, may_validate=False)

    def sizes(self) -> np.ndarray:
        """Return each group's share of all items."""
        return sizes_of(self.numbers) / len(self.numbers)

    def _start(self, targets: np.ndarray, generator: np.random.Generator, is_free: np.ndarray) -> np.ndarray:
        """Deal out neighbourhoods of groups, since scattered ones would put the whole scene inside the buffers."""
        free = generator.permutation(np.flatnonzero(is_free))
        neighbourhoods = np.arange(len(free))
        if self.centres is not None and self.buffer:
            centres = self.centres[free]
            area = np.prod(np.ptp(centres[:, :2], axis=0) + self.buffer)
            seeds = centres[: max(np.count_nonzero(targets), int(area / (5 * self.buffer) ** 2))]
            neighbourhoods = np.square(centres[:, None] - seeds).sum(2).argmin(1)
            neighbourhoods[: len(seeds)] = np.arange(len(seeds))
        parts, filled, sizes = np.full(len(is_free), VALIDATION), np.zeros(len(targets)), self.sizes()
        for rows in members_of(neighbourhoods):
            part = np.argmin(np.where(targets > 0, filled / targets.clip(min=1e-9), np.inf))
            parts[free[rows]] = part
            filled[part] += sizes[free[rows]].sum()
        return parts


class _Climb:
    """A layout that is being improved. `targets` has the share of all items that each part should hold."""

    def __init__(self, groups: Groups, parts: np.ndarray, targets: np.ndarray) -> None:
        self.groups, self.parts, self.targets, self.sizes = groups, parts, targets, groups.sizes()
        # How many groups of each part keep a sampled item from training.
        self.blockers = np.zeros((len(groups.weights), len(targets)), np.int32)
        for part, blocked in zip(parts, groups.blocked, strict=True):
            self.blockers[blocked, part] += 1
        self.trainable = self._trainable(slice(None))

    def _trainable(self, samples: np.ndarray | slice) -> np.ndarray:
        """Return the (folds, classes) shares that these sampled items leave to each fold's training."""
        is_free = self.blockers[samples] == 0
        return (is_free[:, 1:] & is_free[:, :1]).T @ self.groups.weights[samples]

    def value(self, trainable: np.ndarray, parts: np.ndarray) -> float:
        """Return how good a layout is. The logarithm makes a class that cannot train the worst that can happen."""
        value = np.log(trainable.clip(0, _PLENTY) + _NEXT_TO_NOTHING).mean()
        held, wanted = np.bincount(parts, self.sizes, len(self.targets)), self.targets > 0
        value -= _BALANCE_WEIGHT * np.square(held[wanted] / self.targets[wanted] - 1).mean()
        if wanted[VALIDATION]:
            validated = self.groups.shares[parts == VALIDATION].sum(0)
            value += _VALIDATED_WEIGHT * np.minimum(validated / _VALIDATED_ENOUGH, 1).mean()
        # Machines round differently, and must still agree on the layout.
        return round(float(value), 9)

    def run(self, generator: np.random.Generator, may_validate: bool) -> np.ndarray:
        choices = range(0 if may_validate else 1, len(self.targets))
        for _ in range(_MOST_SWEEPS):
            before = self.parts.copy()
            for group in generator.permutation(len(self.parts)):
                # No part may be left empty.
                if self.parts[group] in choices and np.count_nonzero(self.parts == self.parts[group]) > 1:
                    self._move(group, choices)
            if (self.parts == before).all():
                break
        return self.parts

    def _move(self, group: int, choices: range) -> None:
        """Move the group to the part where it does the most good."""
        blocked, current = self.groups.blocked[group], self.parts[group]
        elsewhere = self.trainable - self._trainable(blocked)
        self.blockers[blocked, current] -= 1
        freed, options = self._trainable(blocked), {}
        for part in choices:
            is_spared = (np.arange(1, len(self.targets)) != part) & (part != VALIDATION)
            self.parts[group] = part
            trainable = elsewhere + freed * is_spared[:, None]
            options[self.value(trainable, self.parts), part == current, part] = trainable
        best = max(options)
        self.parts[group], self.trainable = best[2], options[best]
        self.blockers[blocked, best[2]] += 1
