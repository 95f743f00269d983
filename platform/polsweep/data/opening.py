"""Opens what a `SceneSource` names: the scene as stored, and its labels on the grid of the preprocessed scene."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polsweep.data.collections.folders import is_collection
from polsweep.data.labels import UNLABELLED, LabelClass, LabelMap, index_classes, read_label_map
from polsweep.data.labels.overlays import check_position, part_under_crop
from polsweep.data.named.datasets import DATASETS
from polsweep.data.preprocessing import blocks_of, multilooked
from polsweep.data.readers import read_scene
from polsweep.data.scene import NO_DATA, Scene, Window
from polsweep.data.simulator import COVERS, simulate
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

_NOT_A_SCENE = "{} is a collection of patches, but a scene is needed here. Give the file or folder of one scene."


@dataclass(frozen=True)
class OpenedSource:
    """An opened source has the scene before its crop and mask (`whole`) and after them, neither preprocessed."""

    source: SceneSource
    whole: Scene
    window: Window
    scene: Scene
    own_labels: LabelMap | None = None

    @property
    def multilooked(self) -> Scene:
        """Return the scene on the grid that training sees. Only its shape and position mean anything."""
        return multilooked(self.scene, *self.source.multilook)

    def labels(self) -> tuple[np.ndarray, tuple[LabelClass, ...]] | None:
        """Return int16 class indices (-1 for no label) on the cropped and multilooked grid, and the classes."""
        source, stored = self.source, self._stored_labels()
        if stored is None:
            return None
        indices, classes = index_classes(stored, source.unlabelled, source.classes)
        if indices.shape == self.multilooked.shape:
            check_position(stored, self.multilooked)
            return indices, classes
        return _multilook_labels(part_under_crop(indices, stored, self.whole, self.window), *source.multilook), classes

    def _stored_labels(self) -> LabelMap | None:
        source = self.source
        if source.labels:
            return read_label_map(source.labels, source.labels_variable)
        if source.name and (dataset := DATASETS[source.name]).labels:
            stored = read_label_map(dataset.folder / dataset.labels).with_classes(dataset.classes)
            return replace(stored, values=stored.values[::-1]) if dataset.labels_upside_down else stored
        return self.own_labels


def open_source(source: SceneSource) -> OpenedSource:
    """Open a source. Only headers and a sample of pixels are read, apart from a mask and a data set's checksums."""
    own_labels = None
    if source.simulate:
        whole, values = simulate(source.simulate)
        own_labels = LabelMap("the simulated labels", values).with_classes(
            (cover.name, cover.colour) for cover in COVERS
        )
    elif source.path:
        if is_collection(source.path):
            raise InputError(_NOT_A_SCENE.format(source.path))
        whole = read_scene(source.path, source.bands, source.variable)
    else:
        whole = _open_named(str(source.name))
    spans = (source.crop.rows, source.crop.columns) if source.crop else (None, None)
    rows, columns = (slice(*(span or (0, length))) for span, length in zip(spans, whole.shape, strict=True))
    scene = whole.cropped(rows, columns)
    if source.mask:
        mask = read_label_map(source.mask)
        valid = part_under_crop(mask.numbers() != 0, mask, whole, (rows, columns))
        scene = _masked(scene, valid, source.mask)
    return OpenedSource(source, whole, (rows, columns), scene, own_labels)


def read_overlay(path: Path, source: SceneSource) -> np.ndarray:
    """Return the int32 (H, W) numbers of a raster laid over the cropped and multilooked scene, with 0 for no data.

    A raster of that scene's size is refused if it lies elsewhere. The caller checks the size.
    """
    stored = read_label_map(path)
    if stored.georeference and not source.dataset:
        scene = open_source(source).multilooked
        if stored.values.shape == scene.shape:
            check_position(stored, scene)
    return stored.numbers()


def _open_named(name: str) -> Scene:
    dataset = DATASETS[name]
    dataset.verify()
    if dataset.is_collection:
        raise InputError(_NOT_A_SCENE.format(name))
    scene = read_scene(dataset.folder / dataset.scene)
    return scene.cropped(*dataset.labelled_window) if dataset.labelled_window else scene


def _masked(scene: Scene, valid: np.ndarray, file: Path) -> Scene:
    def read_window(rows: slice, columns: slice) -> np.ndarray:
        values = scene.read_window(rows, columns)
        values[~valid[rows, columns]] = NO_DATA
        return values

    return replace(scene, read_window=read_window, files=(*scene.files, file))


def _multilook_labels(indices: np.ndarray, row_step: int, column_step: int) -> np.ndarray:
    """Return for each block the class on which its labelled pixels agree."""
    blocks = blocks_of(indices, row_step, column_step)
    highest = blocks.max(axis=(1, 3), keepdims=True)
    agree = ((blocks == highest) | (blocks == UNLABELLED)).all(axis=(1, 3))
    return np.where(agree, highest[:, 0, :, 0], UNLABELLED)
