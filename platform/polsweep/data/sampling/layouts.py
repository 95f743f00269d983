"""How each task's items lie in space: how they are split, and how far test data is from training data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from polsweep.data.collections.images import LabelledImages
from polsweep.data.preprocessing import blocks_of
from polsweep.data.sampling import splits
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
    """

    cells: np.ndarray
    to_train: np.ndarray | None = None
    to_val: np.ndarray | None = None


def _commonest(labels: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    counts = np.stack([(labels == label).sum(axes) for label in range(labels.max() + 1)])
    return np.where(counts.any(0), counts.argmax(0), -1)


class Layout(ABC):
    @abstractmethod
    def regions(self, settings: SplitSettings, mask: np.ndarray | None) -> np.ndarray | None:
        """Each item's region, or None for a random split."""

    @abstractmethod
    def draw(self, regions: np.ndarray | None, settings: SplitSettings, seed: int) -> Split: ...

    @abstractmethod
    def geography(self, split: Split) -> Geography: ...

    def units(self, items: np.ndarray) -> np.ndarray:
        """The labelled units that `items` cover."""
        return items

    def touches(self, items: np.ndarray, marked: np.ndarray) -> np.ndarray:
        """Whether each item covers a unit that is true in the flat `marked`."""
        return marked[items]


class PixelLayout(Layout):
    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels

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
        # The cells depend on the scene alone, so that all arms share them.
        rows, columns = (np.arange(length) // max(self._side // _CELLS_ACROSS, 1) for length in self.labels.shape)
        cells = (rows[:, None] * (columns[-1] + 1) + columns).astype(np.int16)
        units = self.units(split.test)
        to_val = self._distances(split.val)[units] if len(split.val) else None
        return Geography(cells.ravel()[units], self._distances(split.train)[units], to_val)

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

    _pixel_labels: np.ndarray

    @abstractmethod
    def _pixels(self, items: np.ndarray) -> np.ndarray:
        """(items, pixels of one): flat indices."""

    def units(self, items: np.ndarray) -> np.ndarray:
        pixels = self._pixels(items).ravel()
        return pixels[self._pixel_labels.ravel()[pixels] >= 0]

    def touches(self, items: np.ndarray, marked: np.ndarray) -> np.ndarray:
        return marked[self._pixels(items)].any(1)


class TileLayout(_Tiles, PixelLayout):
    """Tiles lie side by side from the top left; a remainder is dropped. Their commonest class stratifies them."""

    def __init__(self, labels: np.ndarray, size: int) -> None:
        super().__init__(labels)
        self.size, self._pixel_labels = size, labels
        self._commonest = _commonest(blocks_of(labels, size, size), (1, 3))
        if np.count_nonzero(self._commonest >= 0) < 3:
            raise InputError(f"The scene has fewer than three usable tiles of {size} pixels. Lower data.patch_size.")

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
        places = (np.divmod(tiles, self._commonest.shape[1]) for tiles in (split.train, split.val, split.test))
        return Split(*(self.size * (row * self.labels.shape[1] + column) for row, column in places))

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] + (np.arange(self.size)[:, None] * self.labels.shape[1] + np.arange(self.size)).ravel()


class ImageLayout(Layout):
    """Patches are grouped by their place in their scene or, where that is unknown, in runs of consecutive ones."""

    def __init__(self, images: LabelledImages) -> None:
        self.labels, self._side = images.labels, max(images.shape)
        self._scenes = np.unique(images.scenes, return_inverse=True)[1]
        # A third coordinate keeps patches of different scenes far apart.
        self._places = None if images.positions is None else np.column_stack([images.positions, FAR * self._scenes])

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
        cells = self._blocks(None)[split.test]
        if self._places is None:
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
        return Geography(self._blocks(None)[self.units(split.test) // self._pixel_labels[0].size])

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] * self._pixel_labels[0].size + self._centre.ravel()

    def _groups(self) -> np.ndarray:
        # Consecutive tiles are neighbours whatever their classes.
        return self._scenes
