"""What the report needs to know of a run's data, taken while the data is at hand."""

from typing import Any

import numpy as np

from polsweep.config.settings import RunSettings
from polsweep.data.labelled import LabelledScene
from polsweep.data.labels.fields import count_labelled, strips
from polsweep.data.opening import open_source
from polsweep.data.sampling.distances import FAR, contains
from polsweep.data.sampling.layouts import Layout
from polsweep.inference.experience.footprints import Ground
from polsweep.training.spec import Data, RunSpec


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
    share = len(units["train"]) / count_labelled(data.labels)
    facts = {"items": items, "train_share": share, "missing": missing, "leakage": leakage(spec.settings, spec)}
    if isinstance(data, LabelledScene) and any(data.canvas.names):
        facts["scenes"] = list(data.canvas.names)
    return facts | {"cut_classes": [data.classes[index].name for index in spec.split.cut_classes]}


def grounds_of(settings: RunSettings, data: Data) -> tuple[Ground, ...]:
    """Return what a checkpoint keeps to recognise each of the scenes. A collection has none."""
    if not isinstance(data, LabelledScene):
        return ()
    sources = settings.data.source().model_copy(update={"layers": None}).each_scene().values()
    return tuple(
        Ground.of(open_source(source).scene, source.multilook, data.labels[window], len(sources))
        for source, window in zip(sources, data.canvas.windows, strict=True)
    )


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
    found = {"overlap": 100 * float(np.mean(apart < flipped))}
    # A pixel has no distance to the training data of other scenes.
    measured = apart[apart < FAR] if geography.scenes is not None else apart
    if len(measured):
        found |= {"nearest_distance": float(measured.min()), "median_distance": float(np.median(measured))}
    if geography.to_val is not None:
        found["val_overlap"] = 100 * float(np.mean(geography.to_val < footprint))
    if geography.in_trained_field is not None:
        found["in_trained_field"] = geography.in_trained_field
    return found


def scene_maps(spec: RunSpec, layout: Layout) -> dict[str, np.ndarray]:
    """Return the canvas's picture, labels and split. If it is large, each cell of `step` pixels a side shows one pixel.

    That pixel lies `offsets` from the cell's top left, counted row by row within the cell.
    """
    scene = spec.data
    assert isinstance(scene, LabelledScene)
    step, width = scene.picture.step, scene.labels.shape[1]
    rows, columns = _shown_pixels(scene.labels, step)
    parts = np.zeros(rows.shape, np.uint8)
    for number, items in enumerate(spec.split.parts.values(), 1):
        parts[contains(np.sort(layout.units(items)), rows * width + columns)] = number
    return {
        "picture": scene.picture.colours,
        "is_pauli": np.array(scene.picture.is_pauli),
        "labels": scene.labels[rows, columns],
        "parts": parts,
        "shape": np.array(scene.labels.shape),
        "step": np.array(step),
        "offsets": (rows % step * step + columns % step).astype(np.int32),
    }


def _shown_pixels(labels: np.ndarray, step: int) -> np.ndarray:
    """Return the (2, h, w) row and column that each cell shows. It prefers a label, so that no point vanishes."""
    shown = np.mgrid[: labels.shape[0] : step, : labels.shape[1] : step]
    is_blank = labels[::step, ::step] < 0
    for strip in strips(labels.shape):
        places = np.array(np.nonzero(labels[strip] >= 0)) + np.array([[strip.start], [0]])
        places = places[:, is_blank[*places // step]]
        shown[:, *places // step] = places
    return shown
