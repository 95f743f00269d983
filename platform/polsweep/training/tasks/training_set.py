"""The items that a run trains on, with their labels and all that is kept for them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from polsweep.training.losses import balanced_weights

# What a model precomputes is kept for all the items if it takes no more than this, and otherwise for none.
MOST_KEPT_BYTES = 2**29


class Batch(NamedTuple):
    """Some items of a `TrainingSet`, with their labels. `kept` is what the model precomputed for them, if anything."""

    items: Tensor
    labels: Tensor
    kept: tuple[Tensor, ...]


class TrainingSet:
    """Holds all that a training step reads of its items. A step is given only their positions in this set.

    `replace` is the one way to change what a run trains on. It works between epochs, also under a CUDA graph.

    Args:
        items: The int64 (N,) items.
        labels: The class of each of their units, (N,) or (N, size, size), and −1 for a unit that does not count.
        classes: The number of classes.
        balances_classes: Whether `class_weights` make every class count alike. Otherwise they are all 1.

    Attributes:
        version: A number that rises whenever a CUDA graph of a step goes stale, as when a tensor of the set moves.
        is_fully_labelled: Whether no unit has the label −1.
    """

    def __init__(self, items: Tensor, labels: Tensor, classes: int, balances_classes: bool) -> None:
        self.items, self.labels = items.clone(), labels.clone()
        self.class_weights = torch.ones(classes, device=items.device)
        self.version = 0
        self.is_fully_labelled = bool((labels >= 0).all())
        self._balances_classes = balances_classes
        self._kept: tuple[Tensor, ...] = ()
        self._is_precomputed = False
        self._weigh_classes()

    def __len__(self) -> int:
        return len(self.items)

    def replace(self, items: Tensor, labels: Tensor) -> None:
        """Train on these items and labels from now on. They need no label in the data, and may repeat.

        The class weights follow the new labels. The normalisation, and whatever the model fitted, stay as they are.
        A set of the same size is written over the old one, so that graphs of the step stay valid.
        """
        if labels.shape != (len(items), *self.labels.shape[1:]):
            raise ValueError(f"{len(items)} items cannot have labels of shape {tuple(labels.shape)}")
        if len(items) != len(self):
            self.items, self.labels = self.items.new_empty(len(items)), self.labels.new_empty(labels.shape)
            self._kept = ()
            self.version += 1
        if self.is_fully_labelled != bool((labels >= 0).all()):
            self.is_fully_labelled = not self.is_fully_labelled
            self.version += 1
        self.items.copy_(items)
        self.labels.copy_(labels)
        self._is_precomputed = False
        self._weigh_classes()

    @torch.no_grad()
    def precompute(self, compute: Callable[[Tensor], tuple[Tensor, ...]], batch_size: int) -> None:
        """Keep the tensors that `compute` gives for the items, unless they are kept already or are too large."""
        if self._is_precomputed:
            return
        self._is_precomputed = True
        for start in range(0, len(self), batch_size):
            tensors = compute(self.items[start : start + batch_size])
            if not self._kept:
                if len(self) * sum(each[0].nbytes for each in tensors) > MOST_KEPT_BYTES:
                    return
                self._kept = tuple(each.new_empty(len(self), *each.shape[1:]) for each in tensors)
                self.version += 1
            for kept, each in zip(self._kept, tensors, strict=True):
                kept[start : start + batch_size] = each

    def batch(self, positions: Tensor) -> Batch:
        """Return the items at these int64 (N,) positions."""
        items, labels = self.items.index_select(0, positions), self.labels.index_select(0, positions)
        kept = self._kept if self._is_precomputed else ()
        return Batch(items, labels, tuple(each.index_select(0, positions) for each in kept))

    def count(self, positions: Tensor) -> Tensor:
        """Return how many units the loss of the items at these positions sums over."""
        return (self.labels.index_select(0, positions) >= 0).sum()

    def _weigh_classes(self) -> None:
        if self._balances_classes:
            self.class_weights.copy_(balanced_weights(self.labels[self.labels >= 0].long(), len(self.class_weights)))
