"""Fields, and the groups of labelled items that a split keeps together.

A field is a connected region of one class. A group is a whole field where that is possible: a field too large for one
fold is cut, and so is one without which its class could not be trained. Very many small fields are joined.
"""

from dataclasses import dataclass

import numpy as np

from polsweep.data.canvas import portions

# Laying out folds takes time for each group, and more of them make no interval narrower.
_MOST_GROUPS = 600
_OVERSIZE, _PIECES_IN_A_FOLD = 1.25, 6
_LEAST_TRAINABLE_SHARE = 0.05


@dataclass(frozen=True)
class Items:
    """The labelled items of a scene or a collection, as arrays with a row for each.

    `indices` are their int64 flat indices, in order. `places` are their integer coordinates, or None if unknown.
    """

    indices: np.ndarray
    labels: np.ndarray
    places: np.ndarray | None


def connected_fields(pixels: np.ndarray, labels: np.ndarray, width: int) -> np.ndarray:
    """Return the field of each of the sorted flat `pixels`, which have these `labels`, in a map of that `width`.

    Fields are int32, and are numbered from 0 by their class and then by their first pixel. Pixels that touch at a
    corner are connected. The work is done on runs, which are stretches of one class within a row.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts_a_run = np.ones(len(pixels), bool)
    for part in portions(len(pixels) - 1):
        after = slice(part.start + 1, part.stop + 1)
        is_next = (pixels[after] == pixels[part] + 1) & (pixels[after] % width > 0)
        starts_a_run[after] = ~is_next | (labels[after] != labels[part])
    starts = np.flatnonzero(starts_a_run)
    lengths, classes = np.diff(starts, append=len(pixels)), labels[starts]
    # With two spare columns, no run touches one at the other end of its row.
    firsts = pixels[starts] + pixels[starts] // width * 2
    lasts, below = firsts + lengths - 1, width + 2
    lowest, highest = np.searchsorted(lasts, firsts + below - 1), np.searchsorted(firsts, lasts + below + 1, "right")
    counts = highest - lowest
    upper = np.repeat(np.arange(len(starts)), counts)
    lower = np.arange(len(upper)) + np.repeat(lowest - (np.cumsum(counts) - counts), counts)
    is_joined = classes[upper] == classes[lower]
    links = coo_array((is_joined[is_joined], (upper[is_joined], lower[is_joined])), shape=(len(starts), len(starts)))
    components = connected_components(links, directed=False)[1]

    first_runs = np.unique(components, return_index=True)[1]
    numbers = np.empty(len(first_runs), np.int32)
    numbers[np.lexsort((first_runs, classes[first_runs]))] = np.arange(len(first_runs))
    return np.repeat(numbers[components], lengths)


def renumbered(keys: np.ndarray) -> np.ndarray:
    """Number the distinct values of (N,) `keys`, or the distinct rows of (N, k) ones, from 0 in their order."""
    lowest, sizes = keys.min(0), np.ptp(keys, axis=0) + 1

    def flat(part: slice) -> np.ndarray:
        return np.ravel_multi_index(tuple((keys[part] - lowest).T), sizes) if keys.ndim == 2 else keys[part]

    distinct = np.unique(np.concatenate([np.unique(flat(part)) for part in portions(len(keys))]))
    numbers = np.empty(len(keys), np.int32)
    for part in portions(len(keys)):
        numbers[part] = np.searchsorted(distinct, flat(part))
    return numbers


def sizes_of(groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return what `np.bincount` does, which would first copy all its arguments into wider types."""
    count = int(groups.max(initial=-1)) + 1
    sizes: np.ndarray = np.zeros(count, np.int64 if weights is None else np.float64)
    for part in portions(len(groups)):
        sizes += np.bincount(groups[part], None if weights is None else weights[part], count)
    return sizes


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each group, for groups numbered from 0."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes_of(groups))[:-1])


def are_near(places: np.ndarray, others: np.ndarray, distance: int) -> np.ndarray:
    """Return whether each of the `places` lies within `distance` of one of the `others`, along every axis."""
    from scipy.spatial import KDTree

    found = ((places >= others.min(0) - distance) & (places <= others.max(0) + distance)).all(1)
    candidates, found[:] = np.flatnonzero(found), False
    for part in portions(len(others)):
        if not len(candidates):
            break
        tree = KDTree(others[part], balanced_tree=False, compact_nodes=False)
        is_near = np.isfinite(tree.query(places[candidates], p=np.inf, distance_upper_bound=distance + 0.5)[0])
        found[candidates[is_near]], candidates = True, candidates[~is_near]
    return found


def group_fields(items: Items, fields: np.ndarray, folds: int, buffer: int) -> tuple[np.ndarray, list[int]]:
    """Return each item's group, and the classes whose only usable field had to be cut."""
    assert items.places is not None
    fields = renumbered(fields)
    sizes, fold_size = sizes_of(fields), len(fields) / folds
    # Pieces much smaller than the buffer would leave little between them to train on.
    piece_size = np.clip((3 * buffer) ** 2, fold_size / _PIECES_IN_A_FOLD, fold_size)
    limits = {int(field): piece_size for field in np.flatnonzero(sizes > _OVERSIZE * fold_size)}
    cut_classes = []
    for label, rows in enumerate(members_of(items.labels)):
        if len(rows) > 1 and (field := _indispensable_field(items.places[rows], fields[rows], buffer)) is not None:
            limits[field] = min(piece_size, (sizes[field] + 1) // 2)
            cut_classes.append(label)

    # Cutting gives a field's pieces new numbers, and leaves those of the other fields as they are.
    for field, limit in limits.items():
        _cut(fields, np.flatnonzero(fields == field), items.places, limit)
    return enough_and_not_too_many(fields, items.places, folds), cut_classes


def enough_and_not_too_many(groups: np.ndarray, places: np.ndarray, folds: int) -> np.ndarray:
    """Halve the largest group until each fold can have one, or join groups if there are very many."""
    while groups.max() + 1 < min(folds, len(groups)):
        largest = np.flatnonzero(groups == sizes_of(groups).argmax())
        _cut(groups, largest, places, len(largest) - 1)
    return _joined_if_many(groups, places)


def _indispensable_field(places: np.ndarray, fields: np.ndarray, buffer: int) -> int | None:
    """Return a class's largest field if testing it would leave next to nothing of the class to train on."""
    largest = int(sizes_of(fields).argmax())
    others = places[fields != largest]
    trainable = np.count_nonzero(~are_near(others, places[fields == largest], buffer))
    return largest if trainable < _LEAST_TRAINABLE_SHARE * len(places) else None


def _cut(groups: np.ndarray, rows: np.ndarray, places: np.ndarray, limit: float) -> None:
    """Halve these `rows` of one group across their longer side, until no piece has more than `limit` of them."""
    if len(rows) <= max(limit, 1):
        return
    along = places[rows, np.ptp(places[rows], axis=0).argmax()]
    first, second = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    groups[second] = groups.max() + 1
    _cut(groups, first, places, limit)
    _cut(groups, second, places, limit)


def centres_of(groups: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the mean place of each group, as a float array with a row for each."""
    return np.column_stack([sizes_of(groups, axis) for axis in places.T]) / sizes_of(groups)[:, None]


def _joined_if_many(groups: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Join the groups whose centres share a square, with the smallest squares that leave few enough."""
    centres, joined, side = centres_of(groups, places), np.arange(groups.max() + 1), 2.0
    while joined.max() >= _MOST_GROUPS:
        joined, side = renumbered((centres // side).astype(np.int64)), 1.25 * side
    return joined.astype(np.int16)[groups]
