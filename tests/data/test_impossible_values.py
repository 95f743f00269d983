"""Fills that no header declares are no data, decibels are refused, and real measurements are left alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import miniatures as m
from polsweep.data.collections.folders import open_collection
from polsweep.data.products.maps import MapLayout, write_map
from polsweep.data.readers import read_scene
from polsweep.data.scene import Scene
from polsweep.errors import InputError

S = m.random_scattering() / 4000
HOLE = np.zeros(S.shape[:2], bool)
HOLE[2:5, 1:3] = True
T_IMAGES = m.real_elements(m.coherency(S), "T")
POWERS = ("T11", "T22", "T33")


def filled(images, value, only=None):
    return {name: np.where(HOLE & (name in (only or images)), value, image) for name, image in images.items()}


def mat(file, arrays):
    savemat(file, arrays)
    return file


WRITERS = {
    "T3": lambda d, fill: m.polsarpro(d, filled(T_IMAGES, fill)),
    "T3, powers only": lambda d, fill: m.polsarpro(d, filled(T_IMAGES, fill, POWERS)),
    "T3, one power": lambda d, fill: m.polsarpro(d, filled(T_IMAGES, fill, ["T22"])),
    "T3, one part": lambda d, fill: m.polsarpro(d, filled(T_IMAGES, fill, ["T13_imag"])),
    "T2": lambda d, fill: mat(d / "a.mat", filled({k: v for k, v in T_IMAGES.items() if "3" not in k}, fill)),
    "cross products": lambda d, fill: m.nisar_gcov(d / "a.h5", filled(m.symmetrised_products(S), fill)),
    "S2": lambda d, fill: m.s2_folder(d, np.where(HOLE[..., None], np.complex64(fill), S)),
    "S2, I and Q": lambda d, fill: mat(d / "a.mat", filled(m.in_phase_and_quadrature(S), fill)),
    "S2, one channel": lambda d, fill: mat(d / "a.mat", filled(m.by_name(S), fill, ["VH"])),
    "dual-pol S2": lambda d, fill: mat(d / "a.mat", filled({"VV": S[..., 3], "VH": S[..., 2]}, fill)),
}


def assert_hole(path):
    np.testing.assert_array_equal(np.isnan(read_scene(path).read()).all(-1), HOLE)


@pytest.mark.parametrize("name", WRITERS)
def test_an_undeclared_fill_is_no_data(name, tmp_path_factory):
    for fill in (-9999, 9999, -32768, 65535, 1e20, -3.4e38, 9.96921e36):
        assert_hole(WRITERS[name](tmp_path_factory.mktemp("scene"), np.float32(fill)))


@pytest.mark.parametrize("name", ["T3", "cross products", "S2", "S2, I and Q"])
def test_a_quad_pol_fill_may_be_any_unusual_number(name, tmp_path_factory):
    for fill in (-1, -99.5, 255, 12345):
        assert_hole(WRITERS[name](tmp_path_factory.mktemp("scene"), np.float32(fill)))


def test_a_fill_in_patches_is_no_data(tmp_path):
    for name in ("sea", "town"):
        m.npy(tmp_path / name / "0.npy", np.where(HOLE, -9999, S[..., 0]))
    np.testing.assert_array_equal(np.isnan(open_collection(tmp_path).read([1])[0, ..., 0]), HOLE)


def decibels(images, only):
    return images | {name: 10 * np.log10(abs(images[name])) for name in only}


UNCALIBRATED = m.real_elements(m.coherency(S * 4000), "T")


@pytest.mark.parametrize(
    "images",
    [
        decibels(T_IMAGES, POWERS),
        decibels(T_IMAGES, ["T33"]),
        decibels(T_IMAGES, T_IMAGES),
        filled(decibels(T_IMAGES, POWERS), np.float32(-9999)),
        decibels(UNCALIBRATED, POWERS),
        decibels(UNCALIBRATED, UNCALIBRATED),
        {name: 20 * np.log10(S[..., index]) for index, name in enumerate(["s11", "s12", "s21", "s22"])},
    ],
)
def test_decibels_are_refused(images, tmp_path):
    with pytest.raises(InputError, match="decibels"):
        read_scene(m.polsarpro(tmp_path, images))


def test_a_poor_reconstruction_can_still_be_read(tmp_path):
    values = m.packed(m.coherency(S)) * [1, 1, 1, 5, 5, 5]
    scene = Scene.from_array(values, "T3")
    layout = MapLayout(scene.channels, "complex64", basis="T3")
    write_map(tmp_path / "a.tif", scene, layout, lambda *window: scene.read(*window).transpose(2, 0, 1))
    np.testing.assert_allclose(read_scene(tmp_path / "a.tif").read(), values, rtol=1e-6)


def test_decibels_are_found_in_a_narrow_swath_of_a_large_scene(tmp_path):
    strip = {name: np.tile(image, (30, 6)) for name, image in decibels(T_IMAGES, POWERS).items()}
    with pytest.raises(InputError, match=r"T11 .* decibels"):
        read_scene(m.polsarpro(tmp_path, {name: np.pad(image, ((0, 0), (300, 0))) for name, image in strip.items()}))


@pytest.mark.parametrize("scale", [1e-10, 1, 1e7, 1e16])
def test_a_power_made_negative_by_noise_subtraction_stays_data(scale, tmp_path):
    matrices = m.coherency(m.random_scattering((40, 40 * 16)) / 4000).reshape(40, 40, 16, 3, 3).mean(2)
    matrices[:10, :, 2, 2] -= matrices[..., 2, 2].mean()
    values = read_scene(m.polsarpro(tmp_path, m.real_elements(matrices * scale, "T"))).read()
    assert np.isfinite(values).all()
    assert (values[..., 2].real < 0).mean() > 0.1


@given(st.integers(0, 1000), st.sampled_from([2, 30, 3000]))
def test_whole_number_samples_that_agree_by_chance_stay_data(tmp_path_factory, seed, spread):
    samples = np.random.default_rng(seed).normal(0, spread, (60, 60, 2, 2)).round() @ [1, 1j]
    samples[0, :3, 0] = [32767 + 32767j, -32768 + 5j, 9999 + 7j]
    samples[0, :3, 1] = 5000 - 1000j  # Beside nothing at all, a saturated sample would rightly pass for a fill.
    folder = tmp_path_factory.mktemp("scene")
    s2 = read_scene(m.npy(folder / "a.npy", samples), ["VV", "VH"])
    c2 = read_scene(m.npy(folder / "C2.npy", m.outer(samples[..., 0], samples[..., 1])))
    for scene in (s2, c2):
        np.testing.assert_array_equal(np.isfinite(scene.read()).all(-1), samples.any(-1))
