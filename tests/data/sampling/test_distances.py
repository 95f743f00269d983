"""Work by windows and on labelled pixels alone gives what SciPy gives on whole maps."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from polsweep.data.canvas import Canvas, portions
from polsweep.data.sampling import distances as module
from polsweep.data.sampling.distances import FAR, distances, nearest
from polsweep.data.sampling.fields import connected_fields
from polsweep.data.sampling.splits import representative_sample, sample_by_class

SHAPES = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=3)


def marked(shapes, seed, share):
    """A canvas, the flat indices of all its scenes' pixels, and a map of some in clumps."""
    canvas, generator = Canvas.of(shapes, "abc"[: len(shapes)]), np.random.default_rng(seed)
    is_scene = np.zeros(canvas.shape, bool)
    for window in canvas.windows:
        is_scene[window] = True
    clumps = ndimage.binary_dilation(generator.random(canvas.shape) < share, iterations=1 + seed % 3)
    return canvas, np.flatnonzero(is_scene), clumps & is_scene


@given(SHAPES, st.integers(0, 99), st.sampled_from([0.002, 0.03]), st.sampled_from([0, 2, 9, FAR - 1]), st.booleans())
def test_distances_are_those_of_each_scenes_own_transform(shapes, seed, share, limit, by_tree):
    canvas, pixels, others = marked(shapes, seed, share)
    expected = np.full(canvas.shape, FAR)
    for window in canvas.windows:
        if others[window].any():
            expected[window] = ndimage.distance_transform_cdt(~others[window])
    expected[expected > limit] = FAR
    pixels = np.random.default_rng(seed).permutation(pixels)
    with patch.multiple(module, _WINDOW_SIDE=7, _WIDEST_MARGIN=3, _PIXELS_OF_A_QUERY=0 if by_tree else 64):
        found = distances(canvas, pixels, np.flatnonzero(others)[::-1], limit)
    np.testing.assert_array_equal(found, expected.ravel()[pixels])


@given(SHAPES, st.integers(0, 99), st.sampled_from([0.004, 0.05]))
def test_the_nearest_pixel_is_scipys_even_in_a_tie(shapes, seed, share):
    canvas, pixels, others = marked(shapes, seed, share)
    others[0, 0], expected = True, np.full(canvas.shape, -1)
    for number, window in enumerate(canvas.windows):
        if others[window].any():
            places = ndimage.distance_transform_edt(~others[window], return_distances=False, return_indices=True)
            expected[window] = canvas.pixels_at(number, *places)
    np.testing.assert_array_equal(nearest(canvas, pixels, np.flatnonzero(others)), expected.ravel()[pixels])


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 99))
def test_fields_are_scipys_connected_regions_in_its_order(height, width, seed):
    labels = np.random.default_rng(seed).integers(-1 - seed % 3, 3, (height, width)).clip(min=-1)
    labels[0, 0], expected = 1, np.full(labels.shape, -1)
    for label in range(3):
        numbers = ndimage.label(labels == label, np.ones((3, 3)))[0]
        expected[numbers > 0] = numbers[numbers > 0] + expected.max()
    pixels = np.flatnonzero(labels >= 0)
    np.testing.assert_array_equal(connected_fields(pixels, labels.ravel()[pixels], width), expected[labels >= 0])


@given(st.integers(0, 99), st.integers(0, 150))
def test_samples_drawn_in_portions_are_those_of_one_whole_draw(seed, count):
    generator = np.random.default_rng(seed)
    labels, pool = generator.choice(4, 500, p=[0.6, 0.3, 0, 0.1]), np.flatnonzero(generator.random(500) < 0.4)
    ranks = np.random.default_rng([seed]).random(500, np.float32)
    shuffled = pool[np.lexsort((ranks[pool], labels[pool]))]
    classes, sizes = labels[shuffled], np.bincount(labels[pool])
    place, quota = np.arange(len(pool)) - np.searchsorted(classes, classes), np.array([count, 3, 2, 0])
    spread = (place + np.random.default_rng([seed, 1]).random(len(sizes))[classes]) / sizes[classes]
    with patch("polsweep.data.sampling.splits.portions", lambda total: portions(total, 64)):
        assert sample_by_class(labels, pool, quota, [seed]).tolist() == sorted(shuffled[place < quota[classes]])
        assert representative_sample(labels, pool, count, [seed]).tolist() == sorted(shuffled[spread.argsort()[:count]])
