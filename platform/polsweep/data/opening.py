"""Opens what a `SceneSource` names: the scene as stored, and its labels on the grid of the preprocessed scene."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from polsweep.data.collection import is_collection
from polsweep.data.datasets import DATASETS
from polsweep.data.labels import UNLABELLED, LabelClass, LabelMap, index_classes, read_integer_map, read_label_map
from polsweep.data.preprocessing import blocks_of
from polsweep.data.readers import read_scene
from polsweep.data.scene import NO_DATA, Scene, Window
from polsweep.data.simulator import COVERS, simulate
from polsweep.data.source import ClassStyle, SceneSource
from polsweep.errors import InputError

_GRID_TOLERANCE_PIXELS = 1.0
_NOT_A_SCENE = "{} is a collection of patches, but a scene is needed here. Give the file or folder of one scene."


@dataclass(frozen=True)
class OpenedSource:
    """`whole` is the scene before the source's crop and mask, and `scene` the one after. Neither is preprocessed."""

    source: SceneSource
    whole: Scene
    window: Window
    scene: Scene
    own_labels: LabelMap | None = None

    def labels(self) -> tuple[np.ndarray, tuple[LabelClass, ...]] | None:
        """Class indices, int16 with -1 for unlabelled, on the cropped and multilooked grid; and the classes."""
        source = self.source
        stored, known = self._stored_labels()
        if stored is None:
            return None
        self._check_grid(stored)
        styles = {number: ClassStyle(name=name, colour=colour) for number, (name, colour) in enumerate(known, start=1)}
        for number, style in (source.classes or {}).items():
            styles[number] = styles.get(number, style).model_copy(update=style.model_dump(exclude_none=True))
        indices, classes = index_classes(stored, source.unlabelled, styles)
        shape = self.scene.shape[0] // source.multilook[0], self.scene.shape[1] // source.multilook[1]
        if indices.shape != shape:
            indices = _multilook_labels(_on_window(indices, stored.file, self.whole, self.window), *source.multilook)
        return indices, classes

    def _stored_labels(self) -> tuple[LabelMap | None, tuple[tuple[str, str], ...]]:
        """The label map, and the names and colours that come with it."""
        source = self.source
        if source.labels:
            return read_label_map(source.labels, source.labels_variable), ()
        if source.name and (dataset := DATASETS[source.name]).labels:
            stored = read_label_map(dataset.folder / dataset.labels)
            return replace(
                stored, values=stored.values[::-1]
            ) if dataset.labels_upside_down else stored, dataset.classes
        return self.own_labels, tuple((cover.name, cover.colour) for cover in COVERS)

    def _check_grid(self, stored: LabelMap) -> None:
        """Labels of the right size may still have been rasterised over another extent."""
        theirs = stored.georeference
        scene = self.whole if stored.values.shape == self.whole.shape else self.scene
        if not (theirs and theirs.transform and stored.values.shape == scene.shape):
            return
        if not ((ours := scene.georeference()) and ours.transform):
            return
        corners = np.array([[0, scene.shape[1]], [0, scene.shape[0]], [1, 1]])
        grid = np.reshape(ours.transform, (2, 3))
        apart = np.linalg.norm((np.reshape(theirs.transform, (2, 3)) - grid) @ corners, axis=0).max()
        if apart > _GRID_TOLERANCE_PIXELS * np.linalg.norm(grid[:, :2], axis=0).max():
            raise InputError(
                f"{stored.file} has the scene's size but lies on another map grid. "
                "Rasterise the labels with the scene's extent and coordinate system."
            )


def open_source(source: SceneSource) -> OpenedSource:
    """Reads headers only, apart from a mask and the checksums of a named data set."""
    own_labels = None
    if source.simulate:
        whole, values = simulate(source.simulate)
        own_labels = LabelMap(Path("the simulated labels"), values)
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
        valid = _on_window(read_integer_map(source.mask) != 0, source.mask, whole, (rows, columns))
        scene = _masked(scene, valid, source.mask)
    return OpenedSource(source, whole, (rows, columns), scene, own_labels)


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


def _on_window(image: np.ndarray, file: Path, whole: Scene, window: Window) -> np.ndarray:
    """The part of a map under the crop. The map covers either the whole scene or just the crop."""
    cropped = tuple(span.stop - span.start for span in window)
    if image.shape == whole.shape:
        return image[window]
    if image.shape == cropped:
        return image
    sizes = " × ".join(map(str, whole.shape)) + (
        "" if cropped == whole.shape else " (cropped: {} × {})".format(*cropped)
    )
    advice = (
        "It seems transposed: swap its axes."
        if image.shape[::-1] in (whole.shape, cropped)
        else "Give the map made for this scene."
    )
    raise InputError(
        f"{file} is {image.shape[0]} × {image.shape[1]} (rows × columns), but the scene is {sizes}. {advice}"
    )


def _multilook_labels(indices: np.ndarray, row_step: int, column_step: int) -> np.ndarray:
    """A block takes the class on which its labelled pixels agree."""
    blocks = blocks_of(indices, row_step, column_step)
    highest = blocks.max(axis=(1, 3), keepdims=True)
    agree = ((blocks == highest) | (blocks == UNLABELLED)).all(axis=(1, 3))
    return np.where(agree, highest[:, 0, :, 0], UNLABELLED)
