"""Powers without phase, as Sentinel-1 GRD and its exports hold them."""

import numpy as np
import pytest

import miniatures as m
from polsweep.data.readers import read_layers, read_scene
from polsweep.errors import InputError

NUMBERS = np.random.default_rng(0).integers(20, 400, (2, 13, 9)).astype(np.uint16)
NUMBERS[:, 0, :2] = [[255, 99], [255, 99]]
VV, VH = POWERS = (NUMBERS / 500).astype(np.float32) ** 2
DB_VV, DB_VH = DECIBELS = 10 * np.log10(POWERS)
GRD = "measurement/s1a-iw-grd-{}-20240501t055033-20240501t055058-053672-0684c1-00{}.tiff"

PRODUCTS = {
    "a file for each": (lambda d: m.geotiffs(d, {"VV": VV, "VH": VH}, "S1A_RTC_{}.tif"), {}),
    "VH first, beside an angle": (lambda d: m.geotiff(d / "a.tif", [VH, VV, VV + 30], ["VH", "VV", "angle"]), {}),
    "declared dB": (lambda d: m.geotiff(d / "a.tif", DECIBELS, ["VV", "VH"]), {"units": "db"}),
    "dB by name": (lambda d: m.geotiff(d / "a.tif", DECIBELS, ["Sigma0_VV_db", "Sigma0_VH_db"]), {}),
    "an array": (lambda d: m.npy(d / "a.npy", np.dstack(POWERS)), {"bands": ["VV", "VH"]}),
    "SNAP, in both units": (
        lambda d: m.dimap(d, {"Sigma0_VH": VH, "Sigma0_VV": VV, "Sigma0_VH_db": DB_VH, "Sigma0_VV_db": DB_VV}),
        {},
    ),
    "SNAP's amplitudes": (lambda d: m.dimap(d, {"Amplitude_VH": VH**0.5, "Amplitude_VV": VV**0.5}), {}),
    "a diagonal GCOV": (lambda d: m.nisar_gcov(d / "a.h5", {"VVVV": VV, "VHVH": VH}), {}),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_form_gives_the_same_linear_powers(tmp_path, name):
    write, keys = PRODUCTS[name]
    scene = read_scene(write(tmp_path), **keys)
    assert (scene.kind, scene.channels, scene.pair) == ("dual-pol intensity", ("VV", "VH"), ("VV", "VH"))
    np.testing.assert_allclose(scene.read(), np.dstack(POWERS), rtol=1e-5)


def test_sentinel_1s_own_numbers_are_amplitudes(tmp_path):
    for number, (name, image) in enumerate(zip(["vv", "vh"], NUMBERS, strict=True), 1):
        m.geotiff(tmp_path / GRD.format(name, number), [image])
    np.testing.assert_array_equal(read_scene(tmp_path).read(), np.dstack(NUMBERS).astype(float) ** 2)


def test_one_polarisation_is_a_scene(tmp_path):
    scene = read_scene(m.geotiff(tmp_path / "Gamma0_VH.tif", [VH]))
    assert (scene.kind, scene.channels, scene.pair) == ("single-pol intensity", ("VH",), None)


@pytest.mark.parametrize("fill", [0, -9999, -99, 255, np.nan, -np.inf, -3.4e38])
def test_a_fill_among_decibels_is_no_data(tmp_path, fill):
    stored = DECIBELS.copy()
    stored[:, 5:] = fill
    values = read_scene(m.geotiff(tmp_path / "a.tif", stored, ["VV", "VH"]), units="db").read()
    assert np.isnan(values[5:]).all()
    np.testing.assert_allclose(values[:5], np.dstack(POWERS)[:5], rtol=1e-5)


@pytest.mark.parametrize(
    ("images", "units", "message"),
    [
        (DECIBELS, None, "VV .* seems to be in decibels.* 'units: db'"),
        (DECIBELS, "amplitude", "seems to be in decibels"),
        (POWERS - np.median(VV), None, "one part of complex samples"),
        (POWERS, "db", "'units: linear'"),
        (POWERS * 1j, "db", "applies to intensities without phase"),
    ],
)
def test_wrong_units_are_refused(tmp_path, images, units, message):
    with pytest.raises(InputError, match=message):
        read_scene(m.geotiff(tmp_path / "a.tif", images, ["VV", "VH"]), units=units)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 2, 1, 3]], ids=["by date", "by channel"])
def test_repeated_channels_are_layers(tmp_path, order):
    images, names = np.stack([*DECIBELS, *(DECIBELS - 10)]), np.array(["VV_db_1", "VH_db_1", "VV_db_2", "VH_db_2"])
    file = m.geotiff(tmp_path / "a.tif", images[order], names[order].tolist())
    first, second = read_layers(file)
    np.testing.assert_allclose([first.read(), 10 * second.read()], [np.dstack(POWERS)] * 2, rtol=1e-5)
    with pytest.raises(InputError, match=r"VV twice .* 'stack' \(--stack\)"):
        read_scene(file)
    with pytest.raises(InputError, match="equally often"):
        read_layers(m.geotiff(tmp_path / "b.tif", images[:3], names[:3].tolist()))
