"""Draws labels over a picture of the scene. Only their outlines are drawn, so that a misfit shows."""

import numpy as np

from polsweep.data.labels import UNLABELLED, Labels
from polsweep.data.labels.fields import near_edges


def draw_outlines(picture: np.ndarray, labels: Labels, step: int) -> None:
    """Outline each field in its class's colour, in place, on an (h, w, 3) picture of every `step`-th pixel.

    A white line round each outline sets it off from the scene's own colours. A point is a dot of 5 × 5.
    """
    from scipy.ndimage import maximum_filter

    classes = _reduced(labels.indices, step)
    if labels.are_points:
        classes = np.where(classes == UNLABELLED, maximum_filter(classes, 5), classes)
        is_drawn = classes != UNLABELLED
    else:
        regions = classes if labels.fields is None else _reduced(labels.fields, step)
        is_drawn = near_edges(regions, 2) & (classes != UNLABELLED)
    colours = np.array([list(bytes.fromhex(entry.colour[1:])) for entry in labels.classes]).reshape(-1, 3)
    picture[maximum_filter(is_drawn, 3) & (classes == UNLABELLED)] = 255
    picture[is_drawn] = colours[classes[is_drawn]]


def _reduced(image: np.ndarray, step: int) -> np.ndarray:
    """Return the highest value in each block, so that no point or small field vanishes."""
    for axis in (1, 0):
        image = np.maximum.reduceat(image, np.arange(0, image.shape[axis], step), axis=axis)
    return image
