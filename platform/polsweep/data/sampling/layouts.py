"""How each task's items lie in space: how they are split, and how far test data is from training data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polsweep.data.canvas import SCENE_SPACING, Canvas
from polsweep.data.labels.fields import labelled_pixels, strips
from polsweep.data.preprocessing import blocks_of
from polsweep.data.sampling import splits
from polsweep.data.sampling.distances import FAR, contains, distances
from polsweep.data.sampling.fields import Items, are_near, connected_fields
from polsweep.data.sampling.splits import TEST, TILE_REGIONS, TRAIN, VAL, Split, SplitSettings
from polsweep.errors import InputError

_BLOCKS_ACROSS, _CELLS_ACROSS = 12, 6


@dataclass(frozen=True)
class Geography:
    """Where a split's test units lie. A unit is a pixel of a scene or a patch of a collection.

    Each array has an entry for each unit of `Layout.units(split.test)`. `cells` numbers the neighbourhoods that
    intervals treat as independent. `to_train` and `to_val` are the larger of the row and column offsets to the nearest
    unit of that part, in pixels. They are None if positions are unknown or the part is empty.
    `in_trained_field` is the percentage of them whose field also gave training units, if the data has fields.
    `scenes` numbers their scenes, if there are several. No distance reaches into another scene, except to the pixels
    that show the same ground.
    """

    cells: np.ndarray
    to_train: np.ndarray | None = None
    to_val: np.ndarray | None = None
    in_trained_field: float | None = None
    scenes: np.ndarray | None = None


def commonest(labels: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the commonest class along some axes, or -1 where there is no label."""
    counts = np.stack([(labels == label).sum(axes) for label in range(max(labels.max(), 0) + 1)])
    return np.where(counts.any(0), counts.argmax(0), -1)


def _shared_region(tiles: np.ndarray) -> np.ndarray:
    """Return the region of each of the (h, size, w, size) tiles of a mask, or 0 if it lies in two."""
    return np.where(tiles.min((1, 3)) == tiles.max((1, 3)), tiles.max((1, 3)), 0)


