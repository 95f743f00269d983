from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

import miniatures as m
from polsweep.errors import InputError
from polsweep.polarimetry.filters import boxcar
from polsweep.polarimetry.h_a_alpha import h_a_alpha, zones

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

S = m.random_scattering((23, 17))
S[4:6, 3] = 0
# A trihedral, a dihedral, a left helix and no data.
TARGETS = np.complex64([[[1, 0, 0, 1], [1, 0, 0, -1], [0.5, 0.5j, 0.5j, -0.5], [0, 0, 0, 0]]])


def bands(file):
    with rasterio.open(file) as raster:
        return raster.read()


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("h-a-alpha", [[0, 0, 0, 9], [0, 0, 90, 7], [0, 0, 90, 7], [np.nan] * 4]),
        ("pauli", [[2**0.5, 0, 0], [0, 2**0.5, 0], [0, 0.5**0.5, 0.5**0.5], [np.nan] * 3]),
        ("krogager", [[1, 0, 0], [0, 1, 0], [0, 0, 1], [np.nan] * 3]),
        ("cameron", [[6], [7], [3], [0]]),
    ],
)
def test_bands_of_canonical_targets(polsweep, tmp_path, method, expected):
    polsweep("decompose", method, m.s2_folder(tmp_path / "S2", TARGETS), "--window", 1, "--out", "maps/map.tif")
    np.testing.assert_allclose(bands("maps/map.tif")[:, 0].T, expected, atol=1e-5)
    assert np.array(Image.open("maps/map.png").convert("RGBA"))[0, :, 3].tolist() == [255, 255, 255, 0]


def test_any_basis_and_any_tiling_give_the_same_georeferenced_map(polsweep, tmp_path, monkeypatch):
    matrices = torch.from_numpy(np.where(S.any(-1, keepdims=True), m.packed(m.coherency(S)), np.nan))
    entropy, anisotropy, alpha = h_a_alpha(boxcar(matrices, 7))
    expected = np.stack([entropy, anisotropy, alpha, np.where(S.any(-1), zones(entropy, alpha), np.nan)])
    monkeypatch.setattr("polsweep.data.scene.TILE_SHAPE", (5, 8))
    c3 = m.polsarpro(tmp_path / "C3", m.real_elements(m.covariance(S), "C"), extra=m.MAP_INFO)
    for scene in (c3, m.geotiffs(tmp_path / "S2", m.by_name(S))):
        polsweep("decompose", "h-a-alpha", scene, "--out", "map.tif")
        np.testing.assert_allclose(bands("map.tif"), expected, atol=2e-3)
        with rasterio.open("map.tif") as raster:
            assert (raster.transform, raster.crs.to_epsg(), raster.descriptions[3]) == (m.GRID, 32631, "zone")


def test_control_points_follow_a_crop_and_multilooking(polsweep, tmp_path):
    polsweep(
        "decompose",
        "pauli",
        m.ceos(tmp_path / "alos", S),
        "--crop",
        "2:22,1:17",
        "--multilook",
        "4x2",
        "--out",
        "a.tif",
    )
    with rasterio.open("a.tif") as raster:
        (point, *_), crs = raster.gcps
        assert (raster.shape, crs.to_epsg()) == ((5, 8), 4326)
        assert (point.row, point.col, point.x, point.y) == (-1.5 / 4, -0.5 / 2, -122.5, 37)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cameron T3", "Cameron needs the scattering matrix S2, and this scene is T3"),
        ("cameron S2 --window 3", "cannot be averaged"),
        ("krogager S2 --dual-pol HH-HV", "needs all four polarisations, and this scene is dual-pol"),
        ("pauly T3", "Did you mean 'pauli'"),
        ("pauli T3 --window 4", "--window: the window must be odd"),
        ("pauli T3 --window 1001", "--window: .* 99"),
        ("pauli T3 --crop 5", "--crop takes rows and columns"),
        ("pauli T3 --multilook 0", "--multilook: .*greater than 0"),
        ("pauli T3 --bands HH", "applies to one file of these formats"),
        ("pauli T3 --device tpu", "no device 'tpu'"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(polsweep, tmp_path, arguments, message):
    m.t3_folder(tmp_path / "T3", S), m.s2_folder(tmp_path / "S2", S)
    with pytest.raises(InputError, match=message):
        polsweep("decompose", *arguments.split(), "--out", "map.tif")
    assert not Path("map.tif").exists()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("S2/HH.tif", "one of the inputs"),
        ("labels.tif", "labels.png exists"),
        ("dem.tif", "did not write it"),
        ("a.png", "end in .tif"),
        ("dem.tif/a.tif", "not a writable folder"),
    ],
)
def test_no_file_of_the_users_is_replaced(polsweep, tmp_path, out, message):
    m.geotiffs(tmp_path / "S2", m.by_name(S)), m.geotiff(tmp_path / "dem.tif", [S[..., 0].real])
    Image.new("L", (3, 3)).save("labels.png")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(InputError, match=message):
        polsweep("decompose", "pauli", "S2", "--out", out)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_a_failure_midway_leaves_the_earlier_map(polsweep, tmp_path):
    file = m.geotiffs(tmp_path / "S2", m.by_name(S)) / "VV.tif"
    polsweep("decompose", "pauli", "S2", "--out", "out/map.tif")
    before = {file: file.read_bytes() for file in Path("out").iterdir()}
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"VV\.tif"):
        polsweep("decompose", "krogager", "S2", "--out", "out/map.tif")
    assert {file: file.read_bytes() for file in Path("out").iterdir()} == before


def test_a_map_written_among_the_channels_is_not_taken_for_one(polsweep, tmp_path):
    m.geotiffs(tmp_path / "S2", m.by_name(S), "site_{}.tif")
    for _ in range(2):
        polsweep("decompose", "h-a-alpha", "S2", "--dual-pol", "HH-HV", "--out", "S2/alpha_HH_HV.tif")
    assert bands("S2/alpha_HH_HV.tif").shape == (4, 23, 17)


@pytest.mark.parametrize("method", ["cameron", "pauli"])
def test_a_full_disk_leaves_no_map(polsweep, tmp_path, method):
    resource = pytest.importorskip("resource")
    scene = m.s2_folder(tmp_path / "S2", m.random_scattering((64, 64)))
    polsweep("decompose", method, scene, "--out", "whole/map.tif")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("whole/map.tif").stat().st_size - 100, limits[1]))
    try:
        with pytest.raises(InputError, match="Is the disk full"):
            polsweep("decompose", method, scene, "--out", "full/map.tif")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(Path("full").iterdir())
