"""From a job's `data:` keys to the scene that training gets."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import miniatures as m
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.opening import open_source
from polsweep.data.preprocessing import preprocess, read_by_tiles
from polsweep.data.scene import Scene
from polsweep.data.source import Preprocessing, SceneSource
from polsweep.errors import InputError
from polsweep.polarimetry.filters import refined_lee

S = m.random_scattering((12, 10))
S[0, 0] = 0
T = m.packed(m.coherency(S))
NUMBERS = np.repeat([5, 9, 20], 40).reshape(12, 10)


@pytest.fixture
def keys(tmp_path):
    return {"path": m.t3_folder(tmp_path / "T3", S, extra=m.MAP_INFO), "labels": m.npy(tmp_path / "gt.npy", NUMBERS)}


def load(keys, **more):
    return load_labelled_scene(SceneSource(**keys | more))


def test_no_data_pixels_lose_their_labels(keys, tmp_path):
    scene = load(keys, mask=m.npy(tmp_path / "mask.npy", NUMBERS != 9), classes={20: "sea"})
    valid = (NUMBERS != 9) & S.any(-1)
    np.testing.assert_array_equal(scene.labels, np.where(valid, NUMBERS == 20, -1))
    np.testing.assert_array_equal(np.isnan(scene.values[:, :]).all(-1), ~valid)
    assert [(entry.value, entry.name) for entry in scene.classes] == [(5, "class 5"), (20, "sea")]
    assert (scene.values[:, :].dtype, scene.labels.dtype, scene.values[:, :].flags.c_contiguous) == (
        np.complex64,
        np.int16,
        True,
    )


def test_labels_may_cover_the_scene_or_the_crop(keys, tmp_path):
    crop = {"rows": [2, 7], "columns": [1, 9]}
    scene = load(keys, crop=crop)
    np.testing.assert_allclose(scene.values[:, :], T[2:7, 1:9], rtol=1e-6)
    assert load(keys, crop=crop, labels=m.npy(tmp_path / "part.npy", NUMBERS[2:7, 1:9])).digest == scene.digest


def test_multilooking_averages_valid_matrices_and_keeps_labels_that_agree(keys, tmp_path):
    scene = load(keys, path=m.s2_folder(tmp_path / "S2", S), multilook=[3, 4])
    assert (scene.basis, scene.labels.tolist()) == ("T3", [[0, 0], [-1, -1], [-1, -1], [1, 1]])
    np.testing.assert_allclose(scene.values[:, :][0, 0], T[:3, :4].sum((0, 1)) / 11, rtol=1e-5)
    np.testing.assert_allclose(scene.values[:, :][3, 1], T[9:, 4:8].mean((0, 1)), rtol=1e-5)


def test_crop_and_multilook_move_the_map_grid(keys):
    source = SceneSource(**keys, crop={"rows": [2, 12], "columns": [1, 9]}, multilook=[5, 2])
    assert preprocess(open_source(source).scene, source).georeference().transform == (20, 0, 500_010, 0, -50, 5_799_980)


def test_a_filter_and_dual_pol_are_job_options(keys):
    scene = load(keys, filter={"kind": "refined-lee", "window": 5, "looks": 2})
    np.testing.assert_array_equal(scene.values[:, :], refined_lee(torch.from_numpy(load(keys).values[:, :]), 5, 2))
    dual = load(keys, dual_pol="hh,vv")
    assert dual.basis == "C2"
    np.testing.assert_allclose(dual.values[:, :][1:], m.packed(m.outer(S[1:, :, 0], S[1:, :, 3])), atol=1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    tile=st.tuples(st.integers(2, 12), st.integers(3, 10)),
    multilook=st.tuples(st.integers(1, 3), st.integers(1, 2)),
    kind=st.sampled_from(["boxcar", "refined-lee"]),
    window=st.sampled_from([5, 7, 11]),
)
def test_tiles_leave_no_seams(tile, multilook, kind, window):
    scene = preprocess(
        Scene.from_array(S, "S2"), Preprocessing(multilook=multilook, filter={"kind": kind, "window": window})
    )
    np.testing.assert_allclose(read_by_tiles(scene, tile), scene.read(), atol=1e-6 * np.abs(T).max())


def test_the_digest_follows_content_and_not_places_or_names(keys, tmp_path):
    digest = load(keys).digest
    assert load(keys, path=m.t3_folder(tmp_path / "copy", S, order=">"), classes={5: "sea"}).digest == digest
    changes = [
        {"path": m.t3_folder(tmp_path / "other", S[::-1])},
        {"labels": m.npy(tmp_path / "flipped.npy", NUMBERS[::-1])},
        {"labels": m.npy(tmp_path / "renumbered.npy", NUMBERS + 1)},
        {"filter": "boxcar"},
        {"unlabelled": 9},
    ]
    assert len({digest, *(load(keys, **change).digest for change in changes)}) == 1 + len(changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"labels": m.npy(d / "a.npy", NUMBERS[1:])}, "a.npy is 11 × 10 .* the scene is 12 × 10"),
        (lambda d: {"labels": m.npy(d / "a.npy", NUMBERS.T)}, "transposed"),
        (lambda d: {"labels": m.geotiff(d / "a.tif", [np.uint8(NUMBERS)], crs="EPSG:32632")}, "does not overlap"),
        (lambda d: {"mask": m.npy(d / "a.npy", NUMBERS[1:])}, "a.npy is 11 × 10"),
        (lambda d: {"labels": None}, "has no labels"),
        (lambda d: {"crop": {"rows": [0, 4]}}, "marks 1 class"),
        (lambda d: {"crop": {"rows": [0, 13]}}, "reaches outside"),
        (lambda d: {"multilook": 11}, "leaves nothing"),
        (lambda d: {"path": m.npy(d / "HH.npy", S[..., 0])}, "one polarisation"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(keys, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load(keys, **change(tmp_path))


def test_a_scene_too_large_for_memory_is_refused(keys, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10_000))
    with pytest.raises(InputError, match="'crop' or 'multilook'"):
        load(keys)


def test_a_source_round_trips_and_takes_paths_from_its_job(tmp_path):
    given_keys = {"path": "a.tif", "labels": "~/gt.png", "bands": "HH, VV", "filter": "refined-lee", "multilook": 2}
    given_keys |= {"classes": ["sea", {"colour": "#AABBCC"}], "crop": {"rows": [1, 5]}, "unlabelled": "#FFFFFF"}
    source = SceneSource.model_validate(given_keys, context={"base": tmp_path})
    assert (source.path, source.labels.parent) == (tmp_path / "a.tif", tmp_path.home())
    assert (source.bands, source.filter_radius, source.classes[1].name) == (("HH", "VV"), 3, "sea")
    assert SceneSource.model_validate_json(source.model_dump_json()) == source
    assert Preprocessing(**source.preprocessing()) == Preprocessing(filter="refined-lee", multilook=2)


@pytest.mark.parametrize(
    ("given_keys", "message"),
    [
        ({}, "exactly one"),
        ({"name": "flevoland", "path": "a"}, "got name and path"),
        ({"name": "flevolant"}, "Did you mean 'flevoland'"),
        ({"path": "a", "filter": {"window": 4}}, "must be odd"),
        ({"path": "a", "filter": {"kind": "refined-lee", "window": 3}}, "window among"),
        ({"path": "a", "crop": {"rows": [5, 5]}}, "is empty"),
        ({"simulate": {"basis": "S2", "looks": 4}}, "one look"),
        ({"simulate": {}, "labels": "a"}, "its own labels"),
    ],
)
def test_impossible_keys_are_refused(given_keys, message):
    with pytest.raises(ValidationError, match=message):
        SceneSource(**given_keys)


def test_plain_t3_scenes_load_no_heavy_library(keys):
    script = (
        "import sys; from polsweep.data.labelled import SceneSource, load_labelled_scene as load\n"
        "load(SceneSource(simulate={})); load(SceneSource(path=sys.argv[1], labels=sys.argv[2]))\n"
        "print(*{'torch', 'scipy', 'rasterio', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *keys.values()], text=True).strip() == ""
