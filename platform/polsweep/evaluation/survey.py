"""The one pass of a model over a labelled scene, which keeps what scoring needs."""

from dataclasses import dataclass

import numpy as np

from polsweep.data.labels import UNLABELLED
from polsweep.data.products.maps import Progress
from polsweep.evaluation.areas import pixel_hectares
from polsweep.inference.experience.familiarity import UNFAMILIAR
from polsweep.inference.prediction import SceneMapper


@dataclass(frozen=True)
class Survey:
    """What a model made of a scene.

    Attributes:
        pixels: The sorted int64 (N,) flat indices of the labelled pixels with data.
        predicted: The int16 (N,) index of the class that each got.
        confidence: The float32 (N,) probability of that class.
        is_unfamiliar: Whether each is unlike the training pixels, if the model can tell.
        mapped_pixels: The (classes,) counts over the whole scene, if all of it was mapped.
        mapped_hectares: Their true areas, if the scene also has a position.
    """

    pixels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    is_unfamiliar: np.ndarray | None
    mapped_pixels: np.ndarray | None
    mapped_hectares: np.ndarray | None


def survey_scene(mapper: SceneMapper, labels: np.ndarray, maps_all: bool, progress: Progress) -> Survey:
    """Classify the pixels that have one of the int16 (H, W) `labels` and, if it `maps_all`, also the others."""
    classes = len(mapper.model.classes)
    hectares_in = pixel_hectares(mapper.scene) if maps_all else None
    counts, hectares, found = np.zeros(classes, np.int64), np.zeros(classes), []
    windows = list(mapper.scene.tiles(mapper.window_shape))
    for window in progress([each for each in windows if maps_all or (labels[each] != UNLABELLED).any()]):
        is_labelled = labels[window] != UNLABELLED
        output = mapper.compute(window, None if maps_all else is_labelled)
        counts += np.bincount(output.indices, minlength=classes)
        if hectares_in:
            hectares += np.bincount(output.indices, hectares_in(*window)[output.is_mapped], classes)
        rows, columns = np.nonzero(is_labelled & output.is_mapped)
        kept = is_labelled[output.is_mapped]
        grades = np.zeros(len(kept)) if output.unfamiliarity is None else output.unfamiliarity
        pixels = (rows + window[0].start) * labels.shape[1] + columns + window[1].start
        found.append(
            (pixels, output.indices[kept].astype(np.int16), output.values[kept].max(1), grades[kept] == UNFAMILIAR)
        )
    pixels, predicted, confidence, is_unfamiliar = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(pixels)
    return Survey(
        pixels[order],
        predicted[order],
        confidence[order],
        is_unfamiliar[order] if mapper.model.familiarity else None,
        counts if maps_all else None,
        hectares if hectares_in else None,
    )
