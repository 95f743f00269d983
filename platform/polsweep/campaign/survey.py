"""What the report needs to know of a run's data, taken while the data is at hand."""

from typing import Any

import numpy as np

from polsweep.config.settings import RunSettings
from polsweep.data.labelled import LabelledScene
from polsweep.data.products.quicklook import composite, shown_amplitudes
from polsweep.data.sampling.layouts import Layout
from polsweep.training.spec import Assignment

_MAP_SIDE = 1100


def survey(settings: RunSettings, assignment: Assignment, layout: Layout) -> dict[str, Any]:
    """The size of each part, the classes that it lacks, and how near the test data lies to training data."""
    data = assignment.data
    units = {part: layout.units(items) for part, items in vars(assignment.split).items()}
    missing = {}
    for part, members in units.items():
        counts = np.bincount(data.labels.ravel()[members], minlength=len(data.classes))
        missing[part] = [
            entry.name for entry, count in zip(data.classes, counts, strict=False) if len(members) and not count
        ]
    items = {part: len(members) for part, members in vars(assignment.split).items()}
    share = len(units["train"]) / np.count_nonzero(data.labels >= 0)
    return {"items": items, "train_share": share, "missing": missing, "leakage": leakage(settings, assignment, layout)}


def leakage(settings: RunSettings, assignment: Assignment, layout: Layout) -> dict[str, float]:
    """Return the percentages of test patches that overlap a training and a validation patch, and their distances."""
    data, geography = assignment.data, assignment.geography
    if geography.distances is None:
        return {}
    side = settings.window if isinstance(data, LabelledScene) else settings.data.patch_size or min(data.shape)
    footprint = flipped = side + 2 * settings.data.filter_radius
    # Flipped, a training patch of even size reaches one pixel further on its other side.
    if settings.task == "pixel" and settings.train.flips and side % 2 == 0:
        flipped += 1
    apart = geography.distances[layout.units(assignment.split.test)]
    found = {
        "overlap": 100 * float(np.mean(apart < flipped)),
        "nearest_distance": float(apart.min()),
        "median_distance": float(np.median(apart)),
    }
    if geography.test_to_val is not None:
        found["val_overlap"] = 100 * float(np.mean(geography.test_to_val < footprint))
    return found


def scene_maps(assignment: Assignment, layout: Layout) -> dict[str, np.ndarray]:
    """The scene's picture, labels and split, of every `step`-th pixel if it is large."""
    scene = assignment.data
    assert isinstance(scene, LabelledScene)
    step = -(-max(scene.labels.shape) // _MAP_SIDE)
    parts = np.zeros(scene.labels.shape, np.uint8)
    for number, items in enumerate(vars(assignment.split).values(), 1):
        parts.ravel()[layout.units(items)] = number
    return {
        "picture": composite(shown_amplitudes(scene.values[::step, ::step], scene.basis)),
        "is_pauli": np.array(len(scene.channels) > 3),
        "labels": scene.labels[::step, ::step],
        "parts": parts[::step, ::step],
        "shape": np.array(scene.labels.shape),
        "step": np.array(step),
    }
