"""Finds the labelled pixels that a model has learnt from, and says what they do to its scores."""

from dataclasses import dataclass

import numpy as np

from polsweep.data.source import Preprocessing
from polsweep.inference.prediction import SceneMapper
from polsweep.support.phrases import counted

_UNKNOWN = (
    "The model does not say where it trained, and its training scene was not found. So these labels may include pixels "
    "that trained it."
)
_OF_A_COLLECTION = "The model was trained on a collection. If its patches came from this scene, the scores flatter it."


@dataclass(frozen=True)
class TrainingOverlap:
    """The `counts` are None if it is unknown. The bool (N,) `is_apart` marks the pixels that it leaves untouched."""

    counts: dict[str, int] | None
    is_apart: np.ndarray
    note: str | None


def find_training_overlap(mapper: SceneMapper, places: np.ndarray, fields: np.ndarray) -> TrainingOverlap:
    """Return the overlap of a model's training with the pixels at (N, 2) `places`, which lie in these (N,) `fields`."""
    model, everywhere = mapper.model, np.ones(len(places), bool)
    if model.footprints is None:
        return TrainingOverlap(None, everywhere, _UNKNOWN)
    first = model.members[0]
    if first.experience and not first.experience.examples:
        return TrainingOverlap(None, everywhere, _OF_A_COLLECTION)
    margin = max(Preprocessing.model_validate(layer.preprocessing).filter_radius for layer in model.layers)
    if first.config["task"] == "pixel":
        margin += first.margin
    overlap = mapper.lookup.overlap(model.footprints, places, margin)
    if not overlap.exact:
        note = (
            f"WARNING: {counted(int(overlap.near.sum()), 'labelled pixel')} lie in the model's training scene, and it "
            "does not say which pixels trained it. If these labels did, the scores flatter it."
        )
        return TrainingOverlap(None, everywhere, note)
    in_trained_field = np.isin(fields, fields[overlap.trained])
    marked = {"trained": overlap.trained, "near": overlap.near, "in_trained_field": in_trained_field}
    counts = {name: int(mask.sum()) for name, mask in marked.items()}
    if not counts["near"]:
        return TrainingOverlap(counts, everywhere, None)
    trained = "trained the model" if overlap.same_pixels else "lie on ground that trained the model in another image"
    note = (
        f"WARNING: Of these labelled pixels, {counts['trained']:,} {trained}, {counts['in_trained_field']:,} lie in "
        f"their fields, and the patches of {counts['near']:,} overlap a training patch. So the scores flatter it."
    )
    return TrainingOverlap(counts, ~(overlap.near | in_trained_field), note)
