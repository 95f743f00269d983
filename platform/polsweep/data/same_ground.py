"""Finds where the scenes of one job show the same ground, so that a split can keep its test data out of training."""

from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np

from polsweep.data.canvas import Canvas, portions
from polsweep.data.geometry.locator import Locator, snapped
from polsweep.data.geometry.warping import covered_window
from polsweep.data.labels.fields import labelled_pixels
from polsweep.data.opening import OpenedSource
from polsweep.errors import InputError

_PIXELS_AT_ONCE = 2**16


def refuse_shared_pixels(opened: Sequence[OpenedSource], names: Sequence[str]) -> None:
    """Refuse two scenes that are overlapping crops of one product. No split could keep them apart."""
    for (one, name), (other, other_name) in combinations(zip(opened, names, strict=True), 2):
        spans = zip(one.window, other.window, strict=True)
        overlap = all(max(ours.start, theirs.start) < min(ours.stop, theirs.stop) for ours, theirs in spans)
        if overlap and _product_of(one) == _product_of(other):
            raise InputError(
                f"The scenes '{name}' and '{other_name}' hold some of the same pixels of one product, so a test on "
                "one would score what trained in the other. Give them crops that do not overlap."
            )


def _product_of(opened: OpenedSource) -> tuple[object, ...]:
    source, files = opened.source, {file.resolve() for file in opened.whole.files}
    return files, source.simulate, source.variable, [layer.variable for layer in source.stack or ()]


def find_twins(opened: Sequence[OpenedSource], canvas: Canvas, labels: np.ndarray) -> np.ndarray:
    """Return each labelled pixel that another scene shows too, above that scene's pixel, as int64 (2, N).

    Only scenes with a position in a coordinate system can be compared.
    """
    twins, locators = [np.empty((2, 0), np.int64)], {}
    if len(opened) == 1:
        return twins[0]
    for number, grid in enumerate(each.multilooked for each in opened):
        if (place := grid.georeference()) and (locator := Locator(place, grid.shape)).crs:
            locators[number] = locator
    for (ours, source), (theirs, target) in permutations(locators.items(), 2):
        if (window := covered_window(source, target)) is None:
            continue
        shared = labels[canvas.windows[ours]][window]
        pixels = labelled_pixels(shared)
        for part in portions(len(pixels), _PIXELS_AT_ONCE):
            rows, columns = np.divmod(pixels[part], shared.shape[1])
            rows, columns = rows + window[0].start, columns + window[1].start
            ground = source.to_ground(np.column_stack([columns, rows]) + 0.5, target.crs)
            across, down = np.floor(snapped(target.to_pixels(ground, target.crs))).T
            is_inside = (down >= 0) & (down < target.shape[0]) & (across >= 0) & (across < target.shape[1])
            found = canvas.pixels_at(theirs, down[is_inside].astype(int), across[is_inside].astype(int))
            twins.append(np.stack([canvas.pixels_at(ours, rows[is_inside], columns[is_inside]), found]))
    return np.concatenate(twins, axis=1)
