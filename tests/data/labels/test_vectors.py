"""Polygons and points as labels: where they land, which class they get, and what is refused."""

import json
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from PIL import Image
from rasterio.control import GroundControlPoint
from shapely import LineString, MultiPolygon, Point, Polygon, box

import miniatures as m
from loopback import serving
from polsweep.config.settings import RunSettings
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.labels.vectors.rasterising import rasterise
from polsweep.data.opening import read_labels
from polsweep.data.readers import read_scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from vector_files import UTM, on_ground, scene, vectors

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")

SHAPES = [box(1, 1, 8, 9), box(10, 2, 18, 8), box(2, 12, 16, 22).difference(box(6, 15, 9, 18))]
CROPS = ["wheat", "oats", "wheat"]
FIELDS = np.full((24, 20), -1)
FIELDS[1:9, 1:8], FIELDS[2:8, 10:18], FIELDS[12:22, 2:16], FIELDS[15:18, 6:9] = 0, 1, 2, -1
INDICES = np.array([1, 0, 1, -1])[FIELDS]


@pytest.fixture
def read(tmp_path):
    """Reads the labels of shapes in pixels, with `crop` as their attribute, or those of a file."""
    path = scene(tmp_path)

    def read(shapes=SHAPES, values=CROPS, **keys):
        if "labels" not in keys:
            keys["labels"] = vectors(tmp_path / "a.geojson", on_ground(shapes), crop=values)
        return read_labels(SceneSource(**{"path": path} | keys))

    return read


def named(labels):
    return {entry.value: entry.name for entry in labels.classes}


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:28992", "EPSG:3035"])
@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson"])
def test_every_format_and_system_gives_the_same_fields(read, tmp_path, suffix, crs):
    labels = read(labels=vectors(tmp_path / f"a{suffix}", on_ground(SHAPES, crs), crs, id=[1, 2, 3], crop=CROPS))
    np.testing.assert_array_equal(labels.indices, INDICES)
    np.testing.assert_array_equal(labels.fields, FIELDS)
    assert (labels.indices.dtype, labels.fields.dtype) == (np.int16, np.int32)
    assert named(labels) == {1: "oats", 2: "wheat"} and labels.are_named and not labels.are_points


