"""Where a classifier is right and wrong: confusion matrices and maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array

from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.figures.canvas import COLOURS, GREY, WIDTH, Plot, legend, panels, plain
from polsweep.reporting.wording import numbered

_MOST_NUMBERED, _MOST_NAMED, _MOST_PROTOCOLS = 20, 40, 4
_PART_COLOURS = ("#5e3c99", COLOURS[4], "#a6d5f0")
_FOLD_COLOURS = (*COLOURS[:6], COLOURS[7], GREY)


def draw_confusion(axis: Any, counts: np.ndarray, names: Sequence[str]) -> None:
    """Rows are true classes, each as percentages of its own total."""
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    if len(names) <= _MOST_NAMED:
        axis.set_yticks(range(len(names)), [plain(name, 24) for name in names], fontsize=7)
        axis.set_xticks(range(len(names)), [plain(name, 24) for name in names], rotation=45, ha="right", fontsize=7)
    for row, column in np.argwhere(shares >= 0.5) if len(names) <= _MOST_NUMBERED else ():
        share = shares[row, column]
        axis.text(
            column, row, f"{share:.0f}", ha="center", va="center", fontsize=6, color="white" if share > 55 else "black"
        )


def painted(indices: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    """RGB for indices into `colours`; -1 is white."""
    return (255 * to_rgba_array([*colours, "white"])[:, :3]).astype(np.uint8)[indices]


def show(axis: Any, image: np.ndarray, title: str) -> None:
    axis.imshow(image, interpolation="nearest" if max(image.shape) < 400 else "antialiased")
    axis.set(title=title, xticks=[], yticks=[])
    axis.spines[:].set(visible=True, linewidth=0.4, color=GREY)


def confusions(results: Results) -> Iterator[Plot]:
    for place, base in enumerate(list(results.manifest.bases().values())[:_MOST_PROTOCOLS], 1):
        runs = results.finished(base)
        if runs and (classes := runs[0].config["classes"]):
            counts = np.sum([run.result.confusion["test"]["classes"] for run in runs if run.result], axis=0)
            side = min(2.4 + 0.18 * len(classes), WIDTH)
            figure, (axis,) = panels(1, 1, side, side + 0.4)
            draw_confusion(axis, counts, [entry["name"] for entry in classes])
            axis.set(xlabel="predicted", ylabel="true")
            caption = f"Test confusion of {base.title} over all seeds, in percent of each true class."
            yield Plot(numbered("confusion", place), caption, figure)


def maps(results: Results) -> Iterator[Plot]:
    for place, base in enumerate(list(results.manifest.bases().values())[:_MOST_PROTOCOLS], 1):
        if run := next((run for run in results.runs(base) if run.folder.maps_file.exists()), None):
            folds = [other for other in results.runs(base) if other.seed == run.seed]
            yield _scene_maps(numbered("maps", place), run.folder.maps(), folds, f"{base.title}, seed {run.seed}")


def _scene_maps(name: str, scene: dict[str, np.ndarray], folds: list[Record], whose: str) -> Plot:
    """Draw the scene, the split and the predictions of one seed's `folds`, or of its one run."""
    run, classes = folds[0], folds[0].config["classes"]
    is_sample = run.settings["task"] == "pixel" and run.subsampled
    colours = [entry["colour"] for entry in classes]
    predicted, tested_by = _predictions(scene, folds)
    parts = _thickened(scene["parts"], run.settings["task"]).astype(int) - 1
    keys = dict(zip(["training", "validation", "test"], _PART_COLOURS, strict=True))
    if run.fold is not None and (tested_by >= 0).any():
        keys = {
            f"fold {number}": _FOLD_COLOURS[(number - 1) % len(_FOLD_COLOURS)]
            for number in range(1, run.settings["split.folds"] + 1)
        }
        is_val, parts = parts == 1, _spread(tested_by) if is_sample else tested_by
        if is_val.any():
            parts, keys["validation"] = np.where(is_val, len(keys), parts), "black"
    images = {"Pauli image" if scene["is_pauli"] else "Amplitudes": scene["picture"]}
    images["Split"] = painted(parts, list(keys.values()))
    if classes:
        images["Truth"] = painted(scene["labels"], colours)
    if (predicted >= 0).any():
        wrong = np.where(predicted < 0, -1, predicted != scene["labels"])
        if is_sample:
            predicted, wrong = _spread(predicted), _spread(wrong)
        images |= {"Prediction": painted(predicted, colours), "Errors": painted(wrong, ["#d0d0d0", "black"])}
        keys |= {"right": "#d0d0d0", "wrong": "black"}
    height, width = scene["labels"].shape
    columns = 3 if classes and height > 0.85 * width else 2
    figure, axes = panels(len(images), columns, min(WIDTH / columns * height / width, 4) + 0.55)
    for axis, (title, image) in zip(axes, images.items(), strict=True):
        show(axis, image, title)
    named = classes[:_MOST_NAMED]
    legend(figure, [*keys, *(entry["name"] for entry in named)], [*keys.values(), *colours[: len(named)]], 5)
    caption = f"The scene and split of {whose}."
    if "Errors" in images:
        caption += (
            " Each pixel is predicted by the fold that tests it."
            if run.fold
            else " Predictions are of test pixels only."
        )
    if is_sample:
        caption += " The sampled test pixels are drawn as dots."
    return Plot(name, caption, figure)


def _predictions(scene: dict[str, np.ndarray], folds: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Return maps of the predicted class and of the fold that tested each pixel, as indices with -1 for none."""
    predicted, tested_by = np.full((2, *scene["labels"].shape), -1, np.int16)
    for run in folds:
        if "predicted" in (tested := run.folder.arrays()):
            places, remainders = np.divmod(np.divmod(tested["units"], scene["shape"][1]), scene["step"])
            shown = scene["offsets"][*places] if "offsets" in scene else 0
            is_drawn = remainders[0] * scene["step"] + remainders[1] == shown
            predicted[*places[:, is_drawn]], tested_by[*places[:, is_drawn]] = (
                tested["predicted"][is_drawn],
                (run.fold or 1) - 1,
            )
    return predicted, tested_by


def _spread(indices: np.ndarray) -> np.ndarray:
    """Each pixel of -1 takes the value of a near one, so that a sample shows in print."""
    from scipy.ndimage import distance_transform_edt

    distances, nearest = distance_transform_edt(indices < 0, return_indices=True)
    return np.where(distances <= 1 + max(indices.shape) / 600, indices[*nearest], -1)


def _thickened(parts: np.ndarray, task: str) -> np.ndarray:
    """Lone pixels of a large scene as dots, which would otherwise vanish in print."""
    from scipy.ndimage import maximum_filter

    for number in (3, 2, 1) if task == "pixel" else ():
        if np.mean(parts == number) < 0.01:
            parts = np.where(maximum_filter(parts == number, 1 + max(parts.shape) // 400), number, parts)
    return parts
