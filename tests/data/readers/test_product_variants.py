"""Products as SNAP, subsetting services and users' own scripts leave them."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import miniatures as m
from polsweep.data.preprocessing import as_dual_pol, as_matrices
from polsweep.data.products.summary import format_summary, summarise
from polsweep.data.readers import read_scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

S = m.random_scattering()
CHANNELS = m.by_name(S)
HH, HV, VH, VV = CHANNELS.values()
T = m.coherency(S)
T_IMAGES, PRODUCTS = m.real_elements(T, "T"), m.symmetrised_products(S)


def assert_holds(path, matrices, **options):
    values = as_matrices(read_scene(path, **options)).read()
    np.testing.assert_allclose(values, m.packed(matrices), atol=2e-6 * np.abs(matrices).max())


def mat(file, arrays):
    savemat(file, arrays)
    return file


def test_a_sentinel_1_file_brings_the_other_polarisation_of_its_swath(tmp_path):
    images = {"iw1-slc-vh-20230904t063731-001": VH, "iw1-slc-vv-20230904t063731-004": VV}
    images |= {"iw2-slc-vh-20230904t063732-002": HH, "iw2-slc-vv-20230904t063732-005": HV}
    m.geotiffs(tmp_path, images, "s1a-{}.tiff", dtype="complex_int16")
    for file in tmp_path.glob("*iw1*"):
        assert_holds(file, m.outer(VV, VH))
    assert "bursts are read as stored" in format_summary(summarise(SceneSource(path=file)))


def test_numbers_that_count_tiles_keep_scenes_apart(tmp_path):
    m.geotiffs(tmp_path, {"HH-001": HH, "HV-001": HV, "HH-002": VV, "HV-002": VH})
    assert_holds(tmp_path / "HH-001.tif", m.outer(HH, HV))


@pytest.mark.parametrize("is_big", [False, True])
def test_a_snap_geotiff_names_its_bands_and_its_no_data_value(is_big, tmp_path):
    images = {name: np.pad(image, ((2, 0), (0, 0)), constant_values=0.5) for name, image in T_IMAGES.items()}
    file = m.snap_geotiff(tmp_path / "a.tif", {"span": None} | images, no_data=0.5, is_big=is_big)
    for bands in (None, list(images)):
        values = read_scene(file, bands).read()
        assert np.isnan(values[:2]).all()
        np.testing.assert_allclose(values[2:], m.packed(T), rtol=1e-6)


def test_a_snap_geotiffs_derived_bands_are_passed_over(tmp_path):
    derived = {"Intensity_HH": abs(HH) ** 2, "Phase_HH": np.angle(HH), "Sigma0_HH": abs(HH), "elevation": abs(VV)}
    assert_holds(m.snap_geotiff(tmp_path / "a.tif", m.in_phase_and_quadrature(S) | derived), T)


@pytest.mark.parametrize(
    ("first", "second", "pair"), [(VH / 3, VV, ("VH", "VV")), (VV, VH / 3, ("VV", "VH")), (VV, VH, None)]
)
def test_snaps_vv_and_vh_are_told_apart_by_their_power(first, second, pair, tmp_path):
    file = m.snap_geotiff(tmp_path / "a.tif", m.real_elements(m.outer(first, second), "C"), polarisations=["VH", "VV"])
    assert read_scene(file).pair == pair
    if pair:
        converted = as_dual_pol(read_scene(file), "VV-VH").read()
        np.testing.assert_allclose(converted, m.packed(m.outer(VV, VH / 3)), rtol=1e-5)


def test_powers_tagged_with_their_polarisation_give_the_pair(tmp_path):
    images = m.real_elements(m.outer(VH, VV), "C")
    images["C11_VH"], images["C22_VV"] = images.pop("C11"), images.pop("C22")
    assert read_scene(m.dimap(tmp_path, images)).pair == ("VH", "VV")


def spelled(pattern):
    return {pattern.format(term[:2], term[2:]).lower(): image for term, image in PRODUCTS.items()}


def in_parts(images):
    parts = {"real": np.real, "imag": np.imag}
    complex_parts = {f"{name}_{key}": part(image) for name, image in images.items() for key, part in parts.items()}
    return {name: image for name, image in complex_parts.items() if image.any()}


@pytest.mark.parametrize(
    "writer",
    [
        lambda d: mat(d / "a.mat", spelled("{}_{}")),
        lambda d: m.matlab_v73(d / "a.mat", PRODUCTS),
        lambda d: mat(d / "a.mat", spelled("S{}S{}")),
        lambda d: m.geotiffs(d, PRODUCTS),
        lambda d: m.geotiffs(d, spelled("{}_{}"), "site_{}.tif") / "site_hh_vv.tif",
        lambda d: m.geotiffs(d, PRODUCTS, "site_L090{}_CX_01.tif"),
        lambda d: m.geotiff(d / "a.tif", in_parts(PRODUCTS).values(), in_parts(PRODUCTS)),
    ],
)
def test_cross_products_give_the_covariance(writer, tmp_path):
    assert_holds(writer(tmp_path), T)


def polar(pattern, magnitude=abs, degrees=False):
    images = {}
    for name, image in CHANNELS.items():
        images |= {pattern[0].format(name): magnitude(image), pattern[1].format(name): np.angle(image, degrees)}
    return images


AMPLITUDE = ("Amplitude_{}", "Phase_{}")


def stack(folder, images):
    return m.geotiff(folder / "a.tif", images.values(), images)


def two_bands_a_file(folder):
    return m.geotiffs(folder, {name: [abs(z), np.angle(z)] for name, z in CHANNELS.items()}, names=["amp", "phase"])


@pytest.mark.parametrize(
    "writer",
    [
        lambda d: stack(d, polar(AMPLITUDE)),
        lambda d: stack(d, polar(AMPLITUDE, degrees=True)),
        lambda d: m.dimap(d, polar(("Intensity_{}", "Phase_{}"), lambda z: abs(z) ** 2)),
        lambda d: m.geotiffs(d, polar(("site_{}_mag", "site_{}_phase_deg"), degrees=True)) / "site_HV_mag.tif",
        lambda d: mat(d / "a.mat", polar(("{}_amp", "{}_pha"))),
        two_bands_a_file,
    ],
)
def test_amplitude_and_phase_give_the_samples(writer, tmp_path):
    np.testing.assert_allclose(read_scene(writer(tmp_path)).read(), S, rtol=1e-5)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (polar(AMPLITUDE, lambda z: 20 * np.log10(abs(z) / 4000)), "decibels"),
        ({name: 10 * image for name, image in polar(AMPLITUDE).items()}, "neither in radians nor in degrees"),
    ],
)
def test_amplitude_and_phase_in_other_units_are_refused(images, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_scene(stack(tmp_path, images))


def test_t2_gives_the_covariance_of_hh_and_vv(tmp_path):
    t2 = m.outer(HH + VV, HH - VV) / 2
    folder = m.polsarpro(tmp_path / "T2", m.real_elements(t2, "T"), polar_type="pp3")
    for path in (folder, m.npy(tmp_path / "site_T2.npy", t2)):
        assert_holds(path, m.outer(HH, VV))
        assert read_scene(path).pair == ("HH", "VV")
    with pytest.raises(InputError, match="lacks T13, T23 and T33"):
        read_scene(m.polsarpro(tmp_path / "T3", m.real_elements(t2, "T")))


def test_the_beams_of_an_alos_2_product_share_a_leader(tmp_path):
    for beam, scattering in (("F1", S), ("F2", S[::-1])):
        for file in m.ceos(tmp_path, scattering).glob("IMG*A"):
            file.rename(f"{file}-{beam}")
        if beam == "F1":
            assert_holds(tmp_path, T)
    assert_holds(tmp_path / f"IMG-HV-{m.CEOS_PRODUCT}-F2", T[::-1])
    with pytest.raises(InputError, match="several beams"):
        read_scene(tmp_path / f"LED-{m.CEOS_PRODUCT}")


def test_nisar_gslc(tmp_path):
    mask = np.ones(HH.shape, np.uint8)
    mask[0], mask[1] = 255, 0
    scene = read_scene(m.nisar_gslc(tmp_path / "a.h5", CHANNELS, mask))
    assert np.isnan(scene.read()[:2]).all()
    np.testing.assert_array_equal(scene.read()[2:], S[2:])
    assert scene.georeference().transform == tuple(m.GRID)[:6]


def without(file, *names):
    with h5py.File(file, "r+") as root:
        paths = []
        root.visit(paths.append)
        for path in paths:
            if path.endswith(names):
                del root[path]
    return file


def test_a_nisar_subset_is_read_for_the_polarisations_that_it_holds(tmp_path):
    terms = m.products(CHANNELS, list(PRODUCTS))
    gcov = without(m.nisar_gcov(tmp_path / "b.h5", terms), "VV")
    for file in (without(m.nisar_rslc(tmp_path / "a.h5", CHANNELS), "VH", "VV"), gcov):
        assert_holds(file, m.outer(HH, HV))
        assert "but does not hold them" in format_summary(summarise(SceneSource(path=file)))


@pytest.mark.parametrize("name", ["coordinateX", "epsg", "frequencyA/slantRange", "xCoordinates"])
def test_a_nisar_subset_without_coordinates_has_no_position(name, tmp_path):
    file = tmp_path / "a.h5"
    without(m.nisar_gcov(file, PRODUCTS) if name == "xCoordinates" else m.nisar_rslc(file, CHANNELS), name)
    assert_holds(file, T)
    assert read_scene(file).georeference() is None


@pytest.mark.parametrize(
    "write_other",
    [
        lambda d: m.geotiff(d / "site_HH_HV_VH_VV.tif", list(CHANNELS.values())[::-1], m.POLARISATIONS),
        lambda d: m.geotiff(d / "site_HH_HV.tif", [VV, VH]),
        lambda d: m.geotiff(d / "site_VV.tif", CHANNELS.values()),
        lambda d: m.geotiff(d / "site_T11.tif", [T_IMAGES["T11"]]),
    ],
)
def test_a_channels_file_ignores_an_unrelated_stack_beside_it(write_other, tmp_path):
    write_other(m.geotiffs(tmp_path, {"HH": HH, "HV": HV}, "site_{}.tif"))
    assert_holds(tmp_path / "site_HH.tif", m.outer(HH, HV))


def test_a_channels_array_ignores_an_unrelated_stack_beside_it(tmp_path):
    m.npy(tmp_path / "HH_HV_VV.npy", S[..., :3])
    m.npy(tmp_path / "HV.npy", HV)
    assert_holds(m.npy(tmp_path / "HH.npy", HH), m.outer(HH, HV))


def test_exports_beside_a_product_and_words_in_its_name_change_nothing(tmp_path):
    exports = {"HHHH": abs(HH), "T12_mod": abs(HH), "T12_pha": np.angle(HH), "VV_amp": abs(VV)}
    assert_holds(m.geotiffs(tmp_path / "a", T_IMAGES | exports), T)
    assert_holds(m.geotiffs(tmp_path / "b", T_IMAGES, "power_plant_phase_1_{}.tif"), T)
    m.nisar_gcov(m.geotiffs(tmp_path / "c", {"HHHH": abs(HH)}) / "a.h5", PRODUCTS)
    assert_holds(tmp_path / "c", T)
    assert_holds(m.geotiff(tmp_path / "d/S1_VV_VH.tif", [VV, VH], ["VV", "VH"]).parent, m.outer(VV, VH))
