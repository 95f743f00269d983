"""Work on maps of fields or classes, in strips, so that no temporary is as large as the scene."""

import math
from collections.abc import Iterator

import numpy as np

from polsweep.data.labels.label_map import UNLABELLED

_PIXELS_AT_ONCE = 2**18


def strips(shape: tuple[int, ...], least_rows: int = 1) -> Iterator[slice]:
    """Yield ranges of rows that cover an image of `shape` once."""
    step = max(_PIXELS_AT_ONCE // max(math.prod(shape[1:]), 1), least_rows)
    for top in range(0, shape[0], step):
        yield slice(top, min(top + step, shape[0]))


def relabel(image: np.ndarray, table: np.ndarray) -> None:
    """Replace each value of an image by its entry in the `table`, in place. -1 takes the last entry."""
    for rows in strips(image.shape):
        image[rows] = table[image[rows]]


def labelled_pixels(labels: np.ndarray) -> np.ndarray:
    """Return the int64 flat indices of the labelled pixels of a map, in order."""
    width = math.prod(labels.shape[1:])
    found, filled = np.empty(count_labelled(labels), np.int64), 0
    for rows in strips(labels.shape):
        some = np.flatnonzero(labels[rows] != UNLABELLED)
        found[filled : filled + len(some)] = some + rows.start * width
        filled += len(some)
    return found


def count_labelled(labels: np.ndarray) -> int:
    """Return how many pixels of a map have a label."""
    return sum(int(np.count_nonzero(labels[rows] != UNLABELLED)) for rows in strips(labels.shape))


def class_sizes(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return how many pixels of a map each of so many `classes` has."""
    sizes = np.zeros(classes, np.int64)
    for rows in strips(labels.shape):
        strip = labels[rows]
        sizes += np.bincount(strip[strip != UNLABELLED], minlength=classes)
    return sizes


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
