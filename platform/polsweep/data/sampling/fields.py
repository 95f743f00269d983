"""Fields, and the groups of labelled items that a split keeps together.

A field is a connected region of one class. A group is a whole field where that is possible: a field too large for one
fold is cut, and so is one without which its class could not be trained. Very many small fields are joined.
"""

from dataclasses import dataclass

import numpy as np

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


def connected_fields(labels: np.ndarray) -> np.ndarray:
    """Number the fields of an (H, W) map of class indices from 0, as int32. Unlabelled pixels get -1."""
    from scipy import ndimage

    fields, count = np.full(labels.shape, -1, np.int32), 0
    for index, window in enumerate(ndimage.find_objects(labels + 1)):
        if window is not None:
            numbers, found = ndimage.label(labels[window] == index, np.ones((3, 3)))
            fields[window][numbers > 0] = numbers[numbers > 0] + (count - 1)
            count += found
    return fields


def renumbered(keys: np.ndarray) -> np.ndarray:
    """Number the distinct values of (N,) `keys`, or the distinct rows of (N, k) ones, from 0 in their order."""
    if keys.ndim == 2:
        keys = keys - keys.min(0)
        keys = np.ravel_multi_index(tuple(keys.T), keys.max(0) + 1)
    return np.unique(keys, return_inverse=True)[1]


def members_of(groups: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each group, for groups numbered from 0."""
    return np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])


def are_near(places: np.ndarray, others: np.ndarray, distance: int) -> np.ndarray:
    """Return whether each of the `places` lies within `distance` of one of the `others`, along every axis."""
    from scipy.spatial import KDTree

    found = ((places >= others.min(0) - distance) & (places <= others.max(0) + distance)).all(1)
    tree = KDTree(others, balanced_tree=False, compact_nodes=False)
    found[found] = np.isfinite(tree.query(places[found], p=np.inf, distance_upper_bound=distance + 0.5)[0])
    return found


def group_fields(items: Items, fields: np.ndarray, folds: int, buffer: int) -> tuple[np.ndarray, list[int]]:
    """Return each item's group, and the classes whose only usable field had to be cut."""
    assert items.places is not None
    fields = renumbered(fields)
    sizes, fold_size = np.bincount(fields), len(fields) / folds
    # Pieces much smaller than the buffer would leave little between them to train on.
    piece_size = np.clip((3 * buffer) ** 2, fold_size / _PIECES_IN_A_FOLD, fold_size)
    limits = {int(field): piece_size for field in np.flatnonzero(sizes > _OVERSIZE * fold_size)}
    cut_classes = []
    for label, rows in enumerate(members_of(items.labels)):
        if len(rows) > 1 and (field := _indispensable_field(items.places[rows], fields[rows], buffer)) is not None:
            limits[field] = min(piece_size, (sizes[field] + 1) // 2)
            cut_classes.append(label)

    groups = fields.copy()
    for field, limit in limits.items():
        _cut(groups, np.flatnonzero(fields == field), items.places, limit)
    return enough_and_not_too_many(groups, items.places, folds), cut_classes


def enough_and_not_too_many(groups: np.ndarray, places: np.ndarray, folds: int) -> np.ndarray:
    """Halve the largest group until each fold can have one, or join groups if there are very many."""
    while groups.max() + 1 < min(folds, len(groups)):
        largest = np.flatnonzero(groups == np.bincount(groups).argmax())
        _cut(groups, largest, places, len(largest) - 1)
    return _joined_if_many(groups, places)


def _indispensable_field(places: np.ndarray, fields: np.ndarray, buffer: int) -> int | None:
    """Return a class's largest field if testing it would leave next to nothing of the class to train on."""
    largest = int(np.bincount(fields).argmax())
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
    return np.column_stack([np.bincount(groups, axis) for axis in places.T]) / np.bincount(groups)[:, None]


def _joined_if_many(groups: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Join the groups whose centres share a square, with the smallest squares that leave few enough."""
    centres, joined, side = centres_of(groups, places), np.arange(groups.max() + 1), 2.0
    while joined.max() >= _MOST_GROUPS:
        joined, side = renumbered((centres // side).astype(np.int64)), 1.25 * side
    return joined[groups]
