"""Stacks: several dates or frequencies of one scene, on one grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.scene import Scene
from polsweep.errors import InputError, suggest
from polsweep.polarimetry.bases import channels_by_layer, stacked_names


def stacked(layers: Sequence[Scene]) -> Scene:
    """Return the stack of these named layers of one size, or the layer itself if there is only one."""
    if len(layers) == 1:
        return layers[0]
    channels = stacked_names([(layer.name, layer.channels) for layer in layers])

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start, len(channels)), np.complex64)
        for layer, own in zip(layers, channels_by_layer([len(layer.channels) for layer in layers]), strict=True):
            values[..., own] = layer.read_window(rows, columns)
        return values

    first, files = layers[0], tuple(dict.fromkeys(file for layer in layers for file in layer.files))
    formats = ", ".join(dict.fromkeys(layer.format for layer in layers))
    notes = tuple(dict.fromkeys(note for layer in layers for note in layer.notes))
    return Scene(
        "stack", channels, first.shape, read_window, formats, files, first.georeference, None, notes, tuple(layers)
    )


def on_one_grid(layers: Sequence[Scene]) -> list[Scene]:
    """Return the layers, each with the position of the first that has one. Layers on another grid are refused."""
    from polsweep.data.geometry.grids import grid_difference

    first = layers[0]
    places = [layer.georeference() for layer in layers]
    shared: Georeference | None = next(filter(None, places), None)
    advice = "A stack's layers must share one grid: coregister them, or warp them onto one."
    for layer, place in zip(layers, places, strict=True):
        if layer.shape != first.shape:
            raise InputError(
                f"The layer '{layer.name}' has {layer.shape[0]} × {layer.shape[1]} pixels, and '{first.name}' has "
                f"{first.shape[0]} × {first.shape[1]}. {advice} Scenes of different places go under 'scenes'."
            )
        if difference := grid_difference(place, shared, first.shape):
            raise InputError(f"The layer '{layer.name}' lies off the grid of those before it: {difference}. {advice}")
    return [replace(layer, georeference=lambda: shared) for layer in layers]


def choose_layers(names: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    """Return the indices of the `wanted` layers, in the stack's order. Each is given by name, or counted from 1.

    Example:
        >>> choose_layers(["may", "june", "july"], ["july", "1"])
        [0, 2]
    """
    if wanted is None:
        return list(range(len(names)))
    if not names[0]:
        raise InputError("'layers' (--layers) chooses among the layers of a 'stack', and this is none. Remove it.")
    indices = {str(index + 1): index for index in range(len(names))} | {name: index for index, name in enumerate(names)}
    for name in wanted:
        if name not in indices:
            raise InputError(f"The stack has no layer '{name}'. {suggest(name, names)}")
    return sorted({indices[name] for name in wanted})
