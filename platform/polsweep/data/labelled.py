"""A job's scenes and their labels, ready for training."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from polsweep.data.canvas import Canvas
from polsweep.data.digests import scenes_digest
from polsweep.data.held_values import HeldValues, labelled_blocks, widened
from polsweep.data.labels import UNLABELLED, LabelClass
from polsweep.data.labels.fields import class_sizes, count_labelled, labelled_pixels, relabel, renumber_fields
from polsweep.data.labels.matching import Legend, match_classes
from polsweep.data.memory_guard import check_fits_in_memory
from polsweep.data.opening import NO_LABELS, OpenedSource, open_source
from polsweep.data.pool import Pool
from polsweep.data.same_ground import find_twins, refuse_shared_pixels
from polsweep.data.scanning import Overview, scan
from polsweep.data.scene import Scene, has_data
from polsweep.data.source import SceneSource
from polsweep.data.stacking import choose_layers
from polsweep.errors import InputError
from polsweep.polarimetry.bases import Pair, channels_by_layer, stacked_names
from polsweep.support.mapped_arrays import allocate

__all__ = ["LabelClass", "LabelledScene", "Layer", "load_labelled_scene"]


@dataclass(frozen=True)
class Layer:
    """A layer is one date or frequency, as training sees it. A scene that is no stack has one, without a name.

    Attributes:
        name: Its name in the stack.
        basis: T3, C2 or intensity, or S2 if scattering values were asked for.
        channels: The names of its channels.
        pair: The polarisations of a dual-pol layer, if they are known.
        preprocessing: The keys of `Preprocessing` that made it.
        levels: For each scene, the percentiles of its levels of power, or None if it has no data there.
    """

    name: str
    basis: str
    channels: tuple[str, ...]
    pair: Pair | None
    preprocessing: dict[str, Any]
    levels: tuple[np.ndarray | None, ...]


@dataclass(frozen=True)
class LabelledScene:
    """All scenes of a job lie on one canvas, and a pixel is named by its flat index on that."""

    values: HeldValues
    """These are the pixels around the labels. No data is NaN in every channel of its layer."""
    layers: tuple[Layer, ...]
    labels: np.ndarray
    """Labels are int16 (H, W) indices into `classes`, or -1 without a label or data. Without classes, 0 is data."""
    classes: tuple[LabelClass, ...]
    """Only classes with a valid pixel are listed, in order of their numbers."""
    digest: str
    """This SHA-256 covers the pixels as stored, the preprocessing, the labels, their fields and class numbers."""
    picture: Overview
    fields: np.ndarray | None = None
    """For each labelled pixel in turn, this int32 is its polygon or point, or -1 if a raster labels it.

    A field has one class. Fields are numbered from 0 without gaps, in the order of their first pixels.
    """
    twins: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """The first row has the labelled pixels whose ground another scene shows too, and the second its pixels there."""
    pool: Pool | None = None

    @property
    def canvas(self) -> Canvas:
        return self.values.canvas

    @property
    def basis(self) -> str:
        """Return the only layer's basis, or 'stack'."""
        return self.layers[0].basis if len(self.layers) == 1 else "stack"

    @property
    def channels(self) -> tuple[str, ...]:
        if len(self.layers) == 1:
            return self.layers[0].channels
        return stacked_names([(layer.name, layer.channels) for layer in self.layers])

    @property
    def pair(self) -> Pair | None:
        """Return the polarisations of dual-pol `values`, if they are known."""
        return self.layers[0].pair if len(self.layers) == 1 else None

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """Return the number of channels in each layer."""
        return tuple(len(layer.channels) for layer in self.layers)

    def with_layers(self, wanted: Sequence[str] | None) -> Self:
        """Return the scene with only some layers of its stack. The labels stay, so that all choices share a split."""
        indices = choose_layers([layer.name for layer in self.layers], wanted)
        if len(indices) == len(self.layers):
            return self
        layers = tuple(self.layers[index] for index in indices)
        old, new = channels_by_layer(self.layer_sizes), channels_by_layer([len(layer.channels) for layer in layers])
        sources = {
            to: of for index, own in zip(indices, new, strict=True) for to, of in zip(own, old[index], strict=True)
        }
        values = self.values.with_channels([sources[channel] for channel in sorted(sources)])
        digest = hashlib.sha256(f"{self.digest} {indices}".encode()).hexdigest()
        return replace(self, values=values, layers=layers, digest=digest)

    def sample_anywhere(self, count: int, entropy: Sequence[int], without: str | None = None) -> np.ndarray:
        """Return up to `count` sorted pixels with data, whose patches are held. Labels have no part in the choice.

        The scene must have been loaded with a `pool`.

        Args:
            count: How many pixels to draw. Those without data are then left out.
            entropy: The seed of the draw.
            without: The name of a scene to leave out, as `Split.scene` gives it.
        """
        if self.pool is None:
            raise ValueError("Only the surroundings of labels are held. Load the scene with a pool.")
        pixels = self.pool.draw(count, entropy, without)
        return pixels[has_data(self.values.at(pixels))]


