"""Every raster that is laid over a scene must lie on the scene's ground."""

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint

import miniatures as m
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.readers import read_scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.support.storage import place_of

S = m.random_scattering((24, 20))
NUMBERS = (np.indices((24, 20))[1] // 4 % 2 + 1).astype(np.uint8)
CROP = {"crop": {"rows": [4, 24], "columns": [8, 20]}}
CROPPED = m.GRID @ Affine.translation(8, 4)
# name: (the job's keys, the raster's pixels, its right grid)
SIZES = {
    "whole": (CROP, NUMBERS, m.GRID),
    "crop": (CROP, NUMBERS[4:, 8:], CROPPED),
    "multilooked": (CROP | {"multilook": [4, 2]}, NUMBERS[4::4, 8::2], CROPPED @ Affine.scale(2, 4)),
}
FAULTS = {
    "100 km away": lambda grid: {"transform": Affine.translation(1e5, 0) @ grid},
    "a pixel away": lambda grid: {"transform": grid @ Affine.translation(0, 1)},
    "coarser": lambda grid: {"transform": grid @ Affine.scale(2)},
    "another zone": lambda grid: {"transform": grid, "crs": "EPSG:32632"},
    "degrees": lambda grid: {"transform": grid, "crs": "EPSG:4326"},
}


@pytest.fixture
def keys(tmp_path):
    scene = m.geotiff(tmp_path / "scene.tif", m.by_name(S).values(), m.POLARISATIONS)
    return {"path": scene, "labels": m.npy(tmp_path / "gt.npy", NUMBERS)}


def load(keys, **more):
    return load_labelled_scene(SceneSource(**keys | more))


@pytest.mark.parametrize(("key", "size"), [*(("labels", size) for size in SIZES), ("mask", "whole"), ("mask", "crop")])
def test_labels_and_masks_of_each_size_must_lie_on_the_scene(keys, tmp_path, key, size):
    more, pixels, grid = SIZES[size]
    for name, fault in FAULTS.items():
        with pytest.raises(InputError, match=rf"{name}\.tif .* another map grid"):
            load(keys, **more, **{key: m.geotiff(tmp_path / f"{name}.tif", [pixels], **fault(grid))})
    half_a_pixel = grid @ Affine.translation(0.5, 0.5)
    for profile in ({"transform": half_a_pixel}, {"crs": "EPSG:25831"}, {"crs": None}):
        file = m.geotiff(tmp_path / "right.tif", [pixels], **{"transform": grid} | profile)
        assert load(keys, **more, **{key: file}).digest == load(keys, **more).digest


def test_a_split_must_lie_on_the_cropped_and_multilooked_scene(keys, tmp_path):
    more, pixels, grid = SIZES["multilooked"]
    regions = np.full_like(pixels, 3)
    regions[:2] = 1

    def order(**profile):
        split = {"kind": "mask", "path": m.geotiff(tmp_path / "split.tif", [regions], **profile)}
        settings = RunSettings(data=keys | more | {"patch_size": 1}, split=split, model={"name": "mlp"})
        return SpecFactory(place_of(str(tmp_path / "campaign"))).make(settings, True)

    assert len(order(transform=grid).split.test) == 18
    for fault in FAULTS.values():
        with pytest.raises(InputError, match=r"split\.tif .* another map grid"):
            order(**fault(grid))


def test_spellings_of_longitude_and_latitude_agree(tmp_path):
    info = "map info = {Geographic Lat/Lon, 1, 1, -98.1, 49.7, 1e-4, 1e-4, WGS-84}\n"
    keys = {"path": m.t3_folder(tmp_path / "T3", S, extra=info)}
    for crs, west in [("EPSG:4326", -98.1), ("OGC:CRS84", -98.1), ("EPSG:4326", 261.9)]:
        labels = m.geotiff(tmp_path / "a.tif", [NUMBERS], crs=crs, transform=Affine(1e-4, 0, west, 0, -1e-4, 49.7))
        np.testing.assert_array_equal(load(keys, labels=labels).labels, NUMBERS - 1)


def test_world_files_and_envi_headers_give_positions_too(keys, tmp_path):
    Image.fromarray(NUMBERS).save(tmp_path / "a.png")
    for text in ("10\n0\n0\n-10\n500005\n5799995\n", "1\n0\n0\n-1\n0.5\n-0.5\n"):
        (tmp_path / "a.pgw").write_text(text)
        assert load(keys, labels=tmp_path / "a.png").digest == load(keys).digest
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n600005\n5799995\n")
    m.envi(tmp_path / "roi.img", tmp_path / "roi.hdr", NUMBERS, extra=m.MAP_INFO.replace("31", "32"))
    for name in ("a.png", "roi.img"):
        with pytest.raises(InputError, match="another map grid"):
            load(keys, labels=tmp_path / name)


def points(east=0.0, shift=0, step=4):
    """Control points with a little relief, on 10 m pixels."""
    places = [(row, column) for row in range(0, 25, step) for column in range(0, 21, step)]
    gcps = [
        GroundControlPoint(row, column + shift, 500_000 + east + 10 * column + 9 * np.sin(row), 5_800_000 - 10 * row)
        for row, column in places
    ]
    return {"gcps": gcps, "transform": None}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (points(), points(east=1e5)),
        (points(), points(shift=4)),
        (points(step=10), points(east=500, step=10)),
        ({}, {"crs": "EPSG:32632"}),
    ],
)
def test_control_points_are_compared(right, wrong, tmp_path):
    keys = {"path": m.geotiff(tmp_path / "scene.tif", m.by_name(S).values(), m.POLARISATIONS, **points())}
    labels = load(keys, labels=m.geotiff(tmp_path / "a.tif", [NUMBERS], **right)).labels
    np.testing.assert_array_equal(labels, NUMBERS - 1)
    with pytest.raises(InputError, match="another map grid"):
        load(keys, labels=m.geotiff(tmp_path / "b.tif", [NUMBERS], **wrong))


@pytest.mark.parametrize(("first", "second"), [({}, {"crs": "EPSG:32632"}), (points(), points(east=1e5))])
def test_channel_files_must_share_their_ground(first, second, tmp_path):
    m.geotiffs(tmp_path, {"HH": S[..., 0]}, **first)
    with pytest.raises(InputError, match=r"HH\.tif and HV\.tif lie on different map grids"):
        read_scene(m.geotiffs(tmp_path, {"HV": S[..., 1]}, **second))


@pytest.mark.parametrize("name", ["T22", "mask_valid_pixels"])
def test_polsarpros_elements_and_mask_must_share_their_ground(name, tmp_path):
    def with_header(info):
        m.t3_folder(tmp_path, S, extra=m.MAP_INFO)
        return m.polsarpro(tmp_path, {name: m.real_elements(m.coherency(S), "T")["T22"]}, extra=info)

    assert read_scene(with_header(m.MAP_INFO.replace("500000", "500000.0"))).shape == (24, 20)
    with pytest.raises(InputError, match=rf"{name}\.bin\.hdr lie on different map grids"):
        read_scene(with_header(m.MAP_INFO.replace("500000", "600000")))
