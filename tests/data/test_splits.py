import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polsweep.data.labelled import load_labelled_scene
from polsweep.data.labels import read_integer_map
from polsweep.data.layouts import PixelLayout
from polsweep.data.patches import gather_patches
from polsweep.data.source import SceneSource
from polsweep.data.splits import SplitSettings, pixel_split
from polsweep.training.settings import RunSettings


def fields(seed, side=90):
    return np.kron(np.random.default_rng(seed).integers(-1, 4, (side // 6, side // 6)), np.ones((6, 6), np.int16))


def touched(pixels, shape, size):
    places = torch.arange(shape[0] * shape[1]).view(*shape, 1)
    return set(gather_patches(places, torch.from_numpy(pixels), size).unique().tolist())


@given(st.integers(0, 1000), st.integers(2, 9))
def test_block_patches_of_different_parts_share_no_pixel(seed, size):
    labels = fields(seed)
    reach = RunSettings(data={"simulate": {}, "patch_size": size}, model={"blocks": 1}).reach
    settings = SplitSettings(train=1, val=1, seed=seed, buffer=reach)
    split = pixel_split(labels, PixelLayout(labels).regions(settings, None), settings, seed)
    train, val, test = (touched(pixels, labels.shape, size) for pixels in (split.train, split.val, split.test))
    assert train and val and test
    assert not (train & val or train & test or val & test)


@pytest.mark.parametrize("kind", ["random", "blocks"])
def test_seeds_draw_training_pixels_and_leave_validation_alone(kind):
    labels, settings = fields(0), SplitSettings(kind=kind, train=0.05)
    regions = PixelLayout(labels).regions(settings, None) if kind == "blocks" else None
    first, again, other = (pixel_split(labels, regions, settings, seed) for seed in (0, 0, 1))
    assert np.array_equal(first.train, again.train)
    assert not np.array_equal(first.train, other.train)
    assert np.array_equal(first.val, other.val)
    assert np.array_equal(np.bincount(labels.ravel()[first.train]), np.round(0.05 * np.bincount(labels[labels >= 0])))


@given(st.floats(0.0001, 0.9), st.integers(0, 99))
def test_random_split_uses_each_labelled_pixel_once_and_trains_on_every_class(share, seed):
    labels = fields(seed)
    labels[0, 0] = 4
    split = pixel_split(labels, None, SplitSettings(kind="random", train=share), seed)
    assert np.array_equal(np.sort(np.concatenate([split.train, split.val, split.test])), np.flatnonzero(labels >= 0))
    assert set(labels.ravel()[split.train]) == set(labels[labels >= 0])


def test_a_mask_is_used_as_given():
    labels = fields(0)
    mask = np.random.default_rng(0).integers(0, 4, labels.shape)
    split = pixel_split(labels, mask, SplitSettings(kind="mask", path="m.png", val=1), 0)
    for region, pixels in enumerate([split.train, split.val, split.test], 1):
        assert np.array_equal(pixels, np.flatnonzero((mask == region) & (labels >= 0)))


def test_flevoland_blocks_train_on_every_class_and_test_nearly_all(real_data):
    labels = load_labelled_scene(SceneSource(name="flevoland")).labels
    settings = SplitSettings(train=0.01, buffer=16)
    split = pixel_split(labels, PixelLayout(labels).regions(settings, None), settings, 0)
    assert len(set(labels.ravel()[split.train])) == 15
    assert len(set(labels.ravel()[split.test])) >= 14
    mask = read_integer_map(real_data / "flevoland/blocks.png")
    fixed = pixel_split(labels, mask, SplitSettings(kind="mask", path="m.png", train=0.01), 0)
    assert abs(len(fixed.train) - 2078) < 8
    assert (mask.ravel()[fixed.train] == 1).all()
