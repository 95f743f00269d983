"""One scene, written in every format, must read the same."""

import re

import numpy as np
import pytest
from scipy.io import savemat

import miniatures as m
from polsweep.data.preprocessing import as_matrices
from polsweep.data.readers import read_scene
from polsweep.errors import InputError

S = m.random_scattering()
T, C = m.coherency(S), m.covariance(S)
CHANNELS, IQ, T_IMAGES = m.by_name(S), m.in_phase_and_quadrature(S), m.real_elements(T, "T")
T6 = np.block([[T, 2 * T], [2 * T, 5 * T]])
GCOV_4X4 = [first + second for at, first in enumerate(m.POLARISATIONS) for second in m.POLARISATIONS[at:]]


def v5(file, arrays, **options):
    savemat(file, arrays, **options)
    return file


def npy_folder(folder):
    return [m.npy(folder / f"{name}.npy", image) for name, image in CHANNELS.items()][-1].parent


# name: (basis, writer, and any options that the reader needs)
FORMATS = {
    "polsarpro S2": ("S2", lambda d: m.s2_folder(d, S)),
    "polsarpro S2, big-endian, config only": ("S2", lambda d: m.s2_folder(d, S, header=None, order=">")),
    "polsarpro T3": ("T3", lambda d: m.t3_folder(d, S)),
    "polsarpro T3, config only": ("T3", lambda d: m.t3_folder(d, S, header=None)),
    "polsarpro T3, big-endian, config only": ("T3", lambda d: m.t3_folder(d, S, header=None, order=">")),
    "polsarpro T3, big-endian, short headers": (
        "T3",
        lambda d: m.t3_folder(d, S, header=".hdr", config=False, order=">"),
    ),
    "polsarpro T3, by one file": ("T3", lambda d: m.t3_folder(d, S) / "T11.bin"),
    "polsarpro T3, by its parent": ("T3", lambda d: m.t3_folder(d / "T3", S).parent),
    "polsarpro C3": ("C3", lambda d: m.polsarpro(d, m.real_elements(C, "C"))),
    "polsarpro T6": ("T3", lambda d: m.polsarpro(d, m.real_elements(T6, "T"))),
    "dimap I/Q": ("S2", lambda d: m.dimap(d, m.in_phase_and_quadrature(S, "IW1_"))),
    "dimap T3": ("T3", lambda d: m.dimap(d, T_IMAGES)),
    "dimap, by its data folder": ("T3", lambda d: m.dimap(d, T_IMAGES).with_suffix(".data")),
    "geotiff per channel": ("S2", lambda d: m.geotiffs(d, CHANNELS, "imagery_{}.tif")),
    "geotiff per channel, by one file": ("S2", lambda d: m.geotiffs(d, CHANNELS, "a-{}.TIFF") / "a-HV.TIFF"),
    "geotiff per channel, CInt16": ("S2", lambda d: m.geotiffs(d, CHANNELS, dtype="complex_int16")),
    "geotiff per channel, I and Q bands": (
        "S2",
        lambda d: m.geotiffs(d, {name: [z.real, z.imag] for name, z in CHANNELS.items()}, dtype="int16"),
    ),
    "geotiff per part": ("S2", lambda d: m.geotiffs(d, IQ)),
    "geotiff per element": ("T3", lambda d: m.geotiffs(d, T_IMAGES)),
    "geotiff described bands": ("T3", lambda d: m.geotiff(d / "a.tif", T_IMAGES.values(), T_IMAGES)),
    "geotiff complex bands": ("S2", lambda d: m.geotiff(d / "a.tif", CHANNELS.values()), {"bands": m.POLARISATIONS}),
    "geotiff I/Q bands": ("S2", lambda d: m.geotiff(d / "a.tif", IQ.values(), compress="lzw"), {"bands": list(IQ)}),
    "matlab v5 matrices": ("T3", lambda d: v5(d / "a.mat", {"T": T, "looks": 4, "gt": np.ones(S.shape[:2])})),
    "matlab v5 channels": ("S2", lambda d: v5(d / "a.mat", CHANNELS, do_compression=True)),
    "matlab v5 chosen": ("C3", lambda d: v5(d / "a.mat", {"x": C, "y": T}), {"variable": "x", "bands": ["c3"]}),
    "matlab v7.3 matrices": ("T3", lambda d: m.matlab_v73(d / "a.mat", {"T6": T6})),
    "matlab v7.3 elements": ("T3", lambda d: m.matlab_v73(d / "a.mat", T_IMAGES)),
    "matlab v7.3 stack": ("S2", lambda d: m.matlab_v73(d / "a.mat", {"x": S}), {"bands": m.POLARISATIONS}),
    "npy matrices": ("C3", lambda d: m.npy(d / "site_C3.npy", C)),
    "npy matrices first, Fortran order": (
        "T3",
        lambda d: m.npy(d / "t3.npy", np.asfortranarray(T.transpose(2, 3, 0, 1))),
    ),
    "npy Sinclair matrices": ("S2", lambda d: m.npy(d / "a.npy", S.reshape(13, 9, 2, 2)), {"bands": ["S2"]}),
    "npy bands first": (
        "S2",
        lambda d: m.npy(d / "a.npy", S.transpose(2, 0, 1)[::-1]),
        {"bands": m.POLARISATIONS[::-1]},
    ),
    "npy per channel": ("S2", npy_folder),
    "nisar RSLC": ("S2", lambda d: m.nisar_rslc(d / "a.h5", CHANNELS)),
    "nisar SLC, S-band": ("S2", lambda d: m.nisar_rslc(d / "a.h5", CHANNELS, "science/SSAR/SLC")),
    "nisar GCOV": ("C3", lambda d: m.nisar_gcov(d / "a.h5", m.symmetrised_products(S))),
    "nisar GCOV, not symmetrised": ("C3", lambda d: m.nisar_gcov(d / "a.h5", m.products(CHANNELS, GCOV_4X4))),
    "uavsar MLC": ("C3", lambda d: m.uavsar(d, S, "mlc")),
    "uavsar GRD, by one file": ("C3", lambda d: m.uavsar(d, S, "grd").with_name("site_L090HHVV_CX_01.grd")),
    "ceos": ("S2", lambda d: m.ceos(d, S)),
    "ceos with a map projection record": ("S2", lambda d: m.ceos(d, S, -81.5, map_projection=True)),
}


