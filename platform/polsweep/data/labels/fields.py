"""Work on maps of fields or classes, in strips, so that no temporary is as large as the scene."""

from collections.abc import Iterator

import numpy as np

from polsweep.data.labels.label_map import UNLABELLED

_PIXELS_AT_ONCE = 2**18


def strips(shape: tuple[int, ...], least_rows: int = 1) -> Iterator[slice]:
    """Yield ranges of rows that cover an image of `shape` once."""
    step = max(_PIXELS_AT_ONCE // shape[1], least_rows)
    for top in range(0, shape[0], step):
        yield slice(top, min(top + step, shape[0]))


def near_edges(regions: np.ndarray, width: int) -> np.ndarray:
    """Return a mask of the pixels within `width` rows and columns of another value. The image's border is no edge."""
    from scipy.ndimage import maximum_filter, minimum_filter

    found, size = np.empty(regions.shape, bool), 2 * width + 1
    for rows in strips(regions.shape, least_rows=2 * width):
        top = max(rows.start - width, 0)
        part = regions[top : rows.stop + width]
        is_mixed = maximum_filter(part, size, mode="nearest") != minimum_filter(part, size, mode="nearest")
        found[rows] = is_mixed[rows.start - top : rows.stop - top]
    return found


def renumber_fields(fields: np.ndarray) -> np.ndarray:
    """Number the fields from 0, in place, in the order of their first pixels, and return their old numbers.

    The numbers then depend on the map alone, and not on the order of a file's features.
    """
    numbers = np.full(fields.max() + 2, UNLABELLED, np.int32)  # Index -1 reaches the spare last entry.
    old: list[int] = []
    for rows in strips(fields.shape):
        strip = fields[rows]
        unseen, first = np.unique(strip[(strip != UNLABELLED) & (numbers[strip] == UNLABELLED)], return_index=True)
        numbers[unseen[np.argsort(first)]] = np.arange(len(old), len(old) + len(unseen))
        old += unseen[np.argsort(first)].tolist()
        strip[:] = numbers[strip]
    return np.array(old, int)
