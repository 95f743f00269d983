"""What the report needs to know of a run's data, taken while the data is at hand."""

from typing import Any

import numpy as np

from polsweep.config.settings import RunSettings
from polsweep.data.labelled import LabelledScene
from polsweep.data.products.quicklook import composite, shown_amplitudes
from polsweep.data.sampling.layouts import Layout
from polsweep.training.spec import RunSpec

_MAP_SIDE = 1100


def survey(spec: RunSpec, layout: Layout) -> dict[str, Any]:
    """Return the size of each part, the classes that it lacks, and how near the test data lies to training data."""
    data = spec.data
    units = {part: layout.units(items) for part, items in spec.split.parts.items()}
    present = {part: set(np.unique(data.labels.ravel()[members]).tolist()) for part, members in units.items()}
    missing = {
        part: [entry.name for index, entry in enumerate(data.classes) if index not in found] if found else []
        for part, found in present.items()
    }
    items = {part: len(members) for part, members in spec.split.parts.items()}
    share = len(units["train"]) / np.count_nonzero(data.labels >= 0)
    facts = {"items": items, "train_share": share, "missing": missing, "leakage": leakage(spec.settings, spec)}
    return facts | {"cut_classes": [data.classes[index].name for index in spec.split.cut_classes]}


def leakage(settings: RunSettings, spec: RunSpec) -> dict[str, float]:
    """Return the percentages of test patches that overlap a training and a validation patch, and their distances."""
    data, geography = spec.data, spec.geography
    if geography.to_train is None:
        return {}
    side = settings.window if isinstance(data, LabelledScene) else settings.data.patch_size or min(data.shape)
    footprint = flipped = side + 2 * settings.data.filter_radius
    # Flipped, a training patch of even size reaches one pixel further on its other side.
    if settings.task == "pixel" and settings.train.flips and side % 2 == 0:
        flipped += 1
    apart = geography.to_train
    found = {
        "overlap": 100 * float(np.mean(apart < flipped)),
        "nearest_distance": float(apart.min()),
        "median_distance": float(np.median(apart)),
    }
    if geography.to_val is not None:
        found["val_overlap"] = 100 * float(np.mean(geography.to_val < footprint))
    if geography.in_trained_field is not None:
        found["in_trained_field"] = geography.in_trained_field
    return found


def scene_maps(spec: RunSpec, layout: Layout) -> dict[str, np.ndarray]:
    """Return the scene's picture, labels and split, of every `step`-th pixel if it is large."""
    scene = spec.data
    assert isinstance(scene, LabelledScene)
    step = -(-max(scene.labels.shape) // _MAP_SIDE)
    parts = np.zeros(scene.labels.shape, np.uint8)
    for number, items in enumerate(spec.split.parts.values(), 1):
        parts.ravel()[layout.units(items)] = number
    return {
        "picture": composite(shown_amplitudes(scene.values[::step, ::step], scene.basis)),
        "is_pauli": np.array(len(scene.channels) > 3),
        "labels": scene.labels[::step, ::step],
        "parts": parts[::step, ::step],
        "shape": np.array(scene.labels.shape),
        "step": np.array(step),
    }
