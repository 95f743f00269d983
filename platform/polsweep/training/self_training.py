"""A round of self-training: the model guesses classes anywhere in the scene, and its surer guesses join the labels.

Nothing here reads a label outside the training set, or where such labels lie.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polsweep.data.collections.images import LabelledImages
from polsweep.inference.logits import probabilities
from polsweep.training import workers
from polsweep.training.spec import RunSpec
from polsweep.training.tasks.classification import ClassificationTask

# This keeps the draws apart from the batches, whose order the same seed decides.
_DRAW = 2**16


class Guesses(NamedTuple):
    """The int64 (N,) `items`, and the class of each of their units, which is −1 where the guess is not used."""

    items: Tensor
    labels: Tensor


def draw(spec: RunSpec, round_number: int) -> np.ndarray:
    """Return the items of a round. They depend on the seed and on where there is radar data, and on nothing else."""
    settings, data, count = spec.settings, spec.data, spec.draw_count
    entropy = [settings.training_seed, _DRAW, round_number]
    if isinstance(data, LabelledImages):
        return np.sort(np.random.default_rng(entropy).choice(len(data), min(count, len(data)), replace=False))
    assert settings.train.self_training is not None
    unread = None if settings.train.self_training.reads_held_out_scene else spec.split.scene
    pixels = data.sample_anywhere(count, entropy, unread)
    if settings.task == "pixel":
        return pixels
    # Each pixel is the corner of a tile, which is moved back into its scene if it would stick out.
    scenes = data.canvas.scene_of(pixels)
    last_corners = data.canvas.bounds[scenes, 2:] - settings.data.patch_size
    corners = np.minimum(data.canvas.places(pixels)[:, :2], last_corners)
    fits = (last_corners >= 0).all(1)
    return data.canvas.pixels_at(scenes[fits], *corners[fits].T)


@torch.no_grad()
def guess(spec: RunSpec, task: ClassificationTask, round_number: int) -> Guesses:
    """Return the guesses that a round trains on. Every worker does a share of the work, and gets them all."""
    assert spec.settings.train.self_training is not None
    indices = draw(spec, round_number)
    items = task.tensor(indices)
    found = [probabilities(logits).float().max(1) for _, logits in task.own_logits(indices)]
    confidence, classes = (workers.join_shares(torch.cat(parts), len(items)) for parts in zip(*found, strict=True))
    labels = select(spec, task, items, classes, confidence).to(task.training_set.labels.dtype)
    is_used = (labels >= 0).reshape(len(items), -1).any(1)
    return Guesses(items[is_used], labels[is_used])


def select(spec, task, items, classes, confidence):
    labels = torch.full_like(classes, -1)
    for each in classes.unique():
        members = (classes.flatten() == each).nonzero()[:, 0]
        order = confidence.flatten()[members].argsort(descending=True, stable=True)
        labels.view(-1)[members[order[: math.ceil(spec.settings.train.self_training.share * len(members))]]] = each
    return labels


def train_on(task: ClassificationTask, guesses: Guesses) -> None:
    """Make the task train on its labelled items and these guesses."""
    items, labels = task.train_items, task.labels_of(task.train_items)
    task.training_set.replace(
        torch.cat([items, guesses.items.to(task.device)]), torch.cat([labels, guesses.labels.to(task.device)])
    )
