"""How the patches of a collection lie in space."""

import numpy as np

from polsweep.data.collections.images import LabelledImages
from polsweep.data.sampling import splits
from polsweep.data.sampling.distances import FAR
from polsweep.data.sampling.fields import Items
from polsweep.data.sampling.layouts import Geography, Layout, Tiles, commonest
from polsweep.data.sampling.splits import TEST, TILE_REGIONS, TRAIN, VAL, Split, SplitSettings

_PATCHES_ACROSS_A_BLOCK, _RUNS_PER_SCENE = 4, 12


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
        regions = splits.assign_blocks(blocks, labels, np.ones(len(blocks), bool), settings.seed, TILE_REGIONS)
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


class MaskedImageLayout(Tiles, ImageLayout):
    """Patches with a label for each pixel. The pixels of their centres, of side `size`, are the units."""

    def __init__(self, images: LabelledImages, size: int) -> None:
        super().__init__(images)
        self._pixel_labels, self._centre = images.labels, images.centre(size)
        self.labels = commonest(images.labels.reshape(len(images), -1)[:, self._centre.ravel()], (1,))

    def geography(self, split: Split) -> Geography:
        if (cells := self._cells_of_groups(split)) is None:
            cells = self._blocks(None)[self.units(split.test) // self._pixel_labels[0].size]
        return Geography(cells)

    def _pixels(self, items: np.ndarray) -> np.ndarray:
        return items[:, None] * self._pixel_labels[0].size + self._centre.ravel()

    def _groups(self) -> np.ndarray:
        # Consecutive tiles are neighbours whatever their classes.
        return self._scenes
