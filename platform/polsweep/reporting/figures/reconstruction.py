"""Originals beside their reconstructions, in each polarimetric decomposition."""

from collections.abc import Iterator

import numpy as np

from polsweep.data.products.quicklook import composite
from polsweep.polarimetry.legends import ALPHA_CUTS, CAMERON_COLOURS, ENTROPY_CUTS, ZONE_COLOURS, ZONES, CameronClass
from polsweep.records.manifest import Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.pooling import pooled_confusions
from polsweep.reporting.figures.canvas import COLOURS, Plot, legend, painted, panels, show
from polsweep.reporting.figures.classes import draw_confusion
from polsweep.reporting.wording import label

_TITLES = {"pauli": "Pauli", "krogager": "Krogager", "h_alpha": "H-α zones", "cameron": "Cameron"}
_CLASSES = {
    "h_alpha": ([f"zone {zone}" for zone in ZONES], ZONE_COLOURS),
    "cameron": ([kind.title for kind in CameronClass], CAMERON_COLOURS),
}
_SIDES = ("original", "reconstruction")


def tiles(run: Record) -> Iterator[Plot]:
    """Yield a few test tiles beside their reconstructions, if the run made any."""
    arrays = run.folder.arrays()
    if views := [name for name in _TITLES if name in arrays]:
        yield _tiles(run, arrays, views)


def fidelity(results: Results, arm: Arm) -> Iterator[Plot]:
    """Yield what an arm's reconstructions keep of the polarimetry, and their errors."""
    arrays = results.finished(arm)[0].folder.arrays()
    if "amplitude_error" not in arrays:
        return
    if "h_alpha" in arrays:
        yield _plane(arrays)
    if matrices := pooled_confusions([run for folds in results.whole_seeds(arm).values() for run in folds]):
        figure, axes = panels(len(matrices), 2, 3.6)
        for axis, (name, counts) in zip(axes, matrices.items(), strict=True):
            draw_confusion(axis, counts[1:, 1:], _CLASSES[name][0])
            axis.set(title=_TITLES[name], xlabel=_SIDES[1], ylabel=_SIDES[0])
        caption = f"What each original class becomes under {arm.title}, in percent, on the test tiles of all seeds."
        yield Plot("agreement", caption, figure)
    figure, axes = panels(2, 2, 2.2)
    for axis, name in zip(axes, ("amplitude_error", "phase_error"), strict=True):
        axis.hist(arrays[name], 90, histtype="stepfilled", color=COLOURS[0])
        axis.set(xlabel=label(name), ylabel="values")
    yield Plot("errors", "Reconstruction minus original, for each channel of each pixel of the tiles shown.", figure)


def _tiles(run: Record, arrays: dict[str, np.ndarray], views: list[str]) -> Plot:
    figure, axes = panels(2 * len(views), 2, 1.2 + 0.9 / len(views))
    keys: dict[str, str] = {}
    for row, name in enumerate(views):
        strips = [np.concatenate(list(tiles), axis=1) for tiles in arrays[name]]
        for axis, strip, side in zip(axes[2 * row :], strips, _SIDES, strict=False):
            image = (
                painted(strip.astype(int) - 1, _CLASSES[name][1]) if name in _CLASSES else composite(strip, strips[0])
            )
            show(axis, image, f"{_TITLES[name]}, {side}")
        keys |= dict(zip(*_CLASSES[name], strict=True)) if name in _CLASSES else {}
    legend(figure, list(keys), list(keys.values()), 5)
    caption = f"Test tiles under {run.name}. Both sides share one colour scale."
    if "pauli" in views:
        caption += (
            " Red, green and blue are double bounce, volume and surface; for Krogager, diplane, helix and sphere."
        )
    return Plot("reconstruction", caption, figure)


def _plane(arrays: dict[str, np.ndarray]) -> Plot:
    figure, axes = panels(2, 2, 2.7, sharey=True)
    for axis, entropy, alpha, zones, side in zip(
        axes, arrays["entropy"], arrays["alpha"], arrays["h_alpha"], _SIDES, strict=True
    ):
        counts, *_ = np.histogram2d(alpha[zones > 0], entropy[zones > 0], 60, [(0, 90), (0, 1)])
        axis.imshow(np.sqrt(counts), extent=(0, 1, 0, 90), origin="lower", aspect="auto", cmap="Blues")
        axis.vlines(ENTROPY_CUTS, 0, 90, "black", linewidth=0.5)
        for start, end, cuts in zip((0, *ENTROPY_CUTS), (*ENTROPY_CUTS, 1), ALPHA_CUTS, strict=True):
            axis.hlines(cuts, start, end, "black", linewidth=0.5)
        axis.set(title=side, xlabel="entropy H", ylabel="α (°)")
    return Plot("h-alpha-plane", "The H-α plane of the tiles shown, with the zones' borders.", figure)
