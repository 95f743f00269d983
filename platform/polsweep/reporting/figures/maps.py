"""Maps of a scene: its picture and its split, and where an arm is right and wrong."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from scipy import ndimage

from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.figures.canvas import WIDTH, Plot, legend, legend_below, legend_inside, painted, panels, show
from polsweep.reporting.wording import scene_name

_MOST_NAMED, _MOST_NUMBERED_FIELDS = 48, 120
# Classes have the hues, so the split is drawn in greys. Validation gets whichever of these no class is near.
_ACCENTS = ("#ff00c8", "#00c8ff", "#ff5000", "#00b400", "#5000ff")
_RIGHT_AND_WRONG = {"right": "#d4d4d4", "wrong": "#000000"}
_PAULI_KEY = {"|HH − VV|, double bounce": "#ff0000", "|HV|, volume": "#00ff00", "|HH + VV|, surface": "#0000ff"}
_DUAL_KEY = {"first channel": "#ff00ff", "second channel": "#00ff00"}


@dataclass(frozen=True)
class StoredScene:
    """The `arrays` of a `maps.npz`, with the runs of the seed whose split they show: one for each fold."""

    arrays: dict[str, np.ndarray]
    folds: list[Record]


def stored_scene(results: Results, protocol: str) -> StoredScene | None:
    """Return the scene that the protocol's base keeps. A collection of patches has none."""
    base = results.manifest.bases().get(protocol)
    runs = results.runs(base) if base else []
    if keeper := next((run for run in runs if run.folder.maps_file.exists()), None):
        return StoredScene(keeper.folder.maps(), [run for run in runs if run.seed == keeper.seed])
    return None


def _panel_height(scene: StoredScene, columns: int) -> float:
    height, width = scene.arrays["labels"].shape
    return min(WIDTH / columns * height / width, 4.5)


def _accent(class_colours: list[str]) -> str:
    """Return the accent that lies farthest from every class's colour."""
    gaps = to_rgba_array(_ACCENTS)[:, None] - to_rgba_array(["white", *class_colours])
    return _ACCENTS[np.linalg.norm(gaps, axis=-1).min(1).argmax()]


def _is_sample(run: Record) -> bool:
    return run.settings["task"] == "pixel" and run.subsampled


def scene_and_split(scene: StoredScene) -> Plot:
    """Draw the radar picture and the split, each with its own key."""
    run, picture = scene.folds[0], scene.arrays["picture"]
    figure, (left, right) = panels(2, 2, _panel_height(scene, 2) + 0.75)
    show(left, picture, "Pauli image" if scene.arrays["is_pauli"] else "Amplitudes")
    if scene.arrays["is_pauli"]:
        legend_below(left, _PAULI_KEY, 2)
    elif not np.array_equal(picture[..., 0], picture[..., 1]):
        legend_below(left, _DUAL_KEY, 2)

    parts = _thickened(scene.arrays["parts"], run.settings["task"]).astype(int) - 1
    caption = f"The picture of {scene_name(run)}, and the split of {run.arm.title} with seed {run.seed}."
    _, tested_by = _tested(scene, scene.folds)
    accent = _accent([entry["colour"] for entry in run.config["classes"]])
    if run.fold is None or not (tested_by >= 0).any():
        keys = {"training": "#000000", "validation": accent, "test": "#b4b4b4"}
        show(right, painted(parts, list(keys.values())), "Split" if run.fold is None else f"Split of fold {run.fold}")
        legend_below(right, {name: keys[name] for place, name in enumerate(keys) if (parts == place).any()}, 3)
    else:
        tested_by = _spread(tested_by, 3) if _is_sample(run) else tested_by
        _draw_folds(right, tested_by, parts == 1, run.settings["split.folds"], accent)
        caption += " A number is that of the fold that tests the place; the other folds may train there."
        if sum(fold.status == "finished" for fold in scene.folds) < run.settings["split.folds"]:
            caption += " Folds that have not finished are left white."
    if run.settings["task"] == "pixel" and (run.fold is None or _is_sample(run) or (parts == 1).any()):
        caption += " Sampled pixels are drawn as dots."
    if (step := scene.arrays["step"]) > 1:
        caption += f" The maps show one in {step} of the rows and of the columns."
    return Plot("scene", caption, figure)


