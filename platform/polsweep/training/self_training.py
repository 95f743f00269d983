"""A round of self-training: the model guesses classes anywhere in the scene, and its surer guesses join the labels.

Nothing here reads a label outside the training set, or where such labels lie.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from polsweep.data.collections.images import LabelledImages
from polsweep.data.sampling.patches import gather_patches
from polsweep.inference.experience import familiarity
from polsweep.inference.logits import probabilities
from polsweep.training import workers
from polsweep.training.guess_choice import Pixels, trusted, typical
from polsweep.training.spec import RunSpec
from polsweep.training.tasks.base import Task
from polsweep.training.tasks.classification import ClassificationTask

# This keeps the draws apart from the batches, whose order the same seed decides.
_DRAW = 2**16
_EXAMPLES = 8192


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
def guess(spec: RunSpec, task: Task, round_number: int) -> Guesses:
    """Return the guesses that a round trains on. Every worker does a share of the model's work, and gets them all."""
    assert spec.settings.train.self_training is not None and isinstance(task, ClassificationTask)
    indices, trained = draw(spec, round_number), task.training_set
    items = task.tensor(indices)
    if not len(items):
        return Guesses(items, trained.labels[:0])
    found = [probabilities(logits).float().max(1) for _, logits in task.own_logits(indices)]
    confidence, classes = (workers.join_shares(torch.cat(parts), len(items)) for parts in zip(*found, strict=True))

    true_labels = task.labels_of(task.train_items)
    describe, labelled = _typical_examples(task, true_labels)
    means, labels = _examples(task, trained.items, trained.labels)
    learnt = Pixels(describe.references(means, labels), labels)
    features = torch.cat([describe(_means(task, some)) for some in task.predictor.batches(items)])
    counts = true_labels[true_labels >= 0].long().bincount(minlength=len(task.data.classes)).cpu()

    guessed, share = Pixels(features, classes.flatten().cpu()), spec.settings.train.self_training.share
    is_trusted = trusted(guessed, confidence.flatten().cpu(), labelled, learnt, counts / counts.sum(), share)
    # Workers on unlike processors could round to other choices, and must train on one set.
    is_trusted = workers.total(is_trusted.to(task.device, torch.int32)).view_as(classes) == workers.count()
    is_used = is_trusted.reshape(len(items), -1).any(1)
    return Guesses(items[is_used], torch.where(is_trusted, classes, -1)[is_used].to(trained.labels.dtype))


def _typical_examples(task: Task, true_labels: Tensor) -> tuple[familiarity.Description, Pixels]:
    """Return the typical ones among the labelled pixels, and the description that is fitted to them."""
    means, labels = _examples(task, task.train_items, true_labels)
    is_typical = typical(Pixels(familiarity.Description(means, labels).references(means, labels), labels))
    means, labels = [layer[is_typical] for layer in means], labels[is_typical]
    describe = familiarity.Description(means, labels)
    return describe, Pixels(describe.references(means, labels), labels)


def _means(task: Task, items: Tensor) -> list[Tensor]:
    """Return for each layer the complex64 (units, n) mean matrix around each of the items' units, on the CPU."""
    layers = task.predictor.each_layer
    if task.settings.task == "pixel":
        return familiarity.centre_means(gather_patches(task.values, items, familiarity.WINDOW).cpu(), layers)
    return familiarity.tile_means(task.patches(items).cpu(), layers)


def _examples(task: Task, items: Tensor, labels: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return the `_means` and the int64 (N,) classes of a sample of the items' units, with every class in it."""
    flat = labels.flatten().long().cpu()
    known = (flat >= 0).nonzero()[:, 0]
    units = known[familiarity.even_sample(flat[known].numpy(), _EXAMPLES)].sort().values
    places, within = units // labels[0].numel(), units % labels[0].numel()
    parts = []
    for some in task.predictor.batches(places.unique()):
        is_here = torch.isin(places, some)
        rows = torch.searchsorted(some, places[is_here]) * labels[0].numel() + within[is_here]
        parts.append([layer[rows] for layer in _means(task, items[some.to(items.device)])])
    return [torch.cat(layer) for layer in zip(*parts, strict=True)], flat[units]


def train_on(task: Task, guesses: Guesses) -> None:
    """Make the task train on its labelled items and these guesses."""
    items, labels = task.train_items, task.labels_of(task.train_items)
    task.training_set.replace(
        torch.cat([items, guesses.items.to(task.device)]), torch.cat([labels, guesses.labels.to(task.device)])
    )
