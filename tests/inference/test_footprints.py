"""Training pixels are found in crops and copies, and held to masks that are painted pixel by pixel."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import farms
import miniatures as m
from polsweep.data.geometry.georeference import Georeference
from polsweep.data.opening import open_source
from polsweep.data.scene import Scene
from polsweep.data.source import SceneSource
from polsweep.inference.experience.footprints import Footprint, Ground, SceneLookup

SCATTERING = m.random_scattering((90, 100))
GRID = Georeference("EPSG:32631", (10, 0, 6e5, 0, -10, 58e5))


def crop(values, box, basis="S2", place=None):
    top, left, height, width = box
    whole = replace(Scene.from_array(values, basis), georeference=lambda: place)
    return whole.cropped(slice(top, top + height), slice(left, left + width))


def painted(box, looks, corners, side, margin):
    """The pixels of the whole scene that squares on a crop's multilooked grid read."""
    on_grid = np.zeros((box[2] // looks[0], box[3] // looks[1]), bool)
    for row, column in corners:
        on_grid[max(row - margin, 0) : row + side + margin, max(column - margin, 0) : column + side + margin] = True
    stored, mask = on_grid.repeat(looks[0], 0).repeat(looks[1], 1), np.zeros(SCATTERING.shape[:2], bool)
    mask[box[0] : box[0] + len(stored), box[1] : box[1] + stored.shape[1]] = stored
    return mask


boxes = st.tuples(st.integers(0, 20), st.integers(0, 20), st.integers(50, 70), st.integers(50, 80))
looks = st.tuples(st.integers(1, 3), st.integers(1, 2))


@given(boxes, boxes, looks, looks, st.sampled_from([1, 4]), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_the_overlap_is_that_of_painted_masks(
    theirs, ours, their_looks, our_looks, side, their_margin, our_margin, same
):
    ground = Ground.of(crop(SCATTERING, theirs, place=GRID), their_looks)
    generator = np.random.default_rng(sum(theirs))
    corners = generator.integers(0, np.array(ground.shape) - side + 1, (12, 2))
    footprint = Footprint.restored(Footprint(ground, corners, side, their_margin).stored())
    # A copy is in another basis, is brighter and has no position. Another date has only the position.
    scene = crop(50 * farms.t3_of(SCATTERING), ours, "T3") if same else crop(SCATTERING[::-1], ours, place=GRID)
    places = generator.integers(0, np.array(ours[2:]) // our_looks, (60, 2))
    found = SceneLookup(scene, our_looks).overlap([footprint], places, our_margin)
    for marks, margins in ((found.trained, (0, 0)), (found.near, (their_margin, our_margin))):
        seen = painted(theirs, their_looks, corners, side, margins[0])
        assert marks.tolist() == [(painted(ours, our_looks, [each], 1, margins[1]) & seen).any() for each in places]
    assert found.same_pixels == (same and found.near.any())


def test_neighbouring_crops_share_nothing():
    ground = Ground.of(crop(SCATTERING, (0, 0, 90, 50), place=GRID), (1, 1))
    lookup = SceneLookup(crop(SCATTERING, (0, 50, 90, 50), place=GRID), (1, 1))
    assert not lookup.overlap([Footprint(ground, np.array([[5, 49]]), 1, 9)], np.array([[5, 0]]), 9).near.any()


@pytest.mark.parametrize("name", ["flevoland", "san-francisco"])
def test_small_crops_of_a_real_scene_are_found_and_its_mirror_image_is_not(real_data, name):
    values = open_source(SceneSource(name=name)).scene.read(slice(400), slice(600))
    marks = Ground.of(Scene.from_array(values, "T3"), (1, 1)).landmarks
    for top, left in np.random.default_rng(0).integers(0, 370, (20, 2)).tolist():
        assert marks.offsets_in(crop(values * 1e-3, (top, left, 24, 26), "T3")) == [(top, left)]
    assert marks.offsets_in(Scene.from_array(values[::-1], "T3")) == []