def _draw_folds(axis: Any, tested_by: np.ndarray, is_val: np.ndarray, folds: int, accent: str) -> None:
    """Draw (H, W) fold indices in greys, and write its fold's number on each of the larger fields."""
    levels = np.linspace(225, 80, folds).astype(int)
    keys = {f"fold {number}": "#" + 3 * f"{level:02x}" for number, level in enumerate(levels, 1)}
    if is_val.any():
        keys["validation"] = accent
    show(axis, painted(np.where(is_val, folds, tested_by), list(keys.values())), "Folds")
    legend_below(axis, dict(list(keys.items())[folds:]) if folds > 8 else keys, 5 if len(keys) <= 5 else 3)
    places = []
    for fold in range(folds):
        fields, _ = ndimage.label(tested_by == fold)
        for name, window in enumerate(ndimage.find_objects(fields), 1):
            inside = fields[window] == name
            if (area := inside.sum()) >= (max(tested_by.shape) / 32) ** 2:
                depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
                deepest = np.argwhere(depth == depth.max())
                row, column = deepest[len(deepest) // 2]
                places.append((area, window[1].start + column, window[0].start + row, fold + 1))
    disc = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "linewidth": 0}
    for _, x, y, number in sorted(places, reverse=True)[:_MOST_NUMBERED_FIELDS]:
        axis.text(x, y, str(number), ha="center", va="center", fontsize=6, bbox=disc, in_layout=False)


def predictions(results: Results, arm: Arm, scene: StoredScene) -> Iterator[Plot]:
    """Yield the truth, the predictions and the errors of the arm's first finished seed, if it has this scene."""
    seed, folds = next(iter(results.whole_seeds(arm).items()))
    run, labels, classes = folds[0], scene.arrays["labels"], folds[0].config["classes"]
    if not classes or run.config["labels_digest"] != scene.folds[0].config["labels_digest"]:
        return
    predicted, _ = _tested(scene, folds)
    if not (predicted >= 0).any():
        return
    wrong = np.where(predicted < 0, -1, predicted != labels)
    if _is_sample(run):
        predicted, wrong = _spread(predicted), _spread(wrong)
    colours = [entry["colour"] for entry in classes]
    images = {
        "Truth": painted(labels, colours),
        "Prediction": painted(predicted, colours),
        "Errors, in black": painted(wrong, list(_RIGHT_AND_WRONG.values())),
    }
    names = [entry["name"] for entry in classes[:_MOST_NAMED]]
    if labels.shape[0] > 0.85 * labels.shape[1]:
        figure, axes = panels(3, 3, _panel_height(scene, 3) + 0.45 + 0.17 * math.ceil(len(names) / 5))
        legend(figure, names, colours[: len(names)], 5)
    else:
        # The classes' key takes the fourth place.
        columns = 1 if len(names) <= 8 else 2 if len(names) <= 24 else 3
        figure, axes = panels(4, 2, max(_panel_height(scene, 2), 0.14 * len(names) / columns) + 0.25)
        legend_inside(axes[3], names, colours[: len(names)], columns)
    for axis, (title, image) in zip(axes, images.items(), strict=False):
        show(axis, image, title)
    caption = f"The test of {arm.title} with seed {seed}."
    caption += " Each pixel is predicted by the fold that tests it." if run.fold else " Only test pixels are predicted."
    if _is_sample(run):
        caption += " The sampled test pixels are drawn as dots."
    yield Plot("maps", caption, figure)


def _tested(scene: StoredScene, folds: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W) maps of the predicted class and of the fold that tested each pixel, as indices with -1 for none."""
    arrays = scene.arrays
    predicted, tested_by = np.full((2, *arrays["labels"].shape), -1, np.int16)
    for run in folds:
        if "predicted" in (tested := run.folder.arrays()):
            places, remainders = np.divmod(np.divmod(tested["units"], arrays["shape"][1]), arrays["step"])
            # A large scene is drawn from one pixel of every square.
            shown = arrays["offsets"][*places] if "offsets" in arrays else 0
            is_drawn = remainders[0] * arrays["step"] + remainders[1] == shown
            predicted[*places[:, is_drawn]] = tested["predicted"][is_drawn]
            tested_by[*places[:, is_drawn]] = (run.fold or 1) - 1
    return predicted, tested_by


def _spread(indices: np.ndarray, least_radius: float = 1) -> np.ndarray:
    """Return the map with each pixel of -1 set to the value of a near one, so that a sample shows in print."""
    distances, nearest = ndimage.distance_transform_edt(indices < 0, return_indices=True)
    return np.where(distances <= least_radius + max(indices.shape) / 600, indices[*nearest], -1)


def _thickened(parts: np.ndarray, task: str) -> np.ndarray:
    """Return the split with the lone pixels of a large scene as dots, which would otherwise vanish in print."""
    for number in (3, 2, 1) if task == "pixel" else ():
        if np.mean(parts == number) < 0.01:
            parts = np.where(ndimage.maximum_filter(parts == number, 2 + max(parts.shape) // 220), number, parts)
    return parts
