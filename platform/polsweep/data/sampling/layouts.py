"""How each task's items lie in space: how they are split, and how far test data is from training data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polsweep.data.collections.images import LabelledImages
from polsweep.data.preprocessing import blocks_of
from polsweep.data.sampling import splits
from polsweep.data.sampling.fields import Items, are_near, connected_fields
from polsweep.data.sampling.splits import TEST, TILE_REGIONS, TRAIN, VAL, Split, SplitSettings
from polsweep.errors import InputError

FAR = np.iinfo(np.int16).max
_BLOCKS_ACROSS, _CELLS_ACROSS = 12, 6
_PATCHES_ACROSS_A_BLOCK, _RUNS_PER_SCENE = 4, 12


@dataclass(frozen=True)
class Geography:
    """Where a split's test units lie. A unit is a pixel of a scene or a patch of a collection.

    Each array has an entry for each unit of `Layout.units(split.test)`. `cells` numbers the neighbourhoods that
    intervals treat as independent. `to_train` and `to_val` are the larger of the row and column offsets to the nearest
    unit of that part, in pixels. They are None if positions are unknown or the part is empty.
    `in_trained_field` is the percentage of them whose field also gave training units, if the data has fields.
    """

    cells: np.ndarray
    to_train: np.ndarray | None = None
    to_val: np.ndarray | None = None
    in_trained_field: float | None = None


def _commonest(labels: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    counts = np.stack([(labels == label).sum(axes) for label in range(labels.max() + 1)])
    return np.where(counts.any(0), counts.argmax(0), -1)


class Layout(ABC):
    """A task's items. Each is scored by its units: a pixel or a patch by itself, and a tile by its labelled pixels."""

    has_pixel_items = False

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
        """Return whether each item covers a unit that is true in the flat `marked`."""
        return marked[items]


