"""Scores a trained model on a labelled scene, without training."""

import numpy as np
import pandas as pd
import torch

from polsweep.data.labels import UNLABELLED, Labels
from polsweep.data.labels.matching import Legend
from polsweep.data.opening import NO_LABELS, open_source
from polsweep.data.products.maps import Progress
from polsweep.data.sampling.fields import connected_fields
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.evaluation.accuracy import Accuracy
from polsweep.evaluation.adjusted import adjust
from polsweep.evaluation.intervals import score_intervals
from polsweep.evaluation.survey import Survey, survey_scene
from polsweep.evaluation.training_overlap import find_training_overlap
from polsweep.inference.adaptation import Corrections
from polsweep.inference.class_matching import described, find_classes
from polsweep.inference.ensemble import Ensemble
from polsweep.inference.experience.calibration import calibration_error
from polsweep.inference.prediction import SceneMapper
from polsweep.records.metrics import confusion_matrix, per_class, scores
from polsweep.support.phrases import counted, listed, percentage

_NO_PIXEL = "No labelled pixel has data. Check --crop and --mask, and look at the labels with 'polsweep inspect'."


def evaluate_scene(
    model: Ensemble,
    source: SceneSource,
    corrections: Corrections,
    device: str = "cpu",
    measures_areas: bool = True,
    is_probability_sample: bool = False,
    progress: Progress = iter,
) -> Accuracy:
    """Return the accuracy of the map that `predict` would make of a scene.

    Args:
        model: A classifier.
        source: The scene and its labels. It is multilooked and filtered as the model's training scene was.
        corrections: What the user says of the scene's channels and calibration.
        device: Where the model computes.
        measures_areas: Whether to map the whole scene, and not only its labelled pixels.
        is_probability_sample: Whether the user vouches that the labels are points drawn at random.
        progress: Wraps the list of windows, to show progress.
    """
    if not model.classes:
        raise InputError("An autoencoder maps no classes, so there is nothing to score against labels.")
    opened = open_source(source.model_copy(update={"multilook": model.multilook}))
    labels = opened.labels()
    if labels is None:
        raise InputError(NO_LABELS)
    if is_probability_sample:
        _check_sample(labels, measures_areas)
    matches = _matching_classes(model, labels)
    mapper = SceneMapper(model, opened.scene, corrections, device)
    survey = survey_scene(mapper, labels.indices, measures_areas, progress)
    if not len(survey.pixels):
        raise InputError(_NO_PIXEL)

    classes, truth = _all_classes(model, labels, matches, survey.pixels)
    fields, places = _fields(labels, survey.pixels), np.column_stack(np.divmod(survey.pixels, labels.indices.shape[1]))
    confusion, is_right = confusion_matrix(truth, survey.predicted, len(classes)), truth == survey.predicted
    classes = classes.assign(pixels=confusion.sum(1), **per_class(confusion), **_mapped_areas(survey, len(classes)))

    overlap, independent = find_training_overlap(mapper, places, fields), None
    notes = [overlap.note] if overlap.note else []
    if overlap.is_apart.any() and not overlap.is_apart.all():
        apart = confusion_matrix(truth[overlap.is_apart], survey.predicted[overlap.is_apart], len(classes))
        independent = {"pixels": int(apart.sum()), **scores(apart)}
        notes.append(f"On the other {counted(int(apart.sum()), 'pixel')}, OA is {independent['oa']:.2f}.")
    notes += _class_notes(classes, confusion) + model.notes
    adjusted = None
    if is_probability_sample:
        classes, adjusted = _adjusted(classes, confusion, notes)
    if measures_areas and survey.mapped_hectares is None:
        notes.append("The scene has no position, so areas are in pixels and not in hectares.")
    names = classes["name"].to_numpy()
    return Accuracy(
        model.runs.title,
        len(truth),
        **scores(confusion),
        intervals=score_intervals(truth, survey.predicted, fields, len(classes)),
        calibration_error=calibration_error(torch.from_numpy(survey.confidence), torch.from_numpy(is_right)),
        unfamiliar=None if survey.is_unfamiliar is None else 100 * float(survey.is_unfamiliar.mean()),
        classes=classes,
        confusion=pd.DataFrame(confusion, names, names),
        fields=_field_table(fields, places, truth, survey.predicted, names),
        overlap=overlap.counts,
        independent=independent,
        adjusted=adjusted,
        notes=notes,
    )


