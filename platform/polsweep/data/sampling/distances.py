"""Distances between sets of pixels, found by windows where they are dense and by a tree where they are sparse.

Pixels are flat indices on a canvas. No distance reaches from one scene into another.
"""

from typing import TYPE_CHECKING

import numpy as np

from polsweep.data.canvas import SCENE_SPACING, Canvas, portions

if TYPE_CHECKING:
    from scipy.spatial import KDTree

FAR = np.iinfo(np.int16).max
_WINDOW_SIDE, _WIDEST_MARGIN = 1024, 256
# Asking the tree about one pixel costs about as much as a distance transform of this many.
_PIXELS_OF_A_QUERY = 64
# Asking from a little up and to the left settles ties, and is too little to change any other answer.
_TIE_BREAK = np.array([2.0**-34, 2.0**-18, 0])


def contains(members: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return whether each of the `pixels`, of any shape, is among the sorted `members`."""
    flat, found = pixels.ravel(), np.zeros(pixels.size, bool)
    if len(members):
        for part in portions(len(flat)):
            found[part] = members[np.searchsorted(members, flat[part]).clip(max=len(members) - 1)] == flat[part]
    return found.reshape(pixels.shape)


def distances(canvas: Canvas, pixels: np.ndarray, others: np.ndarray, limit: int = FAR - 1) -> np.ndarray:
    """Return for each of the `pixels` the larger of its row and column offsets to the nearest of the `others`.

    The result is int16, and is `FAR` where none lies within the `limit`.
    """
    from scipy.ndimage import distance_transform_cdt

    found, is_open = np.full(len(pixels), FAR, np.int16), np.ones(len(pixels), bool)
    if not len(others):
        return found
    others, margin = _in_order(others), min(limit, _WIDEST_MARGIN)
    for members, window in canvas.clusters(pixels, _WINDOW_SIDE, margin):
        height, width = (span.stop - span.start for span in window)
        if len(members) * _PIXELS_OF_A_QUERY < height * width:
            continue
        first, last = np.searchsorted(others, np.array([window[0].start, window[0].stop]) * canvas.shape[1])
        rows, columns = canvas.within(others[first:last], window)
        is_inside = (columns >= 0) & (columns < width)
        # The window shows every one of the others that is within the margin, or all of them if it is the scene.
        exact = limit if window in canvas.windows else margin
        is_open[members] = exact < limit
        if is_inside.any():
            elsewhere = np.ones((height, width), bool)
            elsewhere[rows[is_inside], columns[is_inside]] = False
            apart = distance_transform_cdt(elsewhere)[canvas.within(pixels[members], window)]
            settled = members[apart <= exact]
            found[settled], is_open[settled] = apart[apart <= exact], False
    if is_open.any():
        tree = _tree_of(canvas, _outline(canvas, others))
        for part in portions(len(pixels)):
            asked = pixels[part][is_open[part]]
            apart = tree.query(canvas.places(asked), p=np.inf, distance_upper_bound=limit + 0.5)[0]
            found[part][is_open[part]] = np.where(contains(others, asked), 0, apart.clip(max=FAR))
    return found


def nearest(canvas: Canvas, pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return for each of the `pixels` the nearest of the `others` by Euclid, or -1 if its scene has none.

    Of equally near ones it takes the leftmost, and then the highest.
    """
    others = _in_order(others)
    outline = _outline(canvas, others)
    tree, found = _tree_of(canvas, outline), np.empty(len(pixels), np.int64)
    candidates = np.append(outline, -1)  # The tree answers with its size where nothing is within the bound.
    for part in portions(len(pixels)):
        places = canvas.places(pixels[part])
        indices = tree.query(places - _TIE_BREAK[: places.shape[1]], distance_upper_bound=SCENE_SPACING - 1)[1]
        found[part] = np.where(contains(others, pixels[part]), pixels[part], candidates[indices])
    return found


def _in_order(pixels: np.ndarray) -> np.ndarray:
    return pixels if (pixels[1:] >= pixels[:-1]).all() else np.sort(pixels)


def _outline(canvas: Canvas, pixels: np.ndarray) -> np.ndarray:
    """Return those of the sorted pixels that lack one of their four neighbours. Only they can be nearest to another."""
    is_inner = np.ones(len(pixels), bool)
    for part in portions(len(pixels)):
        for step in (-1, 1, -canvas.shape[1], canvas.shape[1]):
            is_inner[part] &= contains(pixels, pixels[part] + step)
    return pixels[~is_inner]


def _tree_of(canvas: Canvas, pixels: np.ndarray) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(canvas.places(pixels), balanced_tree=False)