def load_labelled_scene(
    source: SceneSource, scattering: bool = False, with_labels: bool = True, margin: int | None = None, pool: int = 0
) -> LabelledScene:
    """Read a source's scenes and their labels, and hold the pixels that training needs.

    Args:
        source: The keys of a job's `data:` section.
        scattering: Whether S2 scenes stay as they are. Every other becomes preprocessed matrices.
        with_labels: Whether to read the labels. Without them, every pixel with data counts as labelled.
        margin: How far around each labelled pixel the values are held. By default, all are.
        pool: About how many further pixels to hold, with their margins, for `LabelledScene.sample_anywhere`.
    """
    sources = source.model_copy(update={"layers": None}).each_scene()
    opened = [open_source(each) for each in sources.values()]
    refuse_shared_pixels(opened, list(sources))
    scenes = _as_trained_on(opened, scattering)
    _check_alike(scenes, opened, list(sources))
    choose_layers([layer.name for layer in scenes[0].each_layer], source.layers)  # A mistake shows before any reading.
    canvas = Canvas.of([scene.shape for scene in scenes], list(sources))
    check_fits_in_memory(canvas)

    labels = allocate(canvas.shape, np.int16)
    labels[:] = UNLABELLED
    classes: tuple[LabelClass, ...] = ()
    drawn: list[tuple[np.ndarray, np.ndarray]] = []
    if with_labels:
        classes, drawn = _read_labels(opened, canvas, labels)
    else:
        for window in canvas.windows:
            labels[window] = 0

    anywhere = Pool.spread_over(canvas, pool) if pool else None
    is_needed = labelled_blocks(labels) | (anywhere.blocks() if anywhere else False)
    is_held = widened(is_needed | (margin is None), canvas, margin or 0)
    channels = len(scenes[0].channels)
    check_fits_in_memory(canvas, HeldValues.bytes_for(is_held, channels), count_labelled(labels))
    values = HeldValues.empty(canvas, is_held, channels)
    with _bounded_cache(scenes):
        picture, levels = scan(scenes, values, labels, needs_every_layer=not with_labels)

    if with_labels:
        classes = drop_absent_classes(labels, classes)
    _check_usable(source, canvas, labels, classes if with_labels else None)
    fields, twins = _fields_of(labels, drawn), find_twins(opened, canvas, labels)
    with _bounded_cache(scenes):
        digest = scenes_digest(opened, canvas, labels, classes, fields, twins)
    layers = []
    for index, (layer, steps) in enumerate(zip(scenes[0].each_layer, opened[0].steps, strict=True)):
        pair = next(filter(None, (scene.each_layer[index].pair for scene in scenes)), None)
        layers.append(Layer(layer.name, layer.basis, layer.channels, pair, steps.preprocessing(), levels[index]))
    loaded = LabelledScene(values, tuple(layers), labels, classes, digest, picture, fields, twins, anywhere)
    return loaded.with_layers(source.layers)


def drop_absent_classes(labels: np.ndarray, classes: tuple[LabelClass, ...]) -> tuple[LabelClass, ...]:
    """Return the classes that have a pixel, and renumber the labels to match, in place."""
    present = np.flatnonzero(class_sizes(labels, len(classes)))
    renumbered = np.full(len(classes) + 1, UNLABELLED, np.int16)  # Index -1 reaches the spare last entry.
    renumbered[present] = np.arange(len(present))
    relabel(labels, renumbered)
    return tuple(classes[index] for index in present)


def _bounded_cache(scenes: list[Scene]) -> AbstractContextManager[object]:
    """Return a context in which GDAL keeps little of what it reads. Other formats need not load it."""
    if not any("GeoTIFF" in scene.format for scene in scenes):
        return nullcontext()
    from polsweep.data.readers.geotiff import bounded_cache

    return bounded_cache()


