"""A class for each pixel from its patch, for each patch of a collection, or for each pixel of a tile."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from polsweep.config.objectives import AT_THE_END
from polsweep.data.sampling.patches import gather_patches, scramble
from polsweep.inference.dense import logits_at
from polsweep.inference.logits import probabilities
from polsweep.records.metrics import Evaluation, classified
from polsweep.training import workers
from polsweep.training.losses import balanced_weights, classification_loss
from polsweep.training.shifts import SHIFT_KINDS, shifted_outputs
from polsweep.training.tasks.base import Task

_PIXELS_AT_ONCE = 2**18


class SegmentationTask(Task):
    """Its methods serve the other two as well, for which `units` has no spatial axes."""

    def output_shape(self, items: Tensor) -> tuple[int, ...]:
        return len(items), len(self.data.classes), *self.units(items).shape[1:]

    def summed_loss(self, model: nn.Module, items: Tensor, key: int) -> Tensor:
        return self._summed_loss(model(self.inputs(items)), items)

    @torch.no_grad()
    def evaluate(self, indices: np.ndarray, thorough: bool) -> Evaluation:
        kinds = SHIFT_KINDS if thorough and AT_THE_END[self.settings.task] else ()
        # The loss, then for each kind of shift the agreeing and the compared outputs.
        sums, predictions = torch.zeros(1 + 2 * len(kinds), dtype=torch.float64, device=self.device), []
        for items, logits in self._own_logits(indices):
            sums[0] += self._summed_loss(logits, items)
            predictions.append(probabilities(logits).argmax(1).int())
            for place, kind in enumerate(kinds):
                plain, moved, compared = shifted_outputs(
                    self.model, self.inputs(items), logits, items, kind, self.settings
                )
                agree = probabilities(plain).argmax(1) == probabilities(moved).argmax(1)
                sums[1 + 2 * place : 3 + 2 * place] += torch.stack([(agree & compared).sum(), compared.sum()])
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

    def _own_logits(self, indices: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        return ((items, self.model(self.inputs(items))) for items in self.own_batches(indices))

    def _summed_loss(self, logits: Tensor, items: Tensor) -> Tensor:
        labels = self.labels[self.units(items)].flatten().long()
        known, rows = labels.clamp(min=0), logits.movedim(1, -1).flatten(0, -2)
        rows = rows if rows.is_complex() else rows.float()
        if self.users_loss:
            known = known[labels >= 0]
            return (self.users_loss(rows[labels >= 0], known) * self._class_weights[known]).sum()
        losses = classification_loss(rows, known, self.settings.train)
        return (losses * self._class_weights[known] * (labels >= 0)).sum()

    @cached_property
    def _class_weights(self) -> Tensor:
        if self.settings.train.class_weights == "none":
            return torch.ones(len(self.data.classes), device=self.device)
        labels = self.labels[self.units(self.train_items)]
        return balanced_weights(labels[labels >= 0].long(), len(self.data.classes))


class PixelTask(SegmentationTask):
    def summed_loss(self, model: nn.Module, items: Tensor, key: int) -> Tensor:
        patches = gather_patches(
            self.values, items, self.size, scramble(items, key) if self.settings.train.flips else None
        )
        if not self.settings.model_entry.is_ensemble:
            return self._summed_loss(model(self.predictor.prepare(patches)), items)
        logits = model(self.predictor.prepare(patches), each_member=True)
        return self._summed_loss(logits, items.repeat_interleave(logits.shape[2])) / logits.shape[2]

    def patches(self, items: Tensor) -> Tensor:
        return gather_patches(self.values, items, self.size)

    def units(self, items: Tensor) -> Tensor:
        return items

    def _own_logits(self, indices: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        for items in workers.own_share(self.tensor(indices)).split(_PIXELS_AT_ONCE):
            yield items, logits_at(self.predictor, self.values, items)

    def training_values(self) -> Tensor:
        # Not their patches, which under a random split hold test pixels.
        return self.values.flatten(0, 1)[self.train_items]


class ImageTask(SegmentationTask):
    def units(self, items: Tensor) -> Tensor:
        return items
