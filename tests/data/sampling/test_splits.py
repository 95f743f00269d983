import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polsweep.config.settings import RunSettings
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.labels import read_integer_map
from polsweep.data.sampling.layouts import PixelLayout
from polsweep.data.sampling.patches import gather_patches
from polsweep.data.sampling.splits import SplitSettings, pixel_split, tile_split
from polsweep.data.source import SceneSource
from polsweep.training.controls import nearest_label


def fields(seed, side=90):
    return np.kron(np.random.default_rng(seed).integers(-1, 4, (side // 6, side // 6)), np.ones((6, 6), np.int16))


def touched(pixels, shape, size):
    places = torch.arange(shape[0] * shape[1]).view(*shape, 1)
    return set(gather_patches(places, torch.from_numpy(pixels), size).unique().tolist())


@given(st.integers(0, 1000), st.integers(2, 9))
def test_block_patches_of_different_parts_share_no_pixel(seed, size):
    labels = fields(seed)
    reach = RunSettings(data={"simulate": {}, "patch_size": size}, model={"blocks": 1}).reach
    settings = SplitSettings(kind="blocks", train=1, val=1, seed=seed, buffer=reach)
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
    settings = SplitSettings(kind="blocks", train=0.01, buffer=16)
    split = pixel_split(labels, PixelLayout(labels).regions(settings, None), settings, 0)
    assert len(set(labels.ravel()[split.train])) == 15
    assert len(set(labels.ravel()[split.test])) >= 14
    mask = read_integer_map(real_data / "flevoland/blocks.png")
    fixed = pixel_split(labels, mask, SplitSettings(kind="mask", path="m.png", train=0.01), 0)
    assert abs(len(fixed.train) - 2078) < 8
    assert (mask.ravel()[fixed.train] == 1).all()


def skewed_regions(labels):
    """Regions whose mix of classes is far from the scene's."""
    chances = np.random.default_rng(0).random(labels.shape)
    return np.where(chances < 0.2, 1, np.where((chances < 0.9) == (labels < 2), 2, 3))


@given(st.integers(0, 999), st.floats(0.001, 0.1), st.sampled_from([None, 0.05, 0.5]))
def test_samples_hold_each_class_in_its_share_of_the_region(seed, share, scale):
    labels = fields(seed)
    regions = skewed_regions(labels)
    settings = SplitSettings(kind="mask", path="m.png", val=share, test=share, scale=scale, seed=seed)
    split = pixel_split(labels, regions, settings, 0)
    for region, pixels in ((2, split.val), (3, split.test)):
        whole = np.bincount(labels[(regions == region) & (labels >= 0)], minlength=4)
        assert len(pixels) == pytest.approx(share * (labels >= 0).sum() * (scale or 1), abs=1.5)
        expected = len(pixels) * whole / whole.sum()
        np.testing.assert_allclose(np.bincount(labels.ravel()[pixels], minlength=4), expected, atol=2)


def test_a_sample_of_a_few_tiles_does_not_favour_rare_classes():
    labels, regions = np.repeat([0, 1, 2, 0, 1, 2], [1, 1, 1, 36, 2, 2]), np.repeat([1, 3], [3, 40])
    samples = [
        tile_split(labels, regions, SplitSettings(kind="blocks", scale=0.1, seed=seed), 0).test for seed in range(400)
    ]
    assert np.mean(labels[np.concatenate(samples)] == 0) == pytest.approx(0.9, abs=0.03)


def test_a_larger_test_sample_holds_the_smaller_one():
    labels = fields(0)
    small, large = (
        pixel_split(labels, skewed_regions(labels), SplitSettings(kind="blocks", test=share), 0).test
        for share in (0.02, 0.1)
    )
    assert set(small) < set(large)


def test_a_tenth_of_flevoland_estimates_the_score_on_the_whole_test_region(real_data):
    scene = load_labelled_scene(SceneSource(name="flevoland"))
    scores = []
    for share in (None, 0.1):
        settings = SplitSettings(kind="blocks", train=0.01, val=share or 1, test=share, buffer=30)
        split = pixel_split(scene.labels, PixelLayout(scene.labels).regions(settings, None), settings, 0)
        parts = (split.val, split.test)
        scores.append([np.mean(nearest_label(scene, split.train, part) == scene.labels.flat[part]) for part in parts])
    np.testing.assert_allclose(*scores, atol=0.01)
