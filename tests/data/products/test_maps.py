"""Maps are held to the rules of GDAL's validate_cloud_optimized_geotiff."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import rasterio

from polsweep.data.geometry.georeference import ControlPoint, Georeference
from polsweep.data.labels import LabelClass
from polsweep.data.products.maps import MapLayout, write_map
from polsweep.data.scene import Scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GRID = Georeference("EPSG:32631", (10, 0, 6e5, 0, -10, 58e5))
POINTS = Georeference(
    "EPSG:4326", points=tuple(ControlPoint(r, c, 5 + c / 1e4, 52 - r / 1e4) for r in (0, 9) for c in (0, 9))
)


def assert_cloud_optimised(path):
    assert sorted(file.name for file in path.parent.iterdir()) == [f"{path.stem}.png", path.name]
    with rasterio.open(path) as raster:
        levels = [None, *range(len(raster.overviews(1)))]
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        headers = [int(raster.get_tag_item("IFD_OFFSET", "TIFF", 1, level)) for level in levels]
    content, blocks = path.read_bytes(), []
    for level in reversed(levels):
        with rasterio.open(path, overview_level=level) as image:
            assert image.block_shapes[0] == (256, 256) and (blocks or max(image.shape) <= 256)
            for (row, column), _ in image.block_windows(1):
                keys = (f"BLOCK_{key}_{column}_{row}" for key in ("OFFSET", "SIZE"))
                blocks.append([int(image.get_tag_item(key, "TIFF", 1)) for key in keys])
    assert headers[0] < 300 and headers == sorted(headers) and headers[-1] < blocks[0][0]
    assert all(start + size <= following for (start, size), (following, _) in pairwise(blocks))
    for start, size in blocks:  # Each block has its size before it, and its last bytes again after it.
        assert int.from_bytes(content[start - 4 : start], "little") == size
        assert content[start + size - 4 : start + size] == content[start + size : start + size + 4]


@pytest.mark.parametrize(
    ("shape", "bands", "numbers", "place"),
    [
        ((300, 600), 3, (3, 40), GRID),
        ((513, 20), 3, (7, 1000), POINTS),
        ((520, 9), 2, (1, 2), GRID),
        ((5, 4), 3, (1, 2), None),
    ],
)
def test_a_class_map_is_cloud_optimised_and_keeps_its_colours(tmp_path, shape, bands, numbers, place):
    scene = replace(Scene.from_array(np.ones((*shape, 3)), "C2"), georeference=lambda: place)
    classes = tuple(map(LabelClass, numbers, ["water", "<town>"], ["#0000ff", "#ff0180"]))
    names, dtype = ("class", "second", "third")[:bands], np.min_scalar_type(max(numbers)).name
    values = np.random.default_rng(0).choice([0, *numbers], (bands, *shape))
    layout = MapLayout(names, dtype, 0, classes, is_cloud_optimised=True)
    write_map(
        tmp_path / "map.tif", scene, layout, lambda rows, columns: values[:, rows, columns], tile_shape=(128, 200)
    )
    assert_cloud_optimised(tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        np.testing.assert_array_equal(raster.read(), values)
        assert (raster.descriptions, raster.nodata, raster.tags()[f"CLASS_{numbers[1]}"]) == (names, 0, "<town>")
        assert [raster.colormap(1)[number] for number in numbers] == [(0, 0, 255, 255), (255, 1, 128, 255)]
        assert raster.colormap(1)[0][3] == 0
        assert (raster.crs == "EPSG:32631", len(raster.gcps[0])) == (place is GRID, 4 if place is POINTS else 0)
        # An overview holds classes, and no means of their numbers.
        assert set(raster.read(1, out_shape=(shape[0] // 4, shape[1] // 4)).ravel()) <= {0, *numbers}


def test_a_map_of_complex_channels_is_cloud_optimised(tmp_path):
    scene = Scene.from_array(np.random.default_rng(0).random((300, 7, 3)) + 1j, "C2")
    layout = MapLayout(scene.channels, "complex64", basis="C2", is_cloud_optimised=True)
    write_map(tmp_path / "map.tif", scene, layout, lambda *window: scene.read(*window).transpose(2, 0, 1))
    assert_cloud_optimised(tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        np.testing.assert_array_equal(raster.read().transpose(1, 2, 0), scene.read())
