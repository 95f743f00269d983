"""Where a model trained, and which pixels of another scene lie there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from polsweep.data.canvas import portions
from polsweep.data.geometry.georeference import ControlPoint, Georeference
from polsweep.data.geometry.locator import Locator, lattice
from polsweep.data.labels import UNLABELLED
from polsweep.data.scene import Scene
from polsweep.inference.experience.landmarks import SIDE, Landmarks

_MOST_LANDMARKS, _FEWEST_LANDMARKS = 2**14, 2**10
# Landmarks lie up to so many of their squares from a label, to which patches reach.
_SQUARES_AROUND_LABELS = 4
# Squares that only touch do not overlap, however their positions are rounded.
_SLACK = 1e-3
_LATTICE_SIDE = 9


@dataclass(frozen=True)
class Ground:
    """A training scene's ground is recognised by its stored pixels, or by the `position` of its multilooked grid."""

    landmarks: Landmarks
    multilook: tuple[int, int]
    position: Georeference | None

    @classmethod
    def of(cls, scene: Scene, multilook: tuple[int, int], labels: np.ndarray | None = None, scenes: int = 1) -> Self:
        """Describe a stored scene around its int16 `labels` on the multilooked grid, or all of it without them.

        Several `scenes` of one job share the number of landmarks.
        """
        from scipy.ndimage import maximum_filter

        is_wanted = np.full([-(-length // SIDE) for length in scene.shape], labels is None)
        if labels is not None:
            for rows in portions(len(labels), max(2**20 // labels.shape[1], 1)):
                down, across = np.nonzero(labels[rows] != UNLABELLED)
                is_wanted[(down + rows.start) * multilook[0] // SIDE, across * multilook[1] // SIDE] = True
            is_wanted = maximum_filter(is_wanted, [2 * _SQUARES_AROUND_LABELS * looks + 1 for looks in multilook])
        landmarks = Landmarks.of(scene, is_wanted, max(_MOST_LANDMARKS // scenes, _FEWEST_LANDMARKS))
        place = scene.georeference()
        return cls(landmarks, multilook, place and place.regridded(0, 0, *multilook))

    @property
    def shape(self) -> tuple[int, int]:
        """Return the size of the multilooked grid."""
        height, width = self.landmarks.shape
        return height // self.multilook[0], width // self.multilook[1]

    @property
    def key(self) -> tuple[Any, ...]:
        """Return what all descriptions of one scene share."""
        return self.landmarks.keys.tobytes(), self.landmarks.shape, self.multilook, self.position


@dataclass(frozen=True)
class Footprint:
    """A model learnt the labels of squares of a `side`, and read a `margin` around each.

    `corners` are their int32 (N, 2) top lefts on the ground's grid. None says that they may lie anywhere.
    """

    ground: Ground
    corners: np.ndarray | None
    side: int = 1
    margin: int = 0

    def stored(self) -> dict[str, Any]:
        """Return the footprint as tensors and plain values."""
        import torch  # The driver describes grounds, and needs no torch for that.

        found, landmarks = asdict(self), self.ground.landmarks
        found["corners"] = None if self.corners is None else torch.tensor(self.corners)
        found["ground"]["landmarks"] |= {name: torch.tensor(getattr(landmarks, name)) for name in ("keys", "corners")}
        if place := self.ground.position:
            found["ground"]["position"] = {
                "crs": place.crs and str(place.crs),
                "transform": place.transform and tuple(map(float, place.transform)),
                "points": [tuple(map(float, point)) for point in place.points],
            }
        return found

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        marks, place, corners = stored["ground"]["landmarks"], stored["ground"]["position"], stored["corners"]
        landmarks = Landmarks(marks["keys"].numpy(), marks["corners"].numpy(), marks["shape"])
        if place:
            place = Georeference(**place | {"points": tuple(ControlPoint(*point) for point in place["points"])})
        ground = Ground(landmarks, stored["ground"]["multilook"], place)
        return cls(ground, None if corners is None else corners.numpy(), stored["side"], stored["margin"])


def merged(footprints: Iterable[Footprint]) -> list[Footprint]:
    """Return the footprints with those of one ground and one kind of square joined."""
    joined: dict[Any, Footprint] = {}
    for each in footprints:
        key = each.ground.key, each.side, each.margin, each.corners is None
        earlier = joined.setdefault(key, each)
        if earlier is not each and earlier.corners is not None and each.corners is not None:
            joined[key] = replace(each, corners=np.concatenate([earlier.corners, each.corners]))
    return list(joined.values())


@dataclass(frozen=True)
class Alignment:
    """`to_training` takes float (N, 2) rows and columns on a scene's grid to a ground's. Both count from the corner.

    Unless the two have the `same_pixels`, only their positions agree, as those of two dates do.
    """

    to_training: Callable[[np.ndarray], np.ndarray]
    same_pixels: bool


@dataclass(frozen=True)
class Overlap:
    """For some pixels of a scene, these bool (N,) arrays say which trained a model, and which read what trained it.

    The second includes the first. If it is not `exact`, only the training scene is known, and all of that counts.
    """

    trained: np.ndarray
    near: np.ndarray
    same_pixels: bool = False
    exact: bool = True


class SceneLookup:
    """Finds footprints in a stored scene, on the grid of its `multilook`. It reads the scene once for each ground."""

    def __init__(self, scene: Scene, multilook: tuple[int, int]) -> None:
        self._scene, self._multilook = scene, multilook
        self._shape = scene.shape[0] // multilook[0], scene.shape[1] // multilook[1]
        self._alignments: dict[Any, list[Alignment]] = {}

    def alignments(self, ground: Ground) -> list[Alignment]:
        """Return the ways in which the scene lies on the ground. There is none if it lies elsewhere."""
        if ground.key not in self._alignments:
            found = [self._by_offset(ground, offset) for offset in ground.landmarks.offsets_in(self._scene)]
            self._alignments[ground.key] = found or self._by_position(ground)
        return self._alignments[ground.key]

    def overlap(
        self, footprints: Sequence[Footprint], places: np.ndarray, margin: int, by_position: bool = True
    ) -> Overlap:
        """Return which of the (N, 2) rows and columns lie on the footprints, or do with a `margin` around them.

        Without `by_position`, only the very pixels of a training scene count, and no others of the same ground.
        """
        trained, near = np.zeros((2, len(places)), bool)
        same_pixels, exact = False, True
        for footprint in footprints:
            for alignment in self.alignments(footprint.ground):
                if alignment.same_pixels or by_position:
                    is_near = self._reach(footprint, alignment, places, margin)
                    trained[is_near] |= self._reach(replace(footprint, margin=0), alignment, places[is_near], 0)
                    near |= is_near
                    if is_near.any():
                        same_pixels |= alignment.same_pixels
                        exact &= footprint.corners is not None
        return Overlap(trained, near, same_pixels, exact)

    def _by_offset(self, ground: Ground, offset: tuple[int, int]) -> Alignment:
        return Alignment(lambda places: (places * self._multilook + offset) / ground.multilook, same_pixels=True)

    def _by_position(self, ground: Ground) -> list[Alignment]:
        place = self._scene.georeference()
        if not (place and ground.position):
            return []
        ours = Locator(place.regridded(0, 0, *self._multilook), self._shape)
        theirs = Locator(ground.position, ground.shape)
        if not (ours.crs and theirs.crs):
            return []

        def to_training(places: np.ndarray) -> np.ndarray:
            return theirs.to_pixels(ours.to_ground(places[:, ::-1], theirs.crs), theirs.crs)[:, ::-1]

        return [Alignment(to_training, same_pixels=False)]

    def _reach(self, footprint: Footprint, alignment: Alignment, places: np.ndarray, margin: int) -> np.ndarray:
        """Return whether the square within `margin` of each place shares ground with a square of the footprint."""
        from scipy.spatial import KDTree

        found = np.zeros(len(places), bool)
        spread = lattice(*(np.linspace(0, length, _LATTICE_SIDE) for length in self._shape))[:, ::-1]
        outline = alignment.to_training(spread)
        is_placed = np.isfinite(outline).all(1)
        if not is_placed.any():
            return found
        # Neither patch reads beyond its own scene, so only the box in which both scenes lie can be shared.
        low, high = outline[is_placed].min(0).clip(min=0), np.minimum(outline[is_placed].max(0), footprint.ground.shape)
        if (high - low <= _SLACK).any():
            return found
        middle = spread[is_placed][np.argmin(np.abs(outline[is_placed] - (low + high) / 2).sum(1))]
        steps = alignment.to_training(middle + np.eye(2)) - alignment.to_training(middle[None])
        ours, theirs = np.abs(steps).sum(0) * (margin + 0.5), footprint.side / 2 + footprint.margin

        def in_the_box(centres: np.ndarray, reach: Any) -> np.ndarray:
            return ((centres + reach > low + _SLACK) & (centres - reach < high - _SLACK)).all(1)

        tree = None
        if footprint.corners is not None:
            centres = footprint.corners + footprint.side / 2
            tree = KDTree(centres[in_the_box(centres, theirs)] / (ours + theirs - _SLACK))
        for part in portions(len(places)):
            centres = alignment.to_training(places[part] + 0.5)
            found[part] = is_inside = in_the_box(centres, ours)
            if tree is not None:
                scaled = centres[is_inside] / (ours + theirs - _SLACK)
                found[part][is_inside] = np.isfinite(tree.query(scaled, p=np.inf, distance_upper_bound=1)[0])
        return found