class Layout(ABC):
    """A task's items. Each is scored by its units: a pixel or a patch by itself, and a tile by its labelled pixels."""

    has_pixel_items = False
    canvas: Canvas | None = None
    """Items of scenes lie on this canvas. Patches of a collection have none."""

    @abstractmethod
    def items(self) -> Items:
        """Return the labelled items, with the commonest class of each."""

    @abstractmethod
    def gap(self, buffer: int) -> int:
        """Return the greatest distance between two items' places at which a `buffer` still lies between them."""

    @abstractmethod
    def block_keys(self, items: Items, size: int | None, gap: int) -> np.ndarray:
        """Return a key for each item, the same within a block of `size` pixels or of a size that suits the `gap`."""

    def fields_of(self, items: Items) -> np.ndarray | None:
        """Return each item's field, or None if items do not lie in one field each."""
        return None

    def near(self, items: Items, is_held: np.ndarray, buffer: int) -> np.ndarray:
        """Return whether each item is held out, or lies within the `buffer` of one that is."""
        if items.places is None or not is_held.any():
            return is_held
        return are_near(items.places, items.places[is_held], self.gap(buffer))

    def _cells_of_groups(self, split: Split) -> np.ndarray | None:
        """Return the group of each test unit, under a split of folds."""
        return split.test_groups

    @abstractmethod
    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        """Return each item's region, or None for a random split."""

    @abstractmethod
    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split: ...

    @abstractmethod
    def geography(self, split: Split) -> Geography: ...

    def units(self, items: np.ndarray) -> np.ndarray:
        """Return the labelled units that `items` cover."""
        return items

    def touches(self, items: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Return whether each item covers a unit among the sorted `marked` ones."""
        return contains(marked, items)

    def with_twins(self, units: np.ndarray) -> np.ndarray:
        """Return the units, and the pixels of other scenes that show the same ground."""
        return units


class PixelLayout(Layout):
    """The labelled pixels of the scenes on a `canvas`, which is by default one scene.

    `fields` and `twins` are as a `LabelledScene` has them. Without `fields`, those are the connected regions of one
    class.
    """

    has_pixel_items = True
    canvas: Canvas

    def __init__(
        self,
        labels: np.ndarray,
        fields: np.ndarray | None = None,
        canvas: Canvas | None = None,
        twins: np.ndarray | None = None,
    ) -> None:
        self.labels, self._given_fields, self._twins = labels, fields, twins
        self.canvas = canvas or Canvas.of([labels.shape])

    @cached_property
    def _labelled(self) -> np.ndarray:
        return labelled_pixels(self.labels)

    @cached_property
    def _fields(self) -> np.ndarray:
        """Return the field of each labelled pixel."""
        given = self._given_fields
        if given is not None and given.min() >= 0:
            return given
        connected = connected_fields(self._labelled, self.labels.ravel()[self._labelled], self.labels.shape[1])
        return connected if given is None else np.where(given >= 0, given, connected + given.max() + 1)

    def items(self) -> Items:
        return Items(self._labelled, self.labels.ravel()[self._labelled], self.canvas.places(self._labelled))

    def gap(self, buffer: int) -> int:
        return buffer

    def block_keys(self, items: Items, size: int | None, gap: int) -> np.ndarray:
        assert items.places is not None
        return items.places // min(size or max(self._side // _BLOCKS_ACROSS, gap + 1), SCENE_SPACING)

    def fields_of(self, items: Items) -> np.ndarray | None:
        return self._fields if self.has_pixel_items else None

    def near(self, items: Items, is_held: np.ndarray, buffer: int) -> np.ndarray:
        held, free, found = items.indices[is_held], items.indices[~is_held], is_held.copy()
        is_near = distances(self.canvas, free, held, self.gap(buffer)) < FAR
        found[~is_held] = is_near | self._near_twins(free, held, buffer)
        return found

    def with_twins(self, units: np.ndarray) -> np.ndarray:
        twins = self._twins_of(units)
        return np.concatenate([units, twins]) if len(twins) else units

    def _twins_of(self, units: np.ndarray) -> np.ndarray:
        if self._twins is None or not self._twins.size:
            return units[:0]
        return self._twins[1, contains(np.sort(units), self._twins[0])]

    def _near_twins(self, items: np.ndarray, others: np.ndarray, buffer: int) -> np.ndarray:
        """Return whether each item lies within the `buffer` of ground that the `others` cover in another scene."""
        if self._twins is None or not self._twins.size:
            return np.zeros(len(items), bool)
        held, (ours, theirs) = self.units(others), self._twins
        # An item's index is that of its top left, from which `gap` reaches over all of it.
        is_near = distances(self.canvas, items, self._twins_of(held), self.gap(buffer)) < FAR
        # Ground just beyond a scene's edge has no twin in it, so the distance is measured in the other scene too.
        return is_near | self.touches(items, np.sort(ours[distances(self.canvas, theirs, held, buffer) < FAR]))

    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        if settings.kind != "blocks":
            return mask
        buffer = settings.buffer or 0
        # Many small blocks spread the classes better, but a buffer would eat most of them.
        fine, coarse = self._side // _BLOCKS_ACROSS, self._side // _CELLS_ACROSS
        size = settings.block_size or (fine if fine > 4 * buffer else max(coarse, 3 * buffer, 1))
        regions = splits.block_regions(self.labels, self.canvas, size, buffer, settings.seed)
        self._clear_twins(regions, self._labelled, self._labelled, buffer)
        return regions

    def _clear_twins(self, regions: np.ndarray, cells: np.ndarray, items: np.ndarray, buffer: int) -> None:
        """Keep the regions apart across scenes of one ground too. `cells` are the items' flat indices in `regions`."""
        if self._twins is None or not self._twins.size:
            return
        for kept, dropped in [(TRAIN, VAL), (TRAIN, TEST), (VAL, TEST)]:
            found = regions.ravel()[cells]
            is_near = self._near_twins(items[found == dropped], items[found == kept], buffer)
            regions.ravel()[cells[found == dropped][is_near]] = 0

    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
        return splits.pixel_split(self.labels, regions, settings, seed)

    def geography(self, split: Split) -> Geography:
        units = self.units(split.test)
        scenes = self.canvas.scene_of(units) if len(self.canvas.windows) > 1 else None
        if (cells := self._cells_of_groups(split)) is None:
            cells = self._cells(units)
        if not len(units):
            return Geography(cells)
        trained = self.with_twins(self.units(split.train))
        to_val = distances(self.canvas, units, self.with_twins(self.units(split.val))) if len(split.val) else None
        in_trained_field = None
        if self._has_classes:  # A scene without classes has no fields.
            is_trained = np.zeros(self._fields.max() + 1, bool)
            is_trained[self._fields_at(trained[contains(self._labelled, trained)])] = True
            in_trained_field = 100 * float(is_trained[self._fields_at(units)].mean())
        return Geography(cells, distances(self.canvas, units, trained), to_val, in_trained_field, scenes)

    def _cells(self, units: np.ndarray) -> np.ndarray:
        """Return each unit's cell. The cells depend on the scenes alone, so that all arms share them."""
        side = max(self._side // _CELLS_ACROSS, 1)
        down, across = ((length - 1) // side + 1 for length in self.labels.shape)
        places, scenes = self.canvas.places(units), self.canvas.scene_of(units).astype(np.int32)
        return (scenes * down + places[:, 0] // side) * across + places[:, 1] // side

    def _fields_at(self, units: np.ndarray) -> np.ndarray:
        return self._fields[np.searchsorted(self._labelled, units)]

    @cached_property
    def _has_classes(self) -> bool:
        return bool(self.labels.max() > 0)

    @property
    def _side(self) -> int:
        return _BLOCKS_ACROSS * round(np.sqrt(self.canvas.area) / _BLOCKS_ACROSS)


class Tiles(Layout):
    """Items that each cover many pixels of `_pixel_labels`."""

    has_pixel_items = False
    _pixel_labels: np.ndarray

    def _cells_of_groups(self, split: Split) -> np.ndarray | None:
        if split.test_groups is None:
            return None
        return np.repeat(split.test_groups, (self._pixel_labels.ravel()[self._pixels(split.test)] >= 0).sum(1))

    @abstractmethod
    def _pixels(self, items: np.ndarray) -> np.ndarray:
        """Return the flat indices of the items' pixels, with a row for each item."""

    def units(self, items: np.ndarray) -> np.ndarray:
        pixels = self._pixels(items).ravel()
        return pixels[self._pixel_labels.ravel()[pixels] >= 0]

    def touches(self, items: np.ndarray, marked: np.ndarray) -> np.ndarray:
        return contains(marked, self._pixels(items)).max(1, initial=False)


class TileLayout(Tiles, PixelLayout):
    """Tiles lie side by side from each scene's top left; a remainder is dropped. Their commonest class stratifies them.

    Regions are maps on a canvas of their own, on which each tile is one pixel.
    """

    def __init__(
        self,
        labels: np.ndarray,
        size: int,
        fields: np.ndarray | None = None,
        canvas: Canvas | None = None,
        twins: np.ndarray | None = None,
    ) -> None:
        super().__init__(labels, fields, canvas, twins)
        self.size, self._pixel_labels = size, labels
        self._grid = Canvas.of((self.canvas.bounds[:, 2:] // size).tolist(), self.canvas.names)
        self._commonest = self._by_tile(labels, lambda tiles: commonest(tiles, (1, 3)), fill=-1)
        if np.count_nonzero(self._commonest >= 0) < 3:
            raise InputError(f"The scene has fewer than three usable tiles of {size} pixels. Lower data.patch_size.")
        for window, name in zip(self._grid.windows, self._grid.names, strict=True):
            if not (self._commonest[window] >= 0).any():
                raise InputError(f"The scene '{name}' has no usable tile of {size} pixels. Lower data.patch_size.")

    def _by_tile(self, image: np.ndarray, summarise: Callable[[np.ndarray], np.ndarray], fill: int) -> np.ndarray:
        """Return a map of the tiles, with what `summarise` makes of the (h, size, w, size) tiles of an image."""
        found = np.full(self._grid.shape, fill, np.int16)
        for scene, tiles in zip(self.canvas.windows, self._grid.windows, strict=True):
            if not found[tiles].size:
                continue
            blocks = blocks_of(image[scene], self.size, self.size)
            for rows in strips(blocks.shape):
                found[tiles][rows] = summarise(blocks[rows])
        return found

    def _corners(self, tiles: np.ndarray) -> np.ndarray:
        """Return the top left pixel of tiles, which are flat indices on their own canvas."""
        places = self._grid.places(tiles)
        return self.canvas.pixels_at(self._grid.scene_of(tiles), self.size * places[:, 0], self.size * places[:, 1])

    def items(self) -> Items:
        tiles = labelled_pixels(self._commonest)
        corners = self._corners(tiles)
        order = np.argsort(corners)
        return Items(corners[order], self._commonest.ravel()[tiles[order]], self.canvas.places(corners[order]))

    def gap(self, buffer: int) -> int:
        return self.size - 1 + buffer

    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        if mask is not None:
            return self._by_tile(mask, _shared_region, fill=0)
        if settings.kind == "random":
            return None
        buffer = -(-(settings.buffer or 0) // self.size)
        size = max((settings.block_size or self._side // _CELLS_ACROSS) // self.size, 3 * buffer, 1)
        regions = splits.block_regions(self._commonest, self._grid, size, buffer, settings.seed, TILE_REGIONS)
        tiles = labelled_pixels(self._commonest)
        self._clear_twins(regions, tiles, self._corners(tiles), settings.buffer or 0)
        return regions

    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
        split = splits.tile_split(self._commonest, regions, settings, seed)
        train, val, test = (np.sort(self._corners(tiles)) for tiles in split.parts.values())
        return Split(train, val, test)

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] + (np.arange(self.size)[:, None] * self.labels.shape[1] + np.arange(self.size)).ravel()
