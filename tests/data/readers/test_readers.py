"""No-data, georeferencing, and the refusal of inconsistent products."""

import numpy as np
import pytest
import rasterio
from rasterio.crs import CRS
from scipy.io import savemat

import miniatures as m
from polsweep.data.readers import read_scene
from polsweep.errors import InputError

S = m.random_scattering()
T = m.coherency(S)
HOLE = np.zeros(S.shape[:2], bool)
HOLE[2:5, 1] = True


def filled(value, only=None):
    return {
        name: np.where(HOLE & (only in (None, name)), np.float32(value), image)
        for name, image in m.real_elements(T, "T").items()
    }


def geotiff_with_mask_band(folder):
    file = m.geotiff(folder / "a.tif", filled(1).values(), filled(1))
    with rasterio.open(file, "r+") as raster:
        raster.write_mask(~HOLE)
    return file


@pytest.mark.parametrize(
    "writer",
    [
        lambda d: m.polsarpro(d, filled(0)),
        lambda d: m.polsarpro(d, filled(np.nan, "T23_imag")),
        lambda d: m.polsarpro(d, filled(np.inf, "T22")),
        lambda d: m.polsarpro(d, filled(-9999), extra="data ignore value = -9999\n"),
        lambda d: m.polsarpro(d, filled(1) | {"mask_valid_pixels": np.float32(~HOLE)}, header=None),
        lambda d: m.geotiffs(d, filled(-9999), nodata=-9999),
        lambda d: m.geotiffs(d, filled(-3.4e38), nodata=-3.4e38),
        lambda d: m.dimap(d, filled(-9999), no_data=-9999),
        lambda d: m.nisar_gcov(d / "a.h5", m.symmetrised_products(S), np.uint8(np.where(HOLE, 255, 2))),
        geotiff_with_mask_band,
    ],
)
def test_no_data_is_nan_in_every_channel(writer, tmp_path):
    values = read_scene(writer(tmp_path)).read()
    assert np.isnan(values[HOLE].view(np.float32)).all()
    assert np.isfinite(values[~HOLE]).all()


def test_a_zero_in_one_channel_is_data_even_if_declared_no_data(tmp_path):
    assert np.isfinite(read_scene(m.geotiffs(tmp_path, filled(0, "T12_imag"), nodata=0)).read()).all()


@pytest.mark.parametrize(
    "writer",
    [
        lambda d: m.t3_folder(d, S, extra=m.MAP_INFO),
        lambda d: m.t3_folder(d, S, extra=m.MAP_INFO.replace("map info", "Map Info"), header=".HDR"),
        lambda d: m.t3_folder(d, S, extra=m.MAP_INFO.replace(" ", "\N{NO-BREAK SPACE}").replace(",", ",\n")),
        lambda d: m.geotiffs(d, m.by_name(S)),
        lambda d: m.nisar_gcov(d / "a.h5", m.symmetrised_products(S)),
    ],
)
def test_map_grids_are_read(writer, tmp_path):
    place = read_scene(writer(tmp_path)).georeference()
    assert place.transform == tuple(m.GRID)[:6]
    assert CRS.from_user_input(place.crs).to_epsg() == 32631


def test_uavsar_addresses_pixel_centres(tmp_path):
    assert read_scene(m.uavsar(tmp_path, S, "grd")).georeference().transform == (0.25, 0, -122.375, 0, -0.5, 38.75)


def test_polsarpros_dummy_grid_is_no_georeference(tmp_path):
    dummy = "map info = {UTM,1,1,0.0,0.0,1.0,1.0,30,North}\n"
    assert read_scene(m.t3_folder(tmp_path, S, extra=dummy)).georeference() is None


def test_an_unreadable_map_grid_is_refused(tmp_path):
    scene = read_scene(m.t3_folder(tmp_path, S, extra=m.MAP_INFO.replace("10, 10", "ten, ten")))
    with pytest.raises(InputError, match=r"T11\.bin\.hdr gives its pixels no size"):
        scene.georeference()


TIE_POINTS = {"latitude": np.float32([[52, 52, 52], [51, 51, 51]]), "longitude": np.float32([[4, 5, 6], [4, 5, 6]])}


@pytest.mark.parametrize(
    ("writer", "last_point"),
    [
        (lambda d: m.ceos(d, S), (12.5, 8.5, -122.3, 37.0012, 0)),
        (lambda d: m.nisar_rslc(d / "a.h5", m.by_name(S)), (12.5, 8.5, 5.1, 51.9, 0)),
        (lambda d: m.dimap(d, m.in_phase_and_quadrature(S), TIE_POINTS), (4.5, 8.5, 6, 51, 0)),
    ],
)
def test_radar_geometry_gives_control_points(writer, last_point, tmp_path):
    place = read_scene(writer(tmp_path)).georeference()
    assert place.crs == "EPSG:4326"
    assert tuple(place.points[-1]) == pytest.approx(last_point)


def edited(file, old, new):
    file.write_bytes(file.read_bytes().replace(old, new))
    return file.parent


def without(folder, pattern):
    for file in folder.glob(pattern):
        file.unlink()
    return folder


def saved(file, arrays):
    savemat(file, arrays)
    return file


def written(file, text):
    file.write_text(text)
    return file


