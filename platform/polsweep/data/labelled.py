"""A scene and its labels in memory, ready for training."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from polsweep.data import simulator
from polsweep.data.labels import UNLABELLED, LabelClass, Labels
from polsweep.data.labels.fields import renumber_fields
from polsweep.data.opening import NO_LABELS, OpenedSource, open_source
from polsweep.data.preprocessing import preprocess, read_by_tiles
from polsweep.data.scene import Scene, has_data
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.bases import Pair
from polsweep.support.memory import DATA_SHARE, memory_allowance, memory_limit

__all__ = ["LabelClass", "LabelledScene", "load_labelled_scene"]


@dataclass(frozen=True)
class LabelledScene:
    values: np.ndarray
    """The pixels are complex64 (H, W, channels) and C-contiguous. No data is NaN in every channel."""
    basis: str
    """The basis is 'T3' or 'C2', or 'S2' if scattering values were asked for."""
    channels: tuple[str, ...]
    labels: np.ndarray
    """Labels are int16 (H, W) indices into `classes`, or -1 without a label or data. Without classes, 0 is data."""
    classes: tuple[LabelClass, ...]
    """Only classes with a valid pixel are listed, in order of their numbers."""
    digest: str
    """This SHA-256 covers the pixels as stored, the preprocessing, the labels, their fields and class numbers."""
    pair: Pair | None = None
    """These are the polarisations of dual-pol `values`, if they are known."""
    fields: np.ndarray | None = None
    """Each int32 (H, W) value is the pixel's polygon or point, or -1 where `labels` is. A label raster has none.

    A field has one class. Fields are numbered from 0 without gaps, in the order of their first pixels.
    """


def load_labelled_scene(source: SceneSource, scattering: bool = False, with_labels: bool = True) -> LabelledScene:
    """Read a scene and its labels into memory.

    With `scattering`, an S2 scene stays as it is. Every other becomes preprocessed matrices.
    """
    opened = open_source(source)
    scene = opened.scene if scattering and opened.scene.basis == "S2" else preprocess(opened.scene, source)
    _check_fits_in_memory(scene)
    found = opened.labels() if with_labels else Labels(np.zeros(scene.shape, np.int16), ())
    if found is None:
        raise InputError(NO_LABELS)
    values = read_by_tiles(scene)
    labels, classes, fields = np.where(has_data(values), found.indices, UNLABELLED), found.classes, found.fields
    if fields is not None:
        fields[labels == UNLABELLED] = UNLABELLED
        renumber_fields(fields)
    if with_labels:
        labels, classes = drop_absent_classes(labels, classes)
    if with_labels and len(classes) < 2:
        raise InputError(
            f"{source.labels or 'The label map'} marks {len(classes)} class(es) on the scene's valid pixels, and at "
            "least two are needed. Check 'crop', 'mask' and 'label_trim'; if 0 is a class, set 'unlabelled: []'."
        )
    if labels.max() == UNLABELLED:
        raise InputError("The scene has no valid pixel. Check 'crop' and 'mask'.")
    digest = _digest(opened, labels, classes, fields)
    return LabelledScene(values, scene.basis, scene.channels, labels, classes, digest, scene.pair, fields)


def drop_absent_classes(
    labels: np.ndarray, classes: tuple[LabelClass, ...]
) -> tuple[np.ndarray, tuple[LabelClass, ...]]:
    """Return the labels and classes without those classes that have no pixel, with the indices renumbered."""
    present = np.flatnonzero(np.bincount(labels[labels != UNLABELLED], minlength=len(classes)))
    renumbered = np.full(len(classes) + 1, UNLABELLED, np.int16)  # Index -1 reaches the spare last entry.
    renumbered[present] = np.arange(len(present))
    return np.ascontiguousarray(renumbered[labels]), tuple(classes[index] for index in present)


def _check_fits_in_memory(scene: Scene) -> None:
    needed = scene.shape[0] * scene.shape[1] * len(scene.channels) * np.dtype(np.complex64).itemsize
    if needed > memory_allowance():
        raise InputError(
            f"Training holds the scene in memory, and {scene.shape[0]} × {scene.shape[1]} pixels take "
            f"{needed / 2**30:.1f} GiB, over {DATA_SHARE:.0%} of the {memory_limit() / 2**30:.1f} GiB that this "
            "machine, container or SLURM job has. Set 'crop' or 'multilook'."
        )


def _digest(
    opened: OpenedSource, labels: np.ndarray, classes: tuple[LabelClass, ...], fields: np.ndarray | None
) -> str:
    """Hash what the matrices are computed from, since computed values round differently on other machines."""
    source, scene = opened.source, opened.scene
    facts: list[object] = [scene.channels, scene.shape, source.preprocessing(), [entry.value for entry in classes]]
    if source.simulate:
        facts += [simulator.VERSION, source.simulate.model_dump(), [span.start for span in opened.window]]
    if source.dual_pol and scene.pair and "-".join(scene.pair) != source.dual_pol:
        facts.append(scene.pair)  # The same pixels give other matrices when their channels are swapped.
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    digest.update(labels.astype("<i2").tobytes())
    if fields is not None:
        digest.update(np.ascontiguousarray(fields, "<i4").data)
    for window in scene.tiles((256, 1024)):  # Fixed here, because the order of the bytes matters.
        values = scene.read_window(*window)
        digest.update((has_data(values) if source.simulate else values).tobytes())
    return digest.hexdigest()
