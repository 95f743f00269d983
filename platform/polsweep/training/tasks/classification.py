"""The three tasks that predict classes: for pixels, for whole images, and for the pixels of tiles."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from polsweep.config.objectives import AT_THE_END
from polsweep.data.sampling.patches import gather_patches
from polsweep.inference.dense import logits_at
from polsweep.inference.logits import logit_parts, probabilities
from polsweep.nn.inputs import gather
from polsweep.nn.losses import summed_loss
from polsweep.records.metrics import Evaluation, classified
from polsweep.training import workers
from polsweep.training.losses import balanced_weights, loss_of
from polsweep.training.shifts import SHIFT_KINDS, shifted_outputs
from polsweep.training.tasks.base import Task
from polsweep.training.tasks.training_set import Batch

_PIXELS_AT_ONCE = 2**18


class ClassificationTask(Task):
    """Computes the loss and the scores of class logits, for units of any shape."""

    def output_shape(self, items: Tensor) -> tuple[int, ...]:
        return len(items), len(self.data.classes), *self.units(items).shape[1:]

    def summed_loss(self, model: nn.Module, batch: Batch, key: Tensor | int) -> Tensor:
        inputs = batch.kept or self.predictor.prepare(self._training_patches(batch.items, key))
        weights, is_fully_labelled = self.training_set.class_weights, self.training_set.is_fully_labelled
        if not self._is_ensemble:
            return self._summed_loss(model(inputs), batch.labels, weights, is_fully_labelled)
        logits = model(inputs, each_member=True)
        members = logits.shape[2]
        labels = batch.labels.unsqueeze(1).expand(-1, members, *batch.labels.shape[1:])
        return self._summed_loss(logits, labels, weights, is_fully_labelled) / members

    @torch.no_grad()
    def evaluate(self, indices: np.ndarray, thorough: bool) -> Evaluation:
        kinds = SHIFT_KINDS if thorough and AT_THE_END[self.settings.task] else ()
        # `sums` holds the loss, then for each kind of shift the agreeing and the compared outputs.
        sums, predictions = torch.zeros(1 + 2 * len(kinds), dtype=torch.float64, device=self.device), []
        for items, logits in self.own_logits(indices):
            sums[0] += self._summed_loss(logits, self.labels_of(items), self._scored_weights)
            predictions.append(probabilities(logits).argmax(1).int())
            for index, kind in enumerate(kinds):
                plain, moved, compared = shifted_outputs(
                    self.model, self.inputs(items), logits, items, kind, self.settings
                )
                agree = probabilities(plain).argmax(1) == probabilities(moved).argmax(1)
                sums[1 + 2 * index : 3 + 2 * index] += torch.stack([(agree & compared).sum(), compared.sum()])
        loss, *counts = workers.total(sums).tolist()
        units = self.units(self.tensor(indices))
        labels = self.labels[units]
        predicted = workers.join_shares(torch.cat(predictions), len(indices))
        scored, truth, found = (part[labels >= 0].cpu().numpy() for part in (units, labels, predicted))
        evaluation = classified(scored, truth, found, len(self.data.classes))
        evaluation.metrics["loss"] = loss / len(scored)
        for kind, agreeing, total in zip(kinds, counts[::2], counts[1::2], strict=True):
            evaluation.metrics[f"{kind}_consistency"] = 100 * agreeing / total
        return evaluation

    @property
    def waits_for_host(self) -> bool:
        return super().waits_for_host or (self.users_loss is not None and not self.training_set.is_fully_labelled)

    @cached_property
    def _is_ensemble(self) -> bool:
        return self.settings.model_entry.is_ensemble

    @cached_property
    def _scored_weights(self) -> Tensor:
        """The class weights of a scored loss. They are those of the split, whatever replaces the training set."""
        if self.settings.train.class_weights == "none":
            return torch.ones(len(self.data.classes), device=self.device)
        labels = self.labels_of(self.train_items)
        return balanced_weights(labels[labels >= 0].long(), len(self.data.classes))

    def _training_patches(self, items: Tensor, key: Tensor | int) -> Tensor:
        """Return `patches`, with whatever augmentation the task has."""
        return self.patches(items)

    def own_logits(self, indices: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield this worker's share of `indices` in batches, each with its logits."""
        return ((items, self.outputs(items)) for items in self.own_batches(indices))

    def _summed_loss(
        self, logits: Tensor, labels: Tensor, class_weights: Tensor, is_fully_labelled: bool = False
    ) -> Tensor:
        labels, rows = labels.flatten(), logits.movedim(1, -1).flatten(0, -2)
        rows = rows if rows.is_complex() else rows.float()
        if not self.users_loss:
            return summed_loss(logit_parts(rows), labels, class_weights, loss_of(self.settings.train))
        # A user's loss sees labelled units only. Picking them waits for the host, so it is done only where it must be.
        if not is_fully_labelled:
            rows, labels = rows[labels >= 0], labels[labels >= 0]
        return (self.users_loss(rows, labels.long()) * class_weights[labels.long()]).sum()


class PixelTask(ClassificationTask):
    """Gives a class to each pixel of a scene, from the patch around it."""

    @property
    def augments(self) -> bool:
        return self.settings.train.flips

    def _training_patches(self, items: Tensor, key: Tensor | int) -> Tensor:
        return gather(items, self.values, self.size, key if self.augments else None)

    def patches(self, items: Tensor) -> Tensor:
        return gather(items, self.values, self.size, None)

    def units(self, items: Tensor) -> Tensor:
        return items

    def own_logits(self, indices: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        for items in workers.own_share(self.tensor(indices)).split(_PIXELS_AT_ONCE):
            yield items, logits_at(self.predictor, self.values, items, self.outputs)

    def training_values(self) -> Tensor:
        # The patches around them are left out, since under a random split those hold test pixels.
        return gather_patches(self.values, self.train_items, 1)[:, 0, 0]


class ImageTask(ClassificationTask):
    """Gives one class to each image of a collection."""

    def units(self, items: Tensor) -> Tensor:
        return items


class SegmentationTask(ClassificationTask):
    """Gives a class to each pixel of a tile. Tiles are the items of every task that does not say otherwise."""
