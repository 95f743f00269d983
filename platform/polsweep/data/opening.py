"""Opens what a `SceneSource` names: the scene as stored, and its labels on the grid of the preprocessed scene."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from polsweep.data.collections.folders import is_collection
from polsweep.data.labels import UNLABELLED, LabelMap, Labels, index_classes, read_label_map
from polsweep.data.labels.fields import near_edges
from polsweep.data.labels.overlays import read_for, sits_on, warped, wrong_size
from polsweep.data.named.datasets import DATASETS
from polsweep.data.preprocessing import blocks_of, multilooked, preprocess
from polsweep.data.readers import read_layers, read_scene
from polsweep.data.scene import NO_DATA, Scene, Window
from polsweep.data.simulator import COVERS, simulate
from polsweep.data.source import Preprocessing, SceneSource, StackLayer, vector_format
from polsweep.data.stacking import choose_layers, on_one_grid, stacked
from polsweep.errors import InputError

NO_LABELS = "The scene has no labels. Give polygons, points or a label map with 'labels' (--labels)."
_NOT_A_SCENE = "{} is a collection of patches, but a scene is needed here. Give the file or folder of one scene."


@dataclass(frozen=True)
class OpenedSource:
    """An opened source has the scene before its crop and mask (`whole`) and after them, neither preprocessed.

    Of a stack, `scene` has the layers that the source keeps. `steps` are the preprocessing of each of its layers.
    """

    source: SceneSource
    whole: Scene
    window: Window
    scene: Scene
    steps: tuple[Preprocessing, ...]
    own_labels: LabelMap | None = None

    def preprocessed(self) -> Scene:
        """Return the scene as training sees it: each layer as its matrix, multilooked and filtered."""
        return stacked([preprocess(*pair) for pair in zip(self.scene.each_layer, self.steps, strict=True)])

    @property
    def multilooked(self) -> Scene:
        """Return the scene on the grid that training sees. Only its shape and position mean anything."""
        return multilooked(self.scene, *self.source.multilook)

    def labels(self) -> Labels | None:
        """Return the labels on the cropped and multilooked grid, or None if the source has none."""
        source = self.source
        if source.labels and vector_format(source.labels):
            from polsweep.data.labels.vectors.reading import read_vector_labels

            return read_vector_labels(source.labels, source, self.multilooked)
        stored = self._stored_labels()
        if stored is None:
            return None
        indices, classes = index_classes(stored, source.unlabelled, source.classes)
        indices = self._on_grid(indices, stored)
        if source.label_trim:
            indices[near_edges(indices, source.label_trim)] = UNLABELLED
        return Labels(indices, classes, are_colours=stored.is_colour and not source.classes)

    def _stored_labels(self) -> LabelMap | None:
        source = self.source
        if source.labels:
            return read_for(source.labels, [self.whole, self.scene, self.multilooked], source.labels_variable)
        if source.name and (dataset := DATASETS[source.name]).labels:
            stored = read_label_map(dataset.folder / dataset.labels).with_classes(dataset.classes)
            return replace(stored, values=stored.values[::-1]) if dataset.labels_upside_down else stored
        return self.own_labels

    def _on_grid(self, indices: np.ndarray, stored: LabelMap) -> np.ndarray:
        if sits_on(stored, self.multilooked):
            return indices
        if sits_on(stored, self.whole):
            return _multilook_labels(indices[self.window], *self.source.multilook)
        if sits_on(stored, self.scene):
            return _multilook_labels(indices, *self.source.multilook)
        if (moved := warped(indices, stored, self.multilooked, UNLABELLED)) is None:
            raise wrong_size(stored, self.whole, self.scene)
        return moved


def open_source(source: SceneSource) -> OpenedSource:
    """Open a source. Only headers and a sample of pixels are read, apart from a mask and a data set's checksums."""
    if source.scenes:
        raise InputError(f"The job has several scenes. Choose one with --scene: {', '.join(source.each_scene())}.")
    own_labels = None
    layers: list[tuple[Scene, StackLayer | None]]
    if source.simulate:
        simulated, values = simulate(source.simulate)
        own_labels = LabelMap("the simulated labels", values).with_classes(
            (cover.name, cover.colour) for cover in COVERS
        )
        layers = [(simulated, None)]
    elif source.stack:
        layers = [*_open_stack(source.stack, source)]
    elif source.path:
        if is_collection(source.path):
            raise InputError(_NOT_A_SCENE.format(source.path))
        layers = [(read_scene(source.path, source.bands, source.variable, source.units), None)]
    else:
        layers = [(layer, None) for layer in _open_named(str(source.name))]
    whole = stacked([layer for layer, _ in layers])
    spans = (source.crop.rows, source.crop.columns) if source.crop else (None, None)
    rows, columns = (slice(*(span or (0, length))) for span, length in zip(spans, whole.shape, strict=True))

    read_mask = cache(lambda file: _read_mask(file, whole, (rows, columns)))
    kept, steps = [], []
    for index in choose_layers([layer.name for layer, _ in layers], source.layers):
        layer, entry = layers[index]
        layer = layer.cropped(rows, columns)
        for file in filter(None, [source.mask, entry.mask if entry else None]):
            layer = _masked(layer, read_mask(file), file)
        kept.append(layer)
        steps.append(source.preprocessing_of(entry))
    return OpenedSource(source, whole, (rows, columns), stacked(kept), tuple(steps), own_labels)