def two_grids(folder):
    m.geotiffs(folder, m.by_name(S))
    return m.geotiffs(folder, {"VV": S[..., 3]}, transform=rasterio.Affine(10, 0, 0, 0, -10, 0))


REFUSALS = {
    "does not exist": lambda d: d / "absent",
    "holds no scene": lambda d: d,
    "format of .*a.zip is not known": lambda d: written(d / "a.zip", "PK"),
    "lacks T23_imag": lambda d: without(m.t3_folder(d, S), "T23_imag*"),
    "lacks C33": lambda d: without(m.polsarpro(d, m.real_elements(T, "C")), "C33*"),
    "lacks s21.bin": lambda d: without(m.s2_folder(d, S), "s21*"),
    "lacks s21.bin, whose header": lambda d: without(m.s2_folder(d, S, config=False), "s21.bin"),
    "neither config.txt nor ENVI headers": lambda d: m.t3_folder(d, S, header=None, config=False),
    "config.txt gives 14 rows .* T11.bin.hdr gives 13": lambda d: edited(
        m.t3_folder(d, S) / "config.txt", b"13", b"14"
    ),
    "T11.bin has 468 bytes, but config.txt": lambda d: edited(
        m.t3_folder(d, S, header=None) / "config.txt", b"13", b"12"
    ),
    "config.txt gives 'Nrow' as 'many'": lambda d: edited(m.t3_folder(d, S) / "config.txt", b"13", b"many"),
    "T22.bin.hdr does not give 'samples'": lambda d: edited(m.t3_folder(d, S) / "T22.bin.hdr", b"samples", b"x"),
    "T22.bin.hdr has 'data type = 99'": lambda d: edited(m.t3_folder(d, S) / "T22.bin.hdr", b"type = 4", b"type = 99"),
    "channels of several matrices": lambda d: m.s2_folder(m.t3_folder(d, S), S),
    "holds a C4 matrix": lambda d: m.polsarpro(d, m.real_elements(m.outer(*m.by_name(S).values()), "C")),
    "VV.tif is 12 × 9": lambda d: m.geotiffs(d, m.by_name(S) | {"VV": S[1:, :, 3]}),
    "lie on different map grids": two_grids,
    "several scenes": lambda d: m.geotiffs(m.geotiffs(d, m.by_name(S), "may_{}.tif"), m.by_name(S), "june_{}.tif"),
    "HH.tif is real, so it has no phase": lambda d: m.geotiffs(d, m.by_name(abs(S))),
    "do not look like I and Q": lambda d: m.geotiff(d / "HH.tif", [abs(S[..., 0]), np.angle(S[..., 0])]),
    "4 complex64 band.* without names": lambda d: m.geotiff(d / "a.tif", m.by_name(S).values()),
    "Cannot read .*a.tif as a GeoTIFF": lambda d: written(d / "a.tif", '<VRTDataset rasterXSize="1" rasterYSize="1"/>'),
    "order of bands is unknown": lambda d: m.npy(d / "a.npy", S),
    "Say which kind.* C3 or T3": lambda d: m.npy(d / "a.npy", T),
    "not Hermitian": lambda d: m.npy(d / "C2.npy", S.reshape(13, 9, 2, 2)),
    "Cannot read .*a.npy as a NumPy array": lambda d: m.npy(d / "a.npy", np.array([{}, {}])),
    r"several arrays \(x, y\)": lambda d: saved(d / "a.mat", {"x": T, "y": T}),
    "no numeric array": lambda d: saved(d / "a.mat", {"x": {"T": T}}),
    "lacks the term HHHV": lambda d: m.nisar_gcov(d / "a.h5", m.products(m.by_name(S), ["HHHH", "HVHV", "VVVV"])),
    "no NISAR RSLC, GSLC or GCOV": lambda d: m.matlab_v73(d / "a.h5", {"T": T}),
    "HVVV_CX_01.mlc is missing": lambda d: without(m.uavsar(d, S, "mlc").parent, "*HVVV*"),
    "both MLC and GRD": lambda d: m.uavsar(m.uavsar(d, S, "mlc").parent, S, "grd"),
    "LED-ALOS2.* is missing": lambda d: without(m.ceos(d, S), "LED*"),
    "lacks IMG-VH": lambda d: without(m.ceos(d, S), "IMG-VH*"),
    "Only level 1.1": lambda d: edited(next(m.ceos(d, S).glob("IMG-HH*")), b"C*8 ", b"IU2 "),
    "q_VV.img is missing": lambda d: without(m.dimap(d, m.in_phase_and_quadrature(S)).parent, "*/q_VV.img"),
    "scene.dim describes": lambda d: edited(m.dimap(d, m.in_phase_and_quadrature(S)), b">13<", b">14<"),
    "no complex bands": lambda d: m.dimap(d, {"elevation": abs(S[..., 0])}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_bad_product_is_refused_with_the_cause(message, tmp_path):
    path = REFUSALS[message](tmp_path)
    with pytest.raises(InputError, match=message):
        read_scene(path)


@pytest.mark.parametrize(
    ("bands", "message"),
    [(["HH", "HV"], "4 band.* 2 were named"), (["HH", "HV", "XX", "VV"], "'XX' does not"), (["HH"] * 4, "HH twice")],
)
def test_band_names_must_fit_the_file(bands, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_scene(m.npy(tmp_path / "a.npy", S), bands)
