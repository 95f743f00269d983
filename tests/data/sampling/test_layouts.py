from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from campaigns import write_patches
from polsweep.data.collections.images import load_images
from polsweep.data.sampling.image_layouts import ImageLayout
from polsweep.data.sampling.layouts import PixelLayout, TileLayout
from polsweep.data.sampling.splits import SplitSettings
from polsweep.data.source import SceneSource

LABELS = np.kron(np.random.default_rng(0).integers(-1, 3, (13, 17)), np.ones((12, 12), np.int16))


def drawn(layout, seed=0, mask=None, **keys):
    settings = SplitSettings(**{"kind": "blocks"} | keys)
    return layout.draw(layout.regions(settings, mask), settings, seed)


def test_distances_by_brute_force():
    layout = PixelLayout(LABELS)
    split = drawn(layout, kind="random", train=0.002, test=0.02)
    train, test = (np.column_stack(np.divmod(items, LABELS.shape[1])) for items in (split.train, split.test))
    assert np.array_equal(layout.geography(split).to_train, abs(test[:, None] - train).max(2).min(1))


def test_random_tiles_are_70_15_15_for_every_seed():
    layout = TileLayout(LABELS, 8)
    split, other = drawn(layout, kind="random"), drawn(layout, 1, kind="random")
    sizes = np.array([len(items) for items in split.parts.values()])
    assert sizes / sizes.sum() == pytest.approx([0.7, 0.15, 0.15], abs=0.01)
    assert np.array_equal(split.test, other.test)
    pixels = np.concatenate([layout.units(items) for items in split.parts.values()])
    assert len(pixels) == len(set(pixels)) == (LABELS[:152, :200] >= 0).sum()


@pytest.mark.parametrize("buffer", [0, 6])
def test_grouped_tiles_stay_together_and_clear_of_a_filter(buffer):
    layout = TileLayout(LABELS, 8)
    split = drawn(layout, buffer=buffer, block_size=32)
    blocks = [{(item // 204 // 32, item % 204 // 32) for item in items} for items in split.parts.values()]
    assert all(one and other and not one & other for one, other in combinations(blocks, 2))
    assert layout.geography(replace(split, test=np.concatenate([split.val, split.test]))).to_train.min() > buffer


def test_a_tile_across_two_regions_of_a_mask_is_dropped():
    mask = np.where(np.arange(204) < 100, 1, 3) * np.ones((156, 1), np.uint8)
    split = drawn(TileLayout(LABELS, 8), mask=mask, kind="mask", path="m.png")
    assert (split.train % 204).max() == 88
    assert (split.test % 204).min() == 104


def assert_no_overlap(images):
    split = drawn(ImageLayout(images))
    for one, other in combinations(split.parts.values(), 2):
        is_near = abs(images.positions[one][:, None] - images.positions[other]).max(2) < images.shape[0]
        assert len(one) and len(other)
        assert not (is_near & (images.scenes[one][:, None] == images.scenes[other])).any()
    return split


def test_overlapping_patches_never_straddle_parts(tmp_path):
    assert_no_overlap(load_images(SceneSource(path=write_patches(tmp_path))))


def test_real_patches_leak_under_a_random_split_only(real_data):
    images = load_images(SceneSource(path=real_data / "s1-patches"))
    assert len(set(images.labels[assert_no_overlap(images).test])) == 8
    split = drawn(ImageLayout(images), kind="random")
    assert np.mean(ImageLayout(images).geography(split).to_train < 64) > 0.5