class PixelLayout(Layout):
    """The labelled pixels of a scene. Without a map of `fields`, those are its connected regions of one class."""

    has_pixel_items = True

    def __init__(self, labels: np.ndarray, fields: np.ndarray | None = None) -> None:
        self.labels, self._given_fields = labels, fields

    @cached_property
    def _fields(self) -> np.ndarray:
        return (connected_fields(self.labels) if self._given_fields is None else self._given_fields).ravel()

    def items(self) -> Items:
        return self._items_at(np.flatnonzero(self.labels >= 0), self.labels[self.labels >= 0])

    def _items_at(self, indices: np.ndarray, labels: np.ndarray) -> Items:
        return Items(indices, labels, np.column_stack(np.divmod(indices, self.labels.shape[1])).astype(np.int32))

    def gap(self, buffer: int) -> int:
        return buffer

    def block_keys(self, items: Items, size: int | None, gap: int) -> np.ndarray:
        assert items.places is not None
        return items.places // (size or max(self._side // _BLOCKS_ACROSS, gap + 1))

    def fields_of(self, items: Items) -> np.ndarray | None:
        return self._fields[items.indices] if self.has_pixel_items else None

    def near(self, items: Items, is_held: np.ndarray, buffer: int) -> np.ndarray:
        held = np.zeros(self.labels.shape, bool)
        held.ravel()[items.indices[is_held]] = True
        return splits.near(held, self.gap(buffer)).ravel()[items.indices]

    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        if settings.kind != "blocks":
            return mask
        buffer = settings.buffer or 0
        # Many small blocks spread the classes better, but a buffer would eat most of them.
        fine, coarse = self._side // _BLOCKS_ACROSS, self._side // _CELLS_ACROSS
        size = settings.block_size or (fine if fine > 4 * buffer else max(coarse, 3 * buffer, 1))
        return splits.block_regions(self.labels, size, buffer, settings.seed)

    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
        return splits.pixel_split(self.labels, regions, settings, seed)

    def geography(self, split: Split) -> Geography:
        units = self.units(split.test)
        if (cells := self._cells_of_groups(split)) is None:
            # The cells depend on the scene alone, so that all arms share them.
            side = max(self._side // _CELLS_ACROSS, 1)
            rows, columns = np.divmod(units, self.labels.shape[1])
            cells = rows // side * ((self.labels.shape[1] - 1) // side + 1) + columns // side
        if not len(units):
            return Geography(cells)
        to_val = self._distances(split.val)[units] if len(split.val) else None
        in_trained_field = None
        if self.labels.max() > 0:  # A scene without classes has no fields.
            trained = np.unique(self._fields[self.units(split.train)])
            in_trained_field = 100 * float(np.isin(self._fields[units], trained).mean())
        return Geography(cells.astype(np.int32), self._distances(split.train)[units], to_val, in_trained_field)

    def _distances(self, items: np.ndarray) -> np.ndarray:
        from scipy.ndimage import distance_transform_cdt

        elsewhere = np.ones(self.labels.shape, bool)
        elsewhere.ravel()[self.units(items)] = False
        return distance_transform_cdt(elsewhere).clip(max=FAR).astype(np.int16).ravel()

    @property
    def _side(self) -> int:
        return _BLOCKS_ACROSS * round(np.sqrt(self.labels.size) / _BLOCKS_ACROSS)


class _Tiles(Layout):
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
        return marked[self._pixels(items)].any(1)


class TileLayout(_Tiles, PixelLayout):
    """Tiles lie side by side from the top left; a remainder is dropped. Their commonest class stratifies them."""

    def __init__(self, labels: np.ndarray, size: int, fields: np.ndarray | None = None) -> None:
        super().__init__(labels, fields)
        self.size, self._pixel_labels = size, labels
        self._commonest = _commonest(blocks_of(labels, size, size), (1, 3))
        if np.count_nonzero(self._commonest >= 0) < 3:
            raise InputError(f"The scene has fewer than three usable tiles of {size} pixels. Lower data.patch_size.")

    def items(self) -> Items:
        rows, columns = np.nonzero(self._commonest >= 0)
        return self._items_at(self.size * (rows * self.labels.shape[1] + columns), self._commonest[rows, columns])

    def gap(self, buffer: int) -> int:
        return self.size - 1 + buffer

    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        if mask is not None:
            tiles = blocks_of(mask, self.size, self.size)
            return np.where(tiles.min((1, 3)) == tiles.max((1, 3)), tiles.max((1, 3)), 0)
        if settings.kind == "random":
            return None
        buffer = -(-(settings.buffer or 0) // self.size)
        size = (settings.block_size or self._side // _CELLS_ACROSS) // self.size
        return splits.block_regions(self._commonest, max(size, 3 * buffer, 1), buffer, settings.seed, TILE_REGIONS)

    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
        split = splits.tile_split(self._commonest, regions, settings, seed)
        places = (np.divmod(tiles, self._commonest.shape[1]) for tiles in split.parts.values())
        train, val, test = (self.size * (row * self.labels.shape[1] + column) for row, column in places)
        return Split(train, val, test)

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] + (np.arange(self.size)[:, None] * self.labels.shape[1] + np.arange(self.size)).ravel()


class ImageLayout(Layout):
    """Patches are grouped by their place in their scene or, where that is unknown, in runs of consecutive ones."""

    def __init__(self, images: LabelledImages) -> None:
        self.labels, self._side = images.labels, max(images.shape)
        self._scenes = np.unique(images.scenes, return_inverse=True)[1]
        # A third coordinate keeps patches of different scenes far apart.
        self._places = None if images.positions is None else np.column_stack([images.positions, FAR * self._scenes])

    def items(self) -> Items:
        indices = np.flatnonzero(self.labels >= 0)
        return Items(indices, self.labels[indices], None if self._places is None else self._places[indices])

    def gap(self, buffer: int) -> int:
        return self._side - 1 + buffer

    def block_keys(self, items: Items, size: int | None, gap: int) -> np.ndarray:
        return self._blocks(size)[items.indices]

    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        if settings.kind == "random":
            return None
        blocks, labels = self._blocks(settings.block_size), self.labels.clip(min=0)
        regions = splits.assign_blocks(blocks, labels, 1, settings.seed, TILE_REGIONS)
        for kept, dropped in [(TRAIN, VAL), (TRAIN, TEST), (VAL, TEST)] if self._places is not None else []:
            regions[(regions == dropped) & (self._distances(regions == kept) < self._side + (settings.buffer or 0))] = 0
        return regions

    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split:
        return splits.tile_split(self.labels, regions, settings, seed)

    def geography(self, split: Split) -> Geography:
        cells = self._blocks(None)[split.test] if split.test_groups is None else split.test_groups
        if self._places is None or not len(cells):
            return Geography(cells)
        to_val = self._distances(split.val)[split.test] if len(split.val) else None
        return Geography(cells, self._distances(split.train)[split.test], to_val)

    def _blocks(self, size: int | None) -> np.ndarray:
        if self._places is not None:
            keys = self._places // (size or _PATCHES_ACROSS_A_BLOCK * self._side)
        else:
            groups = self._groups()
            order = np.argsort(groups, kind="stable")
            place = np.empty(len(groups), np.int64)
            place[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
            keys = np.column_stack([groups, place * _RUNS_PER_SCENE // np.bincount(groups)[groups]])
        return np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    def _groups(self) -> np.ndarray:
        return self._scenes * (self.labels.max() + 2) + self.labels.astype(np.int64) + 1  # Unlabelled is -1.

    def _distances(self, targets: np.ndarray) -> np.ndarray:
        from scipy.spatial import KDTree

        assert self._places is not None
        return KDTree(self._places[targets]).query(self._places, p=np.inf)[0].clip(max=FAR).astype(np.int16)


class MaskedImageLayout(_Tiles, ImageLayout):
    """Patches with a label for each pixel. The pixels of their centres, of side `size`, are the units."""

    def __init__(self, images: LabelledImages, size: int) -> None:
        super().__init__(images)
        self._pixel_labels, self._centre = images.labels, images.centre(size)
        self.labels = _commonest(images.labels.reshape(len(images), -1)[:, self._centre.ravel()], (1,))

    def geography(self, split: Split) -> Geography:
        if (cells := self._cells_of_groups(split)) is None:
            cells = self._blocks(None)[self.units(split.test) // self._pixel_labels[0].size]
        return Geography(cells)

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] * self._pixel_labels[0].size + self._centre.ravel()

    def _groups(self) -> np.ndarray:
        # Consecutive tiles are neighbours whatever their classes.
        return self._scenes
