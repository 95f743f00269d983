"""The one pass over a job's scenes, a tile at a time, which keeps all that a campaign needs of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polsweep.data.held_values import HeldValues
from polsweep.data.labels import UNLABELLED
from polsweep.data.levels import block_levels, percentiles_of
from polsweep.data.products.quicklook import composite, shown_amplitudes
from polsweep.data.scene import Scene, Window, has_data
from polsweep.polarimetry.bases import channels_by_layer

_PICTURE_SIDE = 1100
_TILE = (256, 1024)

Levels = tuple[np.ndarray | None, ...]


@dataclass(frozen=True)
class Overview:
    """An overview has the uint8 RGB of every `step`-th pixel of the canvas. Of a stack it shows the first layer."""

    colours: np.ndarray
    step: int
    is_pauli: bool


def scan(
    scenes: Sequence[Scene], held: HeldValues, labels: np.ndarray, needs_every_layer: bool
) -> tuple[Overview, list[Levels]]:
    """Fill `held` with the scenes' values, and take the `labels` from pixels without data.

    Return the canvas's picture, and for each layer the percentiles of its levels in each scene.
    """
    step = -(-max(labels.shape) // _PICTURE_SIDE)
    amplitudes = np.full((*labels[::step, ::step].shape, 3), np.nan, np.float32)
    bases = [layer.basis for layer in scenes[0].each_layer]
    channels = channels_by_layer([len(layer.channels) for layer in scenes[0].each_layer])
    percentiles = []
    for scene, place in zip(scenes, held.canvas.windows, strict=True):
        levels: list[list[np.ndarray]] = [[] for _ in bases]
        for tile in scene.tiles(_TILE):
            values, window = scene.read_window(*tile), _moved(tile, place)
            layers = [values[..., own] for own in channels] if scene.layers else [values]
            valid = np.all([has_data(layer) for layer in layers], 0) if needs_every_layer else has_data(values)
            labels[window][~valid] = UNLABELLED
            held.write(window, values)
            for found, layer, basis in zip(levels, layers, bases, strict=True):
                found.append(block_levels(layer, basis).astype(np.float32))
            shown = layers[0][-window[0].start % step :: step, -window[1].start % step :: step]
            top, left = (-(-span.start // step) for span in window)
            amplitudes[top : top + shown.shape[0], left : left + shown.shape[1]] = shown_amplitudes(shown, bases[0])
        percentiles.append([percentiles_of(found) for found in levels])
    if np.isnan(amplitudes).all():
        amplitudes[:] = 1
    return Overview(composite(amplitudes), step, len(channels[0]) > 3), list(zip(*percentiles, strict=True))


def _moved(tile: Window, place: Window) -> Window:
    rows, columns = (slice(span.start + to.start, span.stop + to.start) for span, to in zip(tile, place, strict=True))
    return rows, columns