def _check_sample(labels: Labels, measures_areas: bool) -> None:
    if not labels.are_points:
        raise InputError(
            "--probability-sample is for reference points that were drawn at random. These labels are polygons or a "
            "map, whose pixels are no such sample. Remove it."
        )
    if not measures_areas:
        raise InputError("--probability-sample weighs the points by the mapped areas. Remove --no-areas.")


def _matching_classes(model: Ensemble, labels: Labels) -> list[int | None]:
    """Return the model's index of each of the labels' classes, of which it must know at least one."""
    if labels.indices.max() == UNLABELLED:
        raise InputError(_NO_PIXEL)
    matches = find_classes(model.classes, Legend(labels.classes, labels.are_named, labels.are_colours))
    if all(match is None for match in matches):
        raise InputError(
            f"The labels ({described(labels.classes)}) have none of the model's classes ({described(model.classes)}). "
            "Check --label-field. Names are matched with names, and numbers with numbers."
        )
    return matches


def _all_classes(
    model: Ensemble, labels: Labels, matches: list[int | None], pixels: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the model's classes, then those that only the `pixels` have, and each pixel's index among them all."""
    given = labels.indices.ravel()[pixels]
    numbers: list[int | None] = [entry.value for entry in model.classes]
    names, table = [entry.name for entry in model.classes], np.zeros(len(matches), np.int16)
    for index in np.unique(given).tolist():
        match = matches[index]
        table[index] = len(names) if match is None else match
        if match is None:
            numbers.append(None)
            names.append(labels.classes[index].name)
    return pd.DataFrame({"number": pd.array(numbers, "Int64"), "name": names}), table[given]


def _fields(labels: Labels, pixels: np.ndarray) -> np.ndarray:
    """Return each pixel's field, counted from 0 without gaps."""
    if labels.fields is None:
        return connected_fields(pixels, labels.indices.ravel()[pixels], labels.indices.shape[1])
    return np.unique(labels.fields.ravel()[pixels], return_inverse=True)[1]


def _mapped_areas(survey: Survey, classes: int) -> dict[str, np.ndarray]:
    areas = {"mapped_pixels": survey.mapped_pixels, "mapped_hectares": survey.mapped_hectares}
    return {name: np.pad(each, (0, classes - len(each))) for name, each in areas.items() if each is not None}


def _class_notes(classes: pd.DataFrame, confusion: np.ndarray) -> list[str]:
    unknown = classes[classes["number"].isna()]
    if unknown.empty:
        return []
    pixels = int(unknown["pixels"].sum())
    note = f"The model has no class {listed(unknown['name'])}, which makes {counted(pixels, 'pixel')} wrong."
    if known := confusion.sum() - pixels:
        note += f" Without them, as with --unlabelled, OA is {100 * confusion.trace() / known:.2f}."
    return [note]


def _adjusted(classes: pd.DataFrame, confusion: np.ndarray, notes: list[str]) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the table of classes with its area-adjusted columns, and the overall accuracy. Add to the `notes`."""
    unit = "hectares" if "mapped_hectares" in classes else "pixels"
    mapped = classes[f"mapped_{unit}"].to_numpy(float)
    estimates = adjust(confusion, mapped)
    columns: dict[str, np.ndarray] = {}
    for name, (values, margins) in {
        "precision": estimates.users,
        "recall": estimates.producers,
        unit: estimates.areas,
    }.items():
        columns |= {f"adjusted_{name}": values, f"adjusted_{name}_margin": margins}
    if (is_unsampled := (confusion.sum(0) == 0) & (mapped > 0)).any():
        notes.append(
            f"No point lies where the map has {listed(classes['name'][is_unsampled])}. The adjusted figures leave that "
            f"area out, which is {percentage(100 * mapped[is_unsampled].sum() / mapped.sum())} of the map."
        )
    return classes.assign(**columns), dict(zip(("oa", "margin"), estimates.overall.tolist(), strict=True))


def _field_table(
    fields: np.ndarray, places: np.ndarray, truth: np.ndarray, predicted: np.ndarray, names: np.ndarray
) -> pd.DataFrame:
    from scipy.sparse import coo_array

    sizes = np.bincount(fields)
    true_classes = np.empty(len(sizes), np.int16)
    true_classes[fields] = truth
    votes = coo_array((np.ones(len(fields), np.int32), (fields, predicted))).tocsr()
    rows, columns = (np.rint(np.bincount(fields, axis) / sizes).astype(int) for axis in places.T)
    return pd.DataFrame(
        {
            "row": rows,
            "column": columns,
            "name": names[true_classes],
            "pixels": sizes,
            "accuracy": 100 * np.bincount(fields, truth == predicted) / sizes,
            "mapped_as": names[np.ravel(votes.argmax(1))],
        }
    )