@given(st.integers(0, 10**6))
def test_rasterising_equals_a_test_of_each_pixel_against_each_shape(seed):
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((300, 11))
    centres = np.column_stack([columns.ravel(), rows.ravel()]) + 0.5
    triangles, points = rng.uniform(-0.2, 1.2, (5, 3, 2)) * (11, 300), rng.uniform(0, 1, (40, 2)) * (11, 300)
    claims = [Outline(corners).contains_points(centres) for corners in triangles]
    claims = np.array(claims + [(np.floor(centres) == np.floor(point)).all(axis=1) for point in points])
    classes = rng.integers(0, 3, len(claims)).astype(np.int16)
    shapes = np.array([*shapely.polygons(triangles), *shapely.points(points)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polsweep.data.labels.fields._PIXELS_AT_ONCE", 1)
        fields, contested = rasterise(shapes, classes, (300, 11))
    claimants = sum(claims[classes == number].any(axis=0) for number in range(3))
    assert contested == (claimants > 1).sum()
    np.testing.assert_array_equal(fields.ravel() >= 0, claimants == 1)
    areas = shapely.area(shapes)[:, None]
    largest = np.where(claims, areas, -1).max(axis=0)
    won = np.flatnonzero(claimants == 1)
    assert claims[fields.ravel()[won], won].all() and (areas[fields.ravel()[won], 0] == largest[won]).all()


def test_rasterising_takes_a_few_bytes_a_pixel():
    shapes = np.array([box(0, 0, 2000, 1000), box(0, 900, 2000, 2000), Point(5, 5)])
    rasterise(shapes[:1], np.int16([0]), (9, 9))
    tracemalloc.start()
    _, contested = rasterise(shapes, np.int16([0, 1, 0]), (2000, 2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert contested == 100 * 2000 and peak < 8.5 * 2000**2


def test_neighbours_share_no_pixel_and_leave_no_gap(read):
    quarters = [box(x, y, x + 8, y + 8) for x in (0.5, 8.5) for y in (0.5, 8.5)]
    labels = read(quarters, list("abcd"))
    assert np.bincount(labels.indices[labels.indices >= 0]).tolist() == [64] * 4


def test_each_feature_is_accounted_for(read):
    shapes = [*SHAPES, box(6, 7, 12, 11), box(50, 0, 60, 5), box(-4, 0, 0, 5), None, box(0, 0, 3, 3), Point(19, 23)]
    labels = read(
        [*shapes, box(18.1, 20.1, 18.3, 20.3)], [*CROPS, "rye", "flax", "oats", "oats", None, "No data", "rye"]
    )
    counts = {"total": 10, "outside": 2, "without_position": 1, "without_class": 2, "without_pixels": 1, "used": 4}
    assert asdict(labels.counts) == counts | {"contested_pixels": 6}
    assert (labels.indices[7:9, 6:8] == -1).all() and labels.indices[1, 1] == 2
    assert named(labels) == {2: "oats", 3: "rye", 4: "wheat"}  # Flax, outside, keeps its number.


def test_parts_are_fields_and_a_point_in_a_polygon_is_none(read):
    labels = read([Point(3.5, 3.5), MultiPolygon([SHAPES[2], SHAPES[0]]), SHAPES[1], SHAPES[1]], [7, 7, 0, 0])
    np.testing.assert_array_equal(labels.fields, FIELDS)
    assert named(labels) == {0: "class 0", 7: "class 7"} and not labels.are_named


def test_polygons_that_cross_themselves_or_dwarf_the_scene(read, tmp_path):
    bow = read([Polygon([(0, 0), (20, 10.2), (20, 0), (0, 10.2)]), box(0, 20, 5, 24)], ["a", "b"]).indices == 0
    assert bow[5, 1] and bow[5, 18] and not bow[1, 10]
    # The parallel is straight in degrees and curved in UTM. The last polygon lies on the far side of the Earth.
    latitude = on_ground([Point(10, 12)], "EPSG:4326")[0].y
    halves = [box(-170, latitude, 170, 89), box(-170, -89, 170, latitude), box(-179, 0, -171, 80)]
    labels = read(labels=vectors(tmp_path / "b.geojson", halves, "EPSG:4326", side=["north", "south", "far"]))
    np.testing.assert_array_equal(labels.indices, np.indices((24, 20))[0] // 12)


@pytest.mark.parametrize("keys", [{}, {"crop": {"rows": [4, 24], "columns": [2, 20]}, "multilook": [3, 3]}])
@pytest.mark.parametrize("west", [3.0, 179.9985])
def test_control_points_locate_a_scene_in_radar_geometry(read, tmp_path, west, keys):
    def ground(pixels):
        column, row = np.asarray(pixels, float).T
        # No affine map comes within a pixel of this slant range.
        longitude = west + 1e-4 * (column + 0.03 * column**2 + 0.2 * row)
        return np.column_stack([(longitude + 180) % 360 - 180, 52 + 3e-5 * (row - 0.1 * column)])

    pixels = [(column, row) for column in range(0, 21, 2) for row in range(0, 25, 4)]
    gcps = [GroundControlPoint(row, column, *ground([(column, row)])[0]) for column, row in pixels]
    path = scene(tmp_path / "radar", gcps=gcps, transform=None, crs="EPSG:4326")
    shapes = shapely.transform(shapely.segmentize(SHAPES, 1), lambda xy: ground(xy) % [360, 90])
    labels = read(path=path, labels=vectors(tmp_path / "a.gpkg", shapes, "EPSG:4326", crop=CROPS), **keys)
    np.testing.assert_array_equal(labels.indices, INDICES[5:22:3, 3::3] if keys else INDICES)


@pytest.mark.parametrize("down", [1, -1])
def test_labels_in_pixels_need_no_position(read, tmp_path, down):
    file = vectors(tmp_path / "a.shp", shapely.transform(SHAPES, lambda xy: xy * (1, down)), stated=False, crop=CROPS)
    keys = {"path": m.s2_folder(tmp_path / "S2", m.random_scattering((24, 20))), "labels": file}
    np.testing.assert_array_equal(read(**keys, label_crs="pixels", crop={"rows": [3, 20]}).indices, INDICES[3:20])
    with pytest.raises(InputError, match="The scene has no position"):
        read(**keys)


def test_trimming_takes_the_edges_of_fields_but_no_points_and_not_the_scenes_border(read, tmp_path):
    labels = read([box(-3, -3, 8, 9), box(8, 0, 15, 9), Point(3, 20)], ["a", "a", "b"], label_trim=2)
    expected = np.full((24, 20), -1)
    expected[:7, :6], expected[:7, 10:13], expected[20, 3] = 0, 1, 2
    np.testing.assert_array_equal(labels.fields, expected)
    raster = read(labels=m.npy(tmp_path / "a.npy", INDICES + 1), label_trim=1)
    np.testing.assert_array_equal(raster.indices, read(label_trim=1).indices)
    assert (raster.indices == 0).sum() == 4 * 6


def test_the_digest_follows_the_fields_and_not_the_file(tmp_path):
    def load(name, shapes, classes, **keys):
        file = vectors(tmp_path / name, on_ground(shapes), **classes)
        source = {"path": scene(tmp_path), "labels": file, "label_field": next(iter(classes))} | keys
        used = RunSettings(data=source, model={"name": "mlp"}).used()
        return load_labelled_scene(SceneSource(**source)), used

    first, settings = load("a.gpkg", SHAPES, {"crop": CROPS})
    second, other_settings = load("b.shp", [SHAPES[2], *SHAPES[:2]], {"code": [2, 2, 1]})
    assert (first.digest, settings) == (second.digest, other_settings)
    assert not [key for key in settings["data"] if key.startswith("label")]
    halves = load("c.gpkg", [box(1, 1, 8, 4), box(1, 4, 8, 9), *SHAPES[1:]], {"crop": ["wheat", *CROPS]})[0]
    assert (halves.labels == first.labels).all() and halves.digest != first.digest
    masked = load("d.gpkg", SHAPES, {"crop": CROPS}, mask=m.npy(tmp_path / "mask.npy", FIELDS != 0))[0]
    np.testing.assert_array_equal(masked.fields, FIELDS[FIELDS > 0] - 1)


@pytest.mark.parametrize(
    ("values", "keys", "expected"),
    [
        (["Wheat ", "oats", "wheat"], {}, {1: "oats", 2: "Wheat"}),
        (["ble\u0301", "Öl", "bl\u00e9"], {}, {1: "blé", 2: "Öl"}),
        (["rye", "\uff52ye.", "ry\u200be"], {}, {1: "rye"}),
        (["011", "1e3", "12"], {}, {1: "011", 2: "12", 3: "1e3"}),
        (["011", "1e3", "12"], {"unlabelled": ["011"]}, {2: "12", 3: "1e3"}),
        ([3301010101, 3301010102, 3301010101], {}, {1: "3301010101", 2: "3301010102"}),
        ([12.0, 3.0, None], {}, {3: "class 3", 12: "class 12"}),
        (["12", "3", "NA"], {"classes": {3: "oats"}}, {3: "oats", 12: "class 12"}),
        ([0, 1, 255], {"unlabelled": [255]}, {0: "class 0", 1: "class 1"}),
        (["rye", "oats", "wheat"], {"classes": {1: "Wheat", 7: "oats"}}, {1: "Wheat", 2: "rye", 7: "oats"}),
        (CROPS, {"classes": ["wheat", "rye", "oats"]}, {1: "wheat", 3: "oats"}),
        (["rye", "NA", "wheat"], {"unlabelled": []}, {1: "NA", 2: "rye", 3: "wheat"}),
        (["rye", "bare soil", "wheat"], {"unlabelled": "Bare Soil"}, {2: "rye", 3: "wheat"}),
    ],
)
def test_classes_are_numbers_or_names(read, values, keys, expected):
    assert named(read(values=values, **keys)) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"values": ["rye", "unknown", "oats"]}, "'unknown' could mark features without a label"),
        ({"values": [1, 2, -9999]}, "-9999 could mark unlabelled features"),
        ({"values": [1.5, 2, 3], "label_field": "crop"}, "values such as 1.5"),
        ({"values": [None, "", " "], "label_field": "CROP"}, "empty for every feature"),
        ({"values": [1, 2, 3], "unlabelled": ["oats"]}, "are numbers"),
        ({"unlabelled": ["oat"]}, "lists 'oat', but .* 'oats', 'wheat'"),
        ({"label_field": "kind"}, "no attribute named 'kind'. It has: 'crop'"),
        ({"shapes": [*SHAPES[:2], LineString([(0, 0), (5, 5)])]}, "Feature 3 .* is a line"),
        ({"shapes": [None] * 3}, "no polygons or points"),
        ({"label_crs": "UTM 31"}, "no coordinate system that polsweep knows"),
        ({"label_crs": 32632}, r"lie at x 500010 to 500180.*32632 \(around longitude 9.00.* scene at .*longitude 3.00"),
        ({"label_crs": "EPSG:4326"}, "not degrees"),
        ({"crop": {"rows": [10, 12]}}, "No feature .* overlaps the scene"),
    ],
)
def test_what_is_unclear_is_refused_with_the_cause(read, keys, message):
    with pytest.raises(InputError, match=message):
        read(**keys)


def test_classes_cannot_rename_a_name_by_accident(tmp_path):
    file = vectors(tmp_path / "a.gpkg", on_ground(SHAPES), crop=CROPS)
    with pytest.raises(InputError, match=r"names 'weizen', .* leaves out 'wheat'"):
        read_labels(SceneSource(path=scene(tmp_path), labels=file, classes={1: "oats", 2: "Weizen"}))


def test_an_unclear_attribute_layer_or_system_is_asked_for(read, tmp_path):
    more = {"fid_1": [1, 2, 3], "area": [0.5, 1.5, 2.5], "year": [2024] * 3, "farm": [4, 4, 5]}
    file = vectors(tmp_path / "a.gpkg", on_ground(SHAPES), layer="2024", crop=CROPS, **more)
    with pytest.raises(InputError, match=r"--label-field\):\n  'crop' has 2 values: 'wheat', 'oats'\n.*'farm'[^\n]*$"):
        read(labels=file)
    vectors(file, on_ground(SHAPES[:2]), stated=False, layer="2025", crop=["a", "b"])
    with pytest.raises(InputError, match="several layers: '2024', '2025'"):
        read(labels=file)
    assert named(read(labels=file, label_layer=2024, label_field="farm")) == {4: "class 4", 5: "class 5"}
    with pytest.raises(InputError, match=r"does not say which coordinate system.*EPSG:32631"):
        read(labels=file, label_layer="2025")
    assert read(labels=file, label_layer="2025", label_crs="+proj=utm +zone=31 +datum=WGS84").counts.used == 2


def test_shapefiles_as_they_are_copied(read, tmp_path):
    folder = tmp_path / "new!; (1)"
    folder.mkdir()
    vectors(tmp_path / "a.shp", on_ground(SHAPES), crop=["blé", "maïs", "blé"])
    parts = {path.suffix: path.rename(folder / f"a{path.suffix.upper()}") for path in tmp_path.glob("a.*")}
    assert named(read(labels=parts[".shp"])) == {1: "blé", 2: "maïs"}
    for suffix in (".shp", ".shx", ".dbf"):
        whole = parts[suffix].read_bytes()
        parts[suffix].write_bytes(whole[:-9])
        with pytest.raises(InputError, match=f"{suffix.upper()} is truncated"):
            read(labels=parts[".shp"])
        parts[suffix].write_bytes(whole)
    parts[".dbf"].unlink()
    with pytest.raises(InputError, match=r"a\.dbf is missing"):
        read(labels=parts[".shp"])


def test_no_file_makes_gdal_fetch_a_url_or_read_another_file(read, tmp_path, polsweep):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    real = vectors(tmp_path / "real.geojson", on_ground(SHAPES), crop=CROPS)
    with serving(Recorder) as host:
        for target in (f"/vsicurl/http://{host}/real.geojson", real):
            layer = f'<OGRVRTLayer name="real"><SrcDataSource>{target}</SrcDataSource></OGRVRTLayer>'
            for suffix in (".gpkg", ".shp", ".geojson", ".csv", ".vrt", ".tif"):
                (file := tmp_path / f"other{suffix}").write_text(f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>")
                with pytest.raises(InputError):
                    read(labels=file)
        # A true GeoPackage, whose table of features stands for another data source.
        file = vectors(tmp_path / "virtual.gpkg", on_ground(SHAPES), crop=CROPS)
        table = f"CREATE VIRTUAL TABLE virtual USING VirtualOGR('/vsicurl/http://{host}/real.geojson')"
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.execute("PRAGMA writable_schema = ON")
            database.execute("DELETE FROM sqlite_master WHERE type = 'trigger'")
            database.execute("UPDATE sqlite_master SET sql = ?, rootpage = 0 WHERE name = 'virtual'", [table])
        with pytest.raises(InputError):
            read(labels=file)

        url = f"http://{host}/crs"
        for crs in ({"type": "link", "properties": {"href": url}}, {"type": "name", "properties": {"name": url}}):
            real.write_text(json.dumps(json.loads(real.read_text()) | {"crs": crs}))
            with pytest.raises(InputError, match="does not say which coordinate system"):
                read(labels=real)
        with pytest.raises(InputError, match="no coordinate system that"):
            read(labels=real, label_crs=url)

        product = m.dimap(tmp_path, m.in_phase_and_quadrature(m.random_scattering((24, 20))))
        place = (
            "<Geoposition><IMAGE_TO_MODEL_TRANSFORM>10,0,0,-10,0,0</IMAGE_TO_MODEL_TRANSFORM></Geoposition>"
            f"<Coordinate_Reference_System><WKT>{url}</WKT></Coordinate_Reference_System><Data_Access>"
        )
        product.write_text(product.read_text().replace("<Data_Access>", place))
        assert "unknown coordinate system" in polsweep("inspect", product)
        polsweep("decompose", "pauli", product, "--out", "pauli.tif")
        (tmp_path / "scene.tif.msk").write_text("<VRTDataset/>")
        with pytest.raises(InputError, match="is not a TIFF"):
            read_scene(tmp_path / "scene.tif")
    assert requests == []


def test_inspect_counts_the_features_and_outlines_them(polsweep, tmp_path):
    file = vectors(tmp_path / "a.gpkg", on_ground([*SHAPES, box(90, 0, 99, 9)]), crop=[*CROPS, "oats"])
    assert "4, of which 1 fell outside the scene" in polsweep("inspect", scene(tmp_path), "--labels", file)
    polsweep("inspect", "scene.tif", "--quicklook", "plain.png")
    facts = json.loads(polsweep("inspect", "scene.tif", "--labels", file, "--json"))
    drawn, plain = (np.array(Image.open(name))[..., :3] for name in ("scene-pauli.png", "plain.png"))
    assert (drawn[2, 10:18] == list(bytes.fromhex(facts["classes"][0]["colour"][1:]))).all()
    np.testing.assert_array_equal(drawn[4:6, 12:16], plain[4:6, 12:16])


@pytest.mark.parametrize(
    "name", ["1e3", "no", "007", "=1+1", "a: b #\"c' {d} é", "${oc.env:HOME}", "a${", "???", "<b>"]
)
def test_init_writes_the_keys_and_names_stay_text(polsweep, tmp_path, name):
    classes = [name, "oats", "bare soil"]
    file = vectors(tmp_path / "a.gpkg", on_ground(SHAPES), stated=False, layer="no", **{name: classes})
    options = ["--label-layer", "no", "--label-crs", "32631", "--label-trim", "1", "--unlabelled", "bare soil"]
    polsweep("init", scene(tmp_path), "--labels", file, *options)
    data = load_job("scene.yaml").data
    assert (data.label_field, data.label_layer, data.label_trim) == (name, "no", 1)
    assert set(named(load_labelled_scene(data)).values()) == {name, "oats"}


def test_the_keys_of_a_file_go_with_its_scene(tmp_path):
    data = {"path": "T3", "labels": "a.csv", "label_field": "crop", "label_crs": 4326, "label_xy": "e,n"}
    assert load_job({"data": data}, ["data.name=flevoland"]).data.label_field is None
    with pytest.raises(InputError, match="'label_xy' applies to 'labels' in a CSV"):
        load_job({"data": data}, ["data.labels=a.png"])
    with pytest.raises(InputError, match="takes a raster's numbers"):
        load_job({"data": {"path": "T3", "labels": "a.png", "unlabelled": ["white"]}})
