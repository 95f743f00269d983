"""What a model has learned: its KAN curves, and its latent space."""

import math
import re
import warnings
from collections.abc import Iterator

import numpy as np

from polsweep.errors import InputError
from polsweep.nn.off_grid import off_grid_share
from polsweep.records.run_record import Record
from polsweep.reporting.figures.canvas import COLOURS, GREY, Plot, legend, panels, plain

_MOST_LAYERS, _MOST_NAMED = 20, 40


def _layer_title(name: str) -> str:
    """'block 1, branch 2' for `stages.0.0.branches.1`."""
    if not (place := re.fullmatch(r"stages\.(\d+)\.0\.(?:branches\.(\d+)|(mix)|0)", name)):
        return name
    block = f"block {int(place[1]) + 1}"
    if place[2]:
        return f"{block}, branch {int(place[2]) + 1}"
    return f"{block}, mix" if place[3] else block


def kan_curves(run: Record) -> Iterator[Plot]:
    arrays = run.folder.arrays()
    if "kan_curves" not in arrays:
        return
    names = arrays["kan_layers"][:_MOST_LAYERS]
    # Runs of format 1 stored no ranges. A user's model need not have the option, and a grid's own default is 1.
    extents = arrays.get("kan_ranges", [run.settings.get("model.grid_range", 1.0)] * len(names))
    figure, axes = panels(len(names), 5, 1.6 if len(names) > 4 else 2.2, sharex=True)
    layers = zip(axes, names, extents, arrays["kan_curves"], arrays["kan_inputs"], strict=False)
    for axis, name, extent, curves, counts in layers:
        edges = np.linspace(-3 * extent, 3 * extent, len(counts) - 1)
        heights = 0.9 * counts[1:-1] / max(counts[1:-1].max(), 1)
        axis.stairs(heights, edges, fill=True, color="#e2e2e2", transform=axis.get_xaxis_transform())
        axis.plot(np.linspace(edges[0], edges[-1], curves.shape[1]), curves.T, color=COLOURS[0], linewidth=0.6)
        for end in (-extent, extent):
            axis.axvline(end, color=GREY, linewidth=0.6, linestyle=":")
        axis.set_title(f"{plain(_layer_title(name), 22)}\n{off_grid_share(counts):.0f}% off the grid", fontsize=7)
        axis.tick_params(labelsize=6)
    caption = (
        f"Learned functions φ of {run.name}: twelve edges of each KAN layer, from the strongest spline to the median. "
        "Grey shows the layer's inputs on test data, and dotted lines the grid's range."
    )
    yield Plot("kan-curves", caption, figure)


def latents(run: Record, use_umap: bool) -> Iterator[Plot]:
    arrays = run.folder.arrays()
    if len(arrays.get("latents", ())) < 10 or arrays["latents"].shape[1] < 2:
        return
    vectors, classes = arrays["latents"].astype(np.float32), run.config["classes"]
    points = _umap(vectors) if use_umap else np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)[0][:, :2]
    figure, (axis,) = panels(1, 1, 3.3 + 0.16 * math.ceil(min(len(classes), _MOST_NAMED) / 5))
    colours = [classes[index]["colour"] for index in arrays["latent_labels"]]
    axis.scatter(*points.T, 12, colours, edgecolors="black", linewidths=0.15)
    method = "UMAP" if use_umap else "principal component"
    axis.set(xticks=[], yticks=[], xlabel=f"{method} 1", ylabel=f"{method} 2")
    named = classes[:_MOST_NAMED]
    legend(figure, [entry["name"] for entry in named], [entry["colour"] for entry in named], 5)
    caption = f"The latent vectors of {len(points)} test samples under {run.name}, coloured by true class."
    if not use_umap:
        caption += " polsweep report --umap draws a UMAP instead."
    yield Plot("latents", caption, figure)


def _umap(vectors: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        try:
            from umap import UMAP
        except ImportError:
            raise InputError("--umap needs the package umap-learn. Install it, or leave the option out.") from None
        return UMAP(random_state=0).fit_transform(vectors)
