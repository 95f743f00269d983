"""The digest of a job's scenes, which is part of every run's name.

It covers what the matrices are computed from, since computed values round differently on other machines.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence

import numpy as np

from polsweep.data import simulator
from polsweep.data.canvas import Canvas
from polsweep.data.labels import UNLABELLED, LabelClass
from polsweep.data.labels.fields import strips
from polsweep.data.opening import OpenedSource
from polsweep.data.scene import Scene, has_data
from polsweep.data.source import Preprocessing


def scenes_digest(
    opened: Sequence[OpenedSource],
    canvas: Canvas,
    labels: np.ndarray,
    classes: tuple[LabelClass, ...],
    fields: np.ndarray | None,
    twins: np.ndarray,
) -> str:
    """Return the SHA-256 of the stored pixels, their preprocessing, the labels, their fields and class numbers."""
    layers = [(each, *pair) for each in opened for pair in zip(each.scene.each_layer, each.steps, strict=True)]
    numbers = [entry.value for entry in classes]
    digest = hashlib.sha256()
    # The order of the bytes is fixed by the digests of stored runs.
    for each, layer, steps in layers:
        digest.update(json.dumps(_facts(each, layer, steps, numbers), sort_keys=True).encode())
    for rows in strips(canvas.shape):
        digest.update(labels[rows].astype("<i2").tobytes())
    if fields is not None:
        for strip in _map_of_fields(labels, fields):
            digest.update(strip.tobytes())
    digest.update(twins.astype("<i8").tobytes())
    for each, layer, _ in layers:
        for window in layer.tiles((256, 1024)):
            values = layer.read_window(*window)
            digest.update((has_data(values) if each.source.simulate else values).tobytes())
    return digest.hexdigest()


def _map_of_fields(labels: np.ndarray, fields: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the strips of a map with each labelled pixel's field, and -1 elsewhere."""
    done = 0
    for rows in strips(labels.shape):
        is_labelled = labels[rows] != UNLABELLED
        strip, count = np.full(is_labelled.shape, UNLABELLED, "<i4"), int(np.count_nonzero(is_labelled))
        strip[is_labelled] = fields[done : done + count]
        done += count
        yield strip


def _facts(opened: OpenedSource, layer: Scene, steps: Preprocessing, numbers: list[int]) -> list[object]:
    facts: list[object] = [layer.channels, layer.shape, steps.preprocessing(), numbers]
    if simulation := opened.source.simulate:
        facts += [simulator.VERSION, simulation.model_dump(), [span.start for span in opened.window]]
    if steps.dual_pol and layer.pair and "-".join(layer.pair) != steps.dual_pol:
        facts.append(layer.pair)  # The same pixels give other matrices when their channels are swapped.
    if layer.basis == "intensity":
        facts.append(layer.basis)  # Single-look samples have the same channels.
    return facts