def _as_trained_on(opened: list[OpenedSource], scattering: bool) -> list[Scene]:
    # A layer's own preprocessing needs matrices, and so does a stack.
    if scattering and all(each.scene.basis == "S2" and not each.source.stack for each in opened):
        return [each.scene for each in opened]
    return [each.preprocessed() for each in opened]


def _check_alike(scenes: list[Scene], opened: list[OpenedSource], names: list[str]) -> None:
    """Refuse scenes that one model could not read alike."""
    for scene, name in zip(scenes, names, strict=True):
        if len(scene.each_layer) != len(scenes[0].each_layer):
            raise InputError(
                f"The scene '{names[0]}' has {len(scenes[0].each_layer)} layer(s), and '{name}' has "
                f"{len(scene.each_layer)}. Give every scene the same number, in the same order."
            )
    for index, layers in enumerate(zip(*(scene.each_layer for scene in scenes), strict=True)):
        where = f"Layer {index + 1} of the scene" if scenes[0].layers else "The scene"
        # A C2 that does not name its polarisations is taken to have those of the others.
        first = next((number for number, layer in enumerate(layers) if layer.pair), 0)
        model = layers[first]
        for layer, each, name in zip(layers, opened, names, strict=True):
            if (layer.basis, layer.channels, layer.pair or model.pair) != (model.basis, model.channels, model.pair):
                raise InputError(
                    f"{where} '{name}' is {_described(layer)}, and that of '{names[first]}' is {_described(model)}. "
                    "One model needs the same channels in every scene; 'dual_pol' keeps two polarisations of each."
                )
            if each.steps[index].filter != opened[first].steps[index].filter:
                raise InputError(f"{where} '{name}' has another filter than that of '{names[first]}'. Give both one.")


def _described(layer: Scene) -> str:
    return f"{layer.kind} ({', '.join(layer.pair or layer.channels)})"


def _read_labels(
    opened: list[OpenedSource], canvas: Canvas, labels: np.ndarray
) -> tuple[tuple[LabelClass, ...], list[tuple[np.ndarray, np.ndarray]]]:
    """Write all scenes' labels onto the canvas. Return their classes, and the pixels and fields of drawn labels."""
    legends, drawn, fields_so_far = {}, [], 0
    for number, (each, name) in enumerate(zip(opened, canvas.names, strict=True)):
        try:
            found = each.labels()
            if found is None:
                raise InputError(NO_LABELS)
        except InputError as error:
            raise InputError(f"In the scene '{name}': {error}" if name else str(error)) from None
        labels[canvas.windows[number]] = found.indices
        legends[name] = Legend(found.classes, found.are_named, found.are_colours)
        if found.fields is not None:
            pixels = labelled_pixels(found.indices)
            own = found.fields.ravel()[pixels]
            drawn.append((canvas.pixels_at(number, *np.divmod(pixels, found.indices.shape[1])), own + fields_so_far))
            fields_so_far += int(own.max(initial=UNLABELLED)) + 1
    classes, tables = match_classes(legends)
    for window, table in zip(canvas.windows, tables, strict=True):
        relabel(labels[window], table)
    return classes, drawn


def _fields_of(labels: np.ndarray, drawn: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray | None:
    """Return the field of each pixel that still has a label."""
    if not drawn:
        return None
    labelled = labelled_pixels(labels)
    fields = np.full(len(labelled), UNLABELLED, np.int32)
    for pixels, numbers in drawn:
        is_kept = labels.ravel()[pixels] != UNLABELLED
        fields[np.searchsorted(labelled, pixels[is_kept])] = numbers[is_kept]
    renumber_fields(fields)
    return fields


def _check_usable(
    source: SceneSource, canvas: Canvas, labels: np.ndarray, classes: tuple[LabelClass, ...] | None
) -> None:
    if classes is not None and len(classes) < 2:
        raise InputError(
            f"{source.labels or 'The label map'} marks {len(classes)} class(es) on the scene's valid pixels, and at "
            "least two are needed. Check 'crop', 'mask' and 'label_trim'; if 0 is a class, set 'unlabelled: []'."
        )
    for window, name in zip(canvas.windows, canvas.names, strict=True):
        if labels[window].max() == UNLABELLED:
            scene = f"The scene '{name}'" if name else "The scene"
            raise InputError(
                f"{scene} has no valid pixel{' with a label' if classes else ''}. Check 'crop' and 'mask'."
            )
