"""Where a classifier is right and wrong: confusion matrices and maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array

from polsweep.records.manifest import MAIN
from polsweep.records.results import Results
from polsweep.reporting.figures.canvas import COLOURS, GREY, WIDTH, Plot, legend, panels, plain

_MOST_NUMBERED, _MOST_NAMED, _MOST_PROTOCOLS = 20, 40, 4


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
    for place, (protocol, base) in enumerate(list(results.manifest.bases().items())[:_MOST_PROTOCOLS], 1):
        runs = results.finished(base)
        if runs and (classes := runs[0].config["classes"]):
            counts = np.sum([run.result.confusion["test"]["classes"] for run in runs if run.result], axis=0)
            side = min(2.4 + 0.18 * len(classes), WIDTH)
            figure, (axis,) = panels(1, 1, side, side + 0.4)
            draw_confusion(axis, counts, [entry["name"] for entry in classes])
            axis.set(xlabel="predicted", ylabel="true")
            caption = f"Test confusion of {base.title} over all seeds, in percent of each true class."
            yield Plot("confusion" + f"-{place}" * (protocol != MAIN), caption, figure)


def maps(results: Results) -> Iterator[Plot]:
    for place, (protocol, base) in enumerate(list(results.manifest.bases().items())[:_MOST_PROTOCOLS], 1):
        run = next((run for run in results.runs(base) if run.folder.maps_file.exists()), None)
        if run is None:
            continue
        scene, classes = run.folder.maps(), run.config["classes"]
        is_sample = run.settings["task"] == "pixel" and run.subsampled
        colours, part_colours = [entry["colour"] for entry in classes], ["#5e3c99", COLOURS[4], "#a6d5f0"]
        images = {"Pauli image" if scene["is_pauli"] else "Amplitudes": scene["picture"]}
        images["Split"] = painted(_thickened(scene["parts"], run.settings["task"]).astype(int) - 1, part_colours)
        keys = dict(zip(["training", "validation", "test"], part_colours, strict=True))
        if classes:
            images["Truth"] = painted(scene["labels"], colours)
        if "predicted" in (tested := run.folder.arrays()):
            predicted = np.full(scene["shape"], -1, np.int16)
            predicted.ravel()[tested["units"]] = tested["predicted"]
            predicted = predicted[:: scene["step"], :: scene["step"]]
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
        caption = f"The scene and split of {run.name}." + " Predictions are of test pixels only." * ("Errors" in images)
        caption += " The sampled test pixels are drawn as dots." * is_sample
        yield Plot("maps" + f"-{place}" * (protocol != MAIN), caption, figure)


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