def _open_stack(stack: tuple[StackLayer, ...], source: SceneSource) -> list[tuple[Scene, StackLayer]]:
    """Return each named layer with its entry. A file that repeats its channels gives several, which are numbered."""
    layers, entries = [], []
    for entry in stack:
        found = read_layers(
            entry.path, entry.bands or source.bands, entry.variable or source.variable, entry.units or source.units
        )
        for number, layer in enumerate(found, 1):
            name = str(entry.name)
            if len(found) > 1:
                name = str(number) if len(stack) == 1 else f"{entry.name}-{number}"
            layers.append(replace(layer, name=name))
            entries.append(entry)
    return list(zip(on_one_grid(layers), entries, strict=True))


def read_labels(source: SceneSource) -> Labels:
    """Return a scene's labels on its cropped and multilooked grid, without reading its pixels.

    Args:
        source: The scene and its labels, with the keys of a job's `data:` section.

    Raises:
        InputError: If there are no labels, or they are ambiguous or miss the scene.

    Example:
        >>> np.save("HH.npy", np.full((2, 3), 1j))
        >>> _ = Path("plots.csv").write_text("column,row,crop\\n0,0,wheat\\n2,1,oats\\n")
        >>> labels = read_labels(SceneSource(path="HH.npy", labels="plots.csv", label_crs="pixels"))
        >>> labels.indices.tolist(), [entry.name for entry in labels.classes], labels.are_points
        ([[1, -1, -1], [-1, -1, 0]], ['oats', 'wheat'], True)
    """
    labels = open_source(source).labels()
    if labels is None:
        raise InputError(NO_LABELS)
    return labels


def read_overlay(path: Path, source: SceneSource) -> np.ndarray:
    """Return the int32 (H, W) numbers of a raster laid over the cropped and multilooked scene, with 0 for no data.

    One on another grid is warped. If it or the scene has no position, it comes as stored: the caller checks its size.
    """
    if source.dataset or source.simulate or names_a_collection(source):
        return read_label_map(path).numbers()
    grid = open_source(source).multilooked
    stored = read_for(path, [grid])
    numbers = stored.numbers()
    moved = None if sits_on(stored, grid) else warped(numbers, stored, grid, 0)
    return numbers if moved is None else moved


def names_a_collection(source: SceneSource) -> bool:
    """Return whether the source's `path` or `name` is that of a collection of patches."""
    if source.path:
        return is_collection(source.path)
    return source.name is not None and DATASETS[source.name].is_collection


def _read_mask(file: Path, whole: Scene, window: Window) -> np.ndarray:
    """Return which pixels of the cropped scene a mask keeps. It keeps none that lie outside it."""
    cropped = whole.cropped(*window)
    stored = read_for(file, [whole, cropped])
    valid = stored.numbers() != 0
    if sits_on(stored, whole):
        return valid[window]
    if sits_on(stored, cropped):
        return valid
    if (moved := warped(valid, stored, cropped, False)) is None:
        raise wrong_size(stored, whole, cropped)
    return moved


def _open_named(name: str) -> list[Scene]:
    """Return the layers of a named data set."""
    dataset = DATASETS[name]
    dataset.verify()
    if dataset.is_collection:
        raise InputError(_NOT_A_SCENE.format(name))
    if dataset.layers:
        return on_one_grid(
            [replace(read_scene(dataset.folder / layer / dataset.scene), name=layer) for layer in dataset.layers]
        )
    scene = read_scene(dataset.folder / dataset.scene)
    return [scene.cropped(*dataset.labelled_window) if dataset.labelled_window else scene]


def _masked(scene: Scene, valid: np.ndarray, file: Path) -> Scene:
    def read_window(rows: slice, columns: slice) -> np.ndarray:
        values = scene.read_window(rows, columns)
        values[~valid[rows, columns]] = NO_DATA
        return values

    return replace(scene, read_window=read_window, files=(*scene.files, file))


def _multilook_labels(indices: np.ndarray, row_step: int, column_step: int) -> np.ndarray:
    """Return for each block the class on which its labelled pixels agree."""
    if (row_step, column_step) == (1, 1):
        return indices
    blocks = blocks_of(indices, row_step, column_step)
    highest = blocks.max(axis=(1, 3), keepdims=True)
    agree = ((blocks == highest) | (blocks == UNLABELLED)).all(axis=(1, 3))
    return np.where(agree, highest[:, 0, :, 0], UNLABELLED)
