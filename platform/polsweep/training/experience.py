"""Gathers what a tested run keeps of its data, for `predict`, `evaluate` and `train.start_from`. It steers nothing."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from polsweep.data.canvas import portions
from polsweep.data.collections.images import LabelledImages
from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.patches import HeldTensors, gather_patches
from polsweep.inference.dense import probabilities_at
from polsweep.inference.experience import familiarity
from polsweep.inference.experience.footprints import Footprint
from polsweep.inference.experience.record import Experience, HeldOut, keys_of_patches
from polsweep.inference.logits import probabilities
from polsweep.inference.predictor import TrainedLayer
from polsweep.training.spec import RunSpec, layout_of
from polsweep.training.tasks import Task

_HELD_OUT_UNITS, _HELD_OUT_TILES, _EXAMPLES, _EXAMPLES_OF_A_CLASS = 2048, 64, 1024, 32
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def shared_sample(units: np.ndarray, count: int = _HELD_OUT_UNITS) -> np.ndarray:
    """Return the sorted places of up to `count` of the `units`. Runs that test the same units choose the same ones."""

    def lowest(places: np.ndarray) -> np.ndarray:
        return places[np.argsort(units[places].astype(np.uint64) * _GOLDEN_RATIO)[:count]]

    return np.sort(lowest(np.concatenate([lowest(np.arange(part.start, part.stop)) for part in portions(len(units))])))


def add_experience(spec: RunSpec, task: Task) -> None:
    """Store a tested classifier anew, with its experience."""
    if task.data.classes:
        task.predictor.experience = gather_experience(spec, task.predictor.each_layer, _held_out(spec, task)).stored()
        task.save(spec.folder.model_file)


def experience_bytes(spec: RunSpec) -> int:
    """Return about how much its experience adds to the file of a tested classifier."""
    classes, layout = len(spec.data.classes), layout_of(spec.settings, spec.data)
    trained, tested = (len(layout.units(items)) for items in (spec.split.train, spec.split.test))
    size = min(tested, _HELD_OUT_UNITS) * (16 + 4 * classes) + 8 * len(spec.split.train)
    if isinstance(spec.data, LabelledScene):
        examples = min(trained, max(_EXAMPLES, _EXAMPLES_OF_A_CLASS * classes))
        # Single-look samples are kept as T3.
        matrix = 8 * (6 if len(spec.data.channels) == 4 and spec.data.basis == "S2" else len(spec.data.channels))
        size += examples * (matrix + 8) + min(tested, _EXAMPLES) * matrix
    return size


def held_out_pixels(spec: RunSpec, units: np.ndarray, predict: Callable[[np.ndarray], Tensor]) -> HeldOut:
    """Return what `predict` gives for a sample of a scene's test `units`."""
    sample = units[shared_sample(units)]
    labels = torch.from_numpy(spec.data.labels.ravel()[sample]).long()
    return HeldOut(torch.from_numpy(sample), labels, predict(sample).float().cpu())


@torch.no_grad()
def _held_out(spec: RunSpec, task: Task) -> HeldOut:
    test, model = spec.split.test, task.model.eval()
    if spec.settings.task == "pixel":
        return held_out_pixels(
            spec, test, lambda some: probabilities_at(task.predictor, task.values, task.tensor(some))
        )
    items = task.tensor(
        test[shared_sample(test, _HELD_OUT_UNITS if spec.settings.task == "image" else _HELD_OUT_TILES)]
    )
    found = torch.cat([probabilities(model(task.inputs(some))) for some in task.predictor.batches(items)])
    units, rows = task.units(items).flatten(), found.movedim(1, -1).flatten(0, -2)
    is_labelled = task.labels[units] >= 0
    units, rows = units[is_labelled], rows[is_labelled]
    chosen = task.tensor(shared_sample(units.cpu().numpy()))
    return HeldOut(units[chosen].cpu(), task.labels[units[chosen]].long().cpu(), rows[chosen].float().cpu())


def gather_experience(spec: RunSpec, layers: tuple[TrainedLayer, ...], held_out: HeldOut) -> Experience:
    """Return the experience of a run that takes these `layers`."""
    split, start = spec.split, spec.start
    # Validation data that chose the epoch has shaped the weights too.
    learnt = np.concatenate([split.train, split.val]) if spec.settings.needs_validation else split.train
    footprints = list(start.footprints or ()) if start else []
    patch_keys = torch.tensor(start.patch_keys) if start else torch.zeros(0, dtype=torch.int64)
    if isinstance(spec.data, LabelledImages):
        return Experience(held_out, footprints, None, torch.cat([keys_of_patches(spec.data, learnt), patch_keys]))
    examples = _examples(spec, spec.data, layers, held_out.units.numpy())
    return Experience(held_out, _footprints(spec, spec.data, learnt) + footprints, examples, patch_keys)


def _footprints(spec: RunSpec, scene: LabelledScene, items: np.ndarray) -> list[Footprint]:
    settings, numbers, places = spec.settings, scene.canvas.scene_of(items), scene.canvas.places(items)[:, :2]
    side = 1 if settings.task == "pixel" else settings.data.patch_size or 1
    return [
        Footprint(ground, places[numbers == number], side, settings.reach // 2)
        for number, ground in enumerate(spec.grounds)
    ]


def _examples(
    spec: RunSpec, scene: LabelledScene, layers: tuple[TrainedLayer, ...], tested: np.ndarray
) -> familiarity.Examples:
    values, side = HeldTensors.of(scene.values), familiarity.WINDOW

    def means(pixels: np.ndarray) -> list[Tensor]:
        return familiarity.centre_means(gather_patches(values, torch.from_numpy(pixels), side), layers)

    units = (
        spec.split.train if spec.settings.task == "pixel" else layout_of(spec.settings, scene).units(spec.split.train)
    )
    labels = scene.labels.ravel()[units]
    chosen = familiarity.even_sample(labels, max(_EXAMPLES, _EXAMPLES_OF_A_CLASS * len(scene.classes)))
    held_out = means(tested[shared_sample(tested, _EXAMPLES)])
    return familiarity.Examples(means(units[chosen]), torch.from_numpy(labels[chosen]).long(), held_out)