def write(name, folder):
    basis, writer, *options = FORMATS[name]
    return basis, writer(folder), options[0] if options else {}


def assert_holds(scene, matrices):
    np.testing.assert_allclose(as_matrices(scene).read(), m.packed(matrices), atol=1e-6 * np.abs(matrices).max())


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_coherency(name, tmp_path):
    basis, path, options = write(name, tmp_path)
    scene = read_scene(path, **options)
    assert (scene.basis, scene.shape) == (basis, (13, 9))
    assert_holds(scene, T)
    np.testing.assert_array_equal(scene.read(slice(3, 11), slice(2, 3)), scene.read()[3:11, 2:3])
    if basis == "S2":
        np.testing.assert_allclose(scene.read(), S, rtol=1e-6)


@pytest.mark.parametrize("kept", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused_by_name(name, kept, tmp_path):
    _, path, options = write(name, tmp_path)
    file = read_scene(path, **options).files[-1]
    content = file.read_bytes()
    file.unlink()  # A new file, since HDF5 would reuse its handle of the old one.
    file.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(InputError, match=re.escape(file.name)):
        read_scene(path, **options).read()


@pytest.mark.parametrize("name", [name for name in FORMATS if re.match("polsarpro|uavsar|ceos", name)])
@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_letter_case_and_line_ends_change_nothing(name, case, tmp_path):
    _, path, options = write(name, tmp_path)
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        if file.suffix in (".txt", ".hdr", ".ann"):
            line_end = " \r\n\r\n" if case is str.upper else "\r"
            file.write_bytes(("\ufeff" + case(file.read_text()).replace("\n", line_end)).encode())
        file.rename(file.with_name(case(file.name)))
    assert_holds(read_scene(path if path.is_dir() else path.with_name(case(path.name)), **options), T)


VV_VH = {"VV": CHANNELS["VV"], "VH": CHANNELS["VH"]}


def sentinel_1(folder):
    return m.geotiffs(folder, {"vh-20230904-001": VV_VH["VH"], "vv-20230904-004": VV_VH["VV"]}, "s1a-iw1-slc-{}.tiff")


@pytest.mark.parametrize(
    "writer",
    [
        lambda d: m.polsarpro(d, m.real_elements(m.outer(*VV_VH.values()), "C"), polar_type="pp2"),
        lambda d: m.polsarpro(d, {"s22": VV_VH["VV"], "s12": VV_VH["VH"]}, polar_type="pp2"),
        lambda d: m.nisar_rslc(d / "a.h5", VV_VH),
        lambda d: m.nisar_gcov(d / "a.h5", m.products(VV_VH, ["VHVH", "VHVV", "VVVV"])),
        sentinel_1,
    ],
)
def test_dual_pol_becomes_c2_with_the_copolar_channel_first(writer, tmp_path):
    assert_holds(read_scene(writer(tmp_path)), m.outer(*VV_VH.values()))


def test_one_cross_polar_channel_stands_for_both(tmp_path):
    scene = read_scene(m.geotiffs(tmp_path, {name: CHANNELS[name] for name in ("HH", "HV", "VV")}))
    np.testing.assert_array_equal(scene.read(), S[..., [0, 1, 1, 3]])


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1, 1e6])
@pytest.mark.parametrize("order", "<>")
def test_byte_order_is_found_without_headers_at_any_scale(scale, order, tmp_path):
    images = m.real_elements(T * scale, "T")
    assert_holds(read_scene(m.polsarpro(tmp_path, images, header=None, order=order)), T * scale)


@pytest.mark.parametrize("order", "<>")
def test_byte_order_is_found_in_a_scene_that_is_nearly_all_nan(order, tmp_path):
    images = {name: np.pad(image, ((0, 0), (0, 999)), constant_values=np.nan) for name, image in T_IMAGES.items()}
    scene = read_scene(m.polsarpro(tmp_path, images, header=None, order=order))
    assert_holds(scene.cropped(slice(0, 13), slice(0, 9)), T)


def test_derived_and_hidden_files_beside_a_scene_are_ignored(tmp_path):
    m.polsarpro(tmp_path / "raw", T_IMAGES | {"T11_db": T_IMAGES["T22"], "._T11": T_IMAGES["T22"]})
    m.geotiffs(tmp_path / "tiff", T_IMAGES | {"T11_db": T_IMAGES["T22"], "labels": T_IMAGES["T22"]})
    assert_holds(read_scene(tmp_path / "raw"), T)
    assert_holds(read_scene(tmp_path / "tiff"), T)
