"""A raster on the scene's grid is used as it is, one on another grid is warped, and one elsewhere is refused."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint

import miniatures as m
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.data.geometry.georeference import Georeference
from polsweep.data.geometry.locator import Locator
from polsweep.data.geometry.warping import warp_nearest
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
        with pytest.raises(InputError, match=rf"{name}\.tif does not overlap.* the scene at x 5000.* in EPSG:32631"):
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
    # Two columns to the right, the map misses the scene's first two.
    assert len(order(transform=grid @ Affine.translation(2, 0)).split.test) == 12
    for fault in FAULTS.values():
        with pytest.raises(InputError, match=r"split\.tif does not overlap"):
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
        with pytest.raises(InputError, match="does not overlap"):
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
        (points(step=10), points(east=500, step=10)),
        ({}, {"crs": "EPSG:32632"}),
    ],
)
def test_control_points_are_compared(right, wrong, tmp_path):
    keys = {"path": m.geotiff(tmp_path / "scene.tif", m.by_name(S).values(), m.POLARISATIONS, **points())}
    labels = load(keys, labels=m.geotiff(tmp_path / "a.tif", [NUMBERS], **right)).labels
    np.testing.assert_array_equal(labels, NUMBERS - 1)
    with pytest.raises(InputError, match="does not overlap"):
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


def test_labels_on_shifted_control_points_are_warped(tmp_path):
    keys = {"path": m.geotiff(tmp_path / "scene.tif", m.by_name(S).values(), m.POLARISATIONS, **points())}
    labels = load(keys, labels=m.geotiff(tmp_path / "a.tif", [NUMBERS], **points(shift=4))).labels
    np.testing.assert_array_equal(labels, np.pad(NUMBERS[:, 4:], [(0, 0), (0, 4)]).astype(int) - 1)


@pytest.mark.parametrize("size", SIZES)
def test_a_finer_and_larger_map_gives_the_same_labels_and_mask(keys, tmp_path, size):
    more = SIZES[size][0] | {"labels": m.npy(tmp_path / "gt.npy", NUMBERS)}
    finer = np.pad(NUMBERS.repeat(2, 0).repeat(2, 1), 30, constant_values=3)
    grid = m.GRID @ Affine.scale(0.5) @ Affine.translation(-30, -30)
    warped = more | {"labels": m.geotiff(tmp_path / "a.tif", [finer], transform=grid)}
    assert load(keys, **warped).digest == load(keys, **more).digest
    finer[:44], valid = 0, np.indices(NUMBERS.shape)[0] >= 7
    masks = m.geotiff(tmp_path / "mask.tif", [finer], transform=grid), m.npy(tmp_path / "mask.npy", valid)
    assert load(keys, **more, mask=masks[0]).digest == load(keys, **more, mask=masks[1]).digest


def test_outside_a_smaller_map_there_is_no_label_and_outside_a_smaller_mask_no_data(keys, tmp_path):
    part = m.geotiff(tmp_path / "part.tif", [NUMBERS[4:, 8:]], transform=CROPPED)
    expected = np.pad(NUMBERS[4:, 8:], [(4, 0), (8, 0)]).astype(int) - 1
    assert load(keys, labels=part).fields is None
    np.testing.assert_array_equal(load(keys, labels=part).labels, expected)
    np.testing.assert_array_equal(np.isnan(load(keys, mask=part).values[:, :]).all(-1), expected < 0)


def test_only_the_needed_part_of_a_huge_geotiff_is_read(keys, tmp_path):
    profile = {"driver": "GTiff", "count": 1, "height": 40_000, "width": 40_000, "dtype": "uint8", "crs": "EPSG:32631"}
    grid = m.GRID @ Affine.translation(-30_000, -20_000)
    with rasterio.open(tmp_path / "country.tif", "w", transform=grid, tiled=True, sparse_ok=True, **profile) as raster:
        raster.write(NUMBERS, 1, window=((20_000, 20_024), (30_000, 30_020)))
    assert load(keys, labels=tmp_path / "country.tif").digest == load(keys).digest


@pytest.mark.parametrize(("west", "metres"), [(3.0, 10), (179.0, 900)])
def test_warping_equals_a_closed_form_at_every_pixel(west, metres):
    """The scene is in Web Mercator. The larger one crosses the date line, where the global map has its seam."""
    radius, shape = 6378137, (300, 270)
    left, top = radius * np.radians(west), 6.8e6
    rows, columns = np.indices(shape) + 0.5
    longitude = (np.degrees((left + metres * columns) / radius) + 180) % 360 - 180
    latitude = np.degrees(np.arctan(np.sinh((top - metres * rows) / radius)))
    across, down, start = (1e-4, 7e-5, 2.99) if metres == 10 else (0.1, 7e-3, -180)
    north, size = latitude.max() + 3.3 * down, (400, 3600)
    image = np.arange(np.prod(size), dtype=np.int32).reshape(size)
    source = Locator(Georeference("EPSG:4326", (across, 0, start, 0, -down, north)), size)
    target = Locator(Georeference("EPSG:3857", (metres, 0, left, 0, -metres, top)), shape)
    places = np.array([(north - latitude) / down, (longitude - start) / across])
    is_clear = (np.abs(places - places.round()) > 0.01).all(axis=0)
    assert is_clear.mean() > 0.9
    warped = warp_nearest(image, source, target, -1)
    np.testing.assert_array_equal(warped[is_clear], image[*places.astype(int)][is_clear])


def test_a_map_of_another_size_needs_both_positions(keys, tmp_path):
    with pytest.raises(InputError, match="the map has no position"):
        load(keys, labels=m.npy(tmp_path / "a.npy", NUMBERS[2:]))
    with pytest.raises(InputError, match="the scene has no position"):
        load(keys, path=m.s2_folder(tmp_path / "S2", S), labels=m.geotiff(tmp_path / "a.tif", [NUMBERS[2:]]))
