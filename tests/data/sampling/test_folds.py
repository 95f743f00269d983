import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

from campaigns import write_patches
from polsweep.data.collections.images import load_images
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.sampling.folds import Folds
from polsweep.data.sampling.image_layouts import ImageLayout
from polsweep.data.sampling.layouts import PixelLayout, TileLayout
from polsweep.data.sampling.splits import SplitSettings
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from tiers import one_in


def patchwork(seed, side=90, classes=4):
    """Square fields of 5 pixels, one pixel apart."""
    cells = np.random.default_rng(seed).integers(-1, classes, (side // 6, side // 6))
    labels = np.kron(cells, np.ones((6, 6), int)).astype(np.int16)
    labels[::6] = labels[:, ::6] = -1
    return labels


def draw(layout, buffer, seed=0, validates=False, **settings):
    settings = SplitSettings(**settings).resolved(buffer, validates)
    folds = Folds(layout, settings)
    return [folds.draw(seed, fold) for fold in settings.fold_numbers]


def distance(labels, ours, theirs):
    places = [np.column_stack(np.divmod(each, labels.shape[1])) for each in (ours, theirs)]
    return KDTree(places[0]).query(places[1], p=np.inf)[0].min()


def classes_of(labels, items):
    return set(labels.ravel()[items].tolist())


@given(st.integers(0, 999), st.integers(0, 8), st.integers(2, 6), st.booleans(), st.sampled_from(["field", "block"]))
def test_each_pixel_is_tested_once_or_validates_and_training_keeps_its_distance(seed, buffer, count, validates, by):
    labels = patchwork(seed, 60)
    splits = draw(PixelLayout(labels), buffer, seed, validates, folds=count, by=by, train=1, val=int(validates))
    tested = np.concatenate([split.test for split in splits])
    assert np.array_equal(np.sort(np.concatenate([tested, splits[0].val])), np.flatnonzero(labels >= 0))
    assert bool(len(splits[0].val)) == validates
    fields = ndimage.label(labels >= 0)[0].ravel()
    for split in splits:
        held = np.concatenate([split.test, split.val])
        assert not len(split.train) or distance(labels, split.train, held) > buffer
        if by == "field":
            assert np.isin(fields, fields[split.test]).sum() == len(split.test)


def test_seeds_lay_the_folds_out_anew_and_leave_validation_alone():
    layout = PixelLayout(patchwork(0))
    first, again, other = (draw(layout, 4, seed, validates=True) for seed in (0, 0, 1))
    assert all(
        np.array_equal(a.test, b.test) and np.array_equal(a.train, b.train) for a, b in zip(first, again, strict=True)
    )
    assert not any(np.array_equal(a.test, b.test) for a in first for b in other)
    assert np.array_equal(first[0].val, other[3].val) and len(classes_of(layout.labels, first[0].val)) == 4


def test_a_search_trains_far_from_validation_and_tests_nothing():
    labels = patchwork(0)
    split = Folds(PixelLayout(labels), SplitSettings(val=1).resolved(5, True)).draw(1000, None)
    assert not len(split.test) and distance(labels, split.train, split.val) > 5


def test_a_class_with_one_field_is_cut_and_a_sea_goes_to_several_folds():
    labels = patchwork(0, 120, classes=3)
    labels[:, :50], labels[5:12, 60:110] = 3, 4
    splits = draw(PixelLayout(labels), 6)
    assert splits[0].cut_classes == (3, 4)
    for split in splits:
        assert classes_of(labels, split.test) <= classes_of(labels, split.train)
        assert 0.1 < len(split.test) / (labels >= 0).sum() < 0.3


def test_sparse_points_are_all_tested_and_all_train():
    generator, labels = np.random.default_rng(0), np.full((700, 900), -1, np.int16)
    points = np.sort(generator.choice(labels.size, 300, replace=False))
    labels.ravel()[points] = generator.integers(0, 6, 300)
    splits = draw(PixelLayout(labels), 30)
    for part in ("train", "test"):
        assert np.array_equal(np.unique(np.concatenate([split.parts[part] for split in splits])), points)


def test_crowded_fields_in_stripes_train_and_test_every_class():
    labels, generator = np.full((400, 420), -1, np.int16), np.random.default_rng(3)
    for stripe in range(3):
        for cell, label in enumerate(generator.permutation(15)):
            top, left = 140 * stripe + 52 * (cell // 8), 52 * (cell % 8)
            labels[top : top + 48, left : left + 48] = label
    for seed in range(3):
        for split in draw(PixelLayout(labels), 30, seed):
            assert len(classes_of(labels, split.train)) == 15


def test_very_many_fields_are_joined_but_never_cut():
    labels = patchwork(0, 300)
    splits = draw(PixelLayout(labels), 6)
    fields = ndimage.label(labels >= 0)[0].ravel()
    assert fields.max() > 1500 and max(split.test_groups.max() for split in splits) < 600
    assert sum(len(np.unique(fields[split.test])) for split in splits) == fields.max()


def test_tiles_and_patches_are_each_tested_once_and_overlap_no_training(tmp_path):
    labels = patchwork(0, 96)
    tiles = TileLayout(labels, 8)
    splits = draw(tiles, 2)
    assert np.array_equal(
        np.sort(np.concatenate([tiles.units(split.test) for split in splits])), np.flatnonzero(labels >= 0)
    )
    for split in splits:
        geography = tiles.geography(split)
        assert geography.to_train.min() > 2 and len(geography.cells) == len(tiles.units(split.test))

    images = load_images(SceneSource(path=write_patches(tmp_path)))
    splits = draw(ImageLayout(images), 0)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(images)))
    assert all(ImageLayout(images).geography(split).to_train.min() >= 16 for split in splits)


def test_too_few_labels_are_refused():
    labels = np.full((20, 20), -1, np.int16)
    labels[0, 0], labels[9, 9], labels[19, 19] = 0, 1, 0
    with pytest.raises(InputError, match=r"Lower split\.folds"):
        draw(PixelLayout(labels), 2)


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("name", one_in(3, ["flevoland", "san-francisco", "smapvex16"]))
def test_real_scenes_train_and_test_every_class(real_data, name, validates):
    source = {"name": name}
    if name == "smapvex16":
        source = {"path": real_data / "smapvex16/2016-07-03", "labels": real_data / "smapvex16/labels.png"}
    scene = load_labelled_scene(SceneSource(**source))
    splits = draw(PixelLayout(scene.labels), 30, validates=validates, train=0.01)
    everything = set(range(len(scene.classes)))
    assert classes_of(scene.labels, np.concatenate([split.test for split in splits])) == everything
    assert all(classes_of(scene.labels, split.train) == everything for split in splits)
