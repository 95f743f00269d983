import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

import miniatures as m
from polsweep.data.labels import LabelMap, default_colour, index_classes, read_integer_map, read_label_map
from polsweep.data.source import ClassStyle
from polsweep.errors import InputError

NUMBERS = np.array([[0, 7, 7, 200], [3, 3, 0, 200], [3, 7, 0, 0]], np.uint8)
INDICES = np.array([[-1, 1, 1, 2], [0, 0, -1, 2], [0, 1, -1, -1]])
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[[3, 7, 200]] = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def image(file, values, palette=None):
    picture = Image.fromarray(values)
    if palette is not None:
        picture.putpalette(palette.tobytes())
    picture.save(file)
    return file


def mat(file, **arrays):
    savemat(file, arrays)
    return file


WRITERS = {
    "grey": lambda d: image(d / "a.PNG", NUMBERS),
    "16-bit": lambda d: image(d / "a.png", NUMBERS.astype(np.uint16)),
    "grey saved as RGB": lambda d: image(d / "a.png", np.dstack([NUMBERS] * 3)),
    "grey with alpha": lambda d: image(d / "a.png", np.dstack([NUMBERS + np.uint8(NUMBERS == 0), NUMBERS])),
    "palette": lambda d: image(d / "a.png", NUMBERS, COLOURS),
    "palette BMP": lambda d: image(d / "a.bmp", NUMBERS, COLOURS),
    "npy": lambda d: m.npy(d / "a.npy", NUMBERS.astype(np.int64)[None]),
    "npy with NaN": lambda d: m.npy(d / "a.npy", np.where(NUMBERS, NUMBERS, np.nan)[..., None]),
    "mat": lambda d: mat(d / "a.mat", gt=NUMBERS.astype(float), count=3, names="abc", T=np.ones((3, 4, 3, 3))),
    "mat v7.3": lambda d: m.matlab_v73(d / "a.mat", {"gt": NUMBERS}),
    "geotiff": lambda d: m.geotiff(d / "a.tif", [NUMBERS], colours=dict(enumerate(map(tuple, COLOURS)))),
    "geotiff with no-data": lambda d: m.geotiff(d / "a.tif", [np.where(NUMBERS, NUMBERS, np.uint8(255))], nodata=255),
    "float geotiff": lambda d: m.geotiff(
        d / "a.tif", [np.float32(np.where(NUMBERS, NUMBERS, -3.4e38))], nodata=-3.4e38
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_labels(name, tmp_path):
    file = WRITERS[name](tmp_path)
    indices, classes = index_classes(read_label_map(file))
    np.testing.assert_array_equal(indices, INDICES)
    np.testing.assert_array_equal(read_integer_map(file), NUMBERS)
    assert (indices.dtype, [entry.value for entry in classes]) == (np.int16, [3, 7, 200])
    assert (classes[0].colour == "#ff0000") == (name in ("palette", "palette BMP", "geotiff"))


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_labels_are_refused_by_name(name, tmp_path):
    file = WRITERS[name](tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match=file.name):
        read_label_map(file)


def test_colours_are_numbered_in_order_or_as_the_job_says(tmp_path):
    stored = read_label_map(image(tmp_path / "a.png", COLOURS[NUMBERS]))
    _, classes = index_classes(stored)
    assert [(entry.value, entry.colour) for entry in classes] == [(1, "#0000ff"), (2, "#00ff00"), (3, "#ff0000")]
    styles = {3: ClassStyle(name="town", colour="#FF0000"), 7: ClassStyle(colour="#00ff00")}
    with pytest.raises(InputError, match="no class has the colour #0000ff"):
        index_classes(stored, styles=styles)
    indices, classes = index_classes(stored, [0, "#0000ff"], styles)
    np.testing.assert_array_equal(indices, np.where(INDICES == 2, -1, INDICES))
    assert [(entry.value, entry.name) for entry in classes] == [(3, "town"), (7, "class 7")]


@pytest.mark.parametrize(
    ("writer", "message"),
    [
        (lambda d: m.npy(d / "a.npy", INDICES), "-1 or 0 could mark"),
        (lambda d: m.geotiff(d / "a.tif", [NUMBERS], nodata=200), "0 or 200 could mark"),
        (lambda d: image(d / "a.png", NUMBERS, np.roll(COLOURS, -3, axis=0)), "0 or 3 or 7 or 200 could mark"),
        (lambda d: image(d / "a.png", np.uint8([[[0, 0, 0], [255] * 3, [9, 0, 0]]])), "'#000000' or '#ffffff' could"),
        (lambda d: m.npy(d / "a.npy", NUMBERS / 2), "such as 3.5"),
        (lambda d: m.npy(d / "a.npy", np.arange(900).reshape(30, 30)), "900 different values"),
        (lambda d: m.npy(d / "a.npy", np.zeros((3, 4, 5))), "one whole number per pixel"),
        (lambda d: mat(d / "a.mat", train=NUMBERS, test=NUMBERS), "labels_variable"),
        (lambda d: image(d / "a.jpg", NUMBERS), "JPEG would blur"),
        (lambda d: d / "a.png", "a.png is missing"),
    ],
)
def test_unclear_labels_are_refused_with_the_cause(writer, message, tmp_path):
    with pytest.raises(InputError, match=message):
        index_classes(read_label_map(writer(tmp_path)))


def test_naming_class_zero_makes_it_a_class(tmp_path):
    indices, classes = index_classes(
        read_label_map(m.npy(tmp_path / "a.npy", INDICES)), styles={0: ClassStyle(name="sea")}
    )
    np.testing.assert_array_equal(indices, INDICES)
    assert classes[0].name == "sea"


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=40))
def test_any_class_numbers_survive_indexing(numbers):
    indices, classes = index_classes(LabelMap(None, np.array([numbers], np.int32)), unlabelled=["only", numbers[0]])
    assert [classes[index].value if index >= 0 else numbers[0] for index in indices[0]] == numbers


def test_default_colours_are_distinct():
    assert len({default_colour(index) for index in range(254)}) == 254


ENVI_CLASSES = (
    "file type = ENVI Classification\nclasses = 4\nclass lookup = {\n 0, 0, 0, 255, 0, 0,\n 0, 0, 0, 255,255,255}\n"
    "class names = {\n Unclassified, open water,\n oat, rye}\n"
)
ENVI_NUMBERS = np.uint8([[0, 1, 1], [2, 3, 0]])


@pytest.mark.parametrize(("data", "header"), [("roi", "roi.hdr"), ("roi.dat", "ROI.HDR"), ("roi.img", "roi.img.hdr")])
def test_an_envi_classification_brings_its_names_and_colours(data, header, tmp_path):
    m.envi(tmp_path / data, tmp_path / header, ENVI_NUMBERS, extra=ENVI_CLASSES)
    for name in (data, header):
        indices, classes = index_classes(read_label_map(tmp_path / name), styles={3: ClassStyle(name="barley")})
        np.testing.assert_array_equal(indices, ENVI_NUMBERS.astype(int) - 1)
        assert [entry.name for entry in classes] == ["open water", "oat", "barley"]
        assert [entry.colour for entry in classes] == ["#ff0000", "#000000", "#ffffff"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("oat", "oat, winter", "4 classes, counting 0, but 'class names' has 5"),
        ("rye}", "rye", "does not close the list 'class names'"),
        ("255, 0, 0", "256, 0, 0", "three numbers from 0 to 255"),
        ("Unclassified", "sea", r"0 \(sea\) could mark unlabelled pixels or be a class"),
    ],
)
def test_an_unclear_envi_classification_is_refused(old, new, message, tmp_path):
    m.envi(tmp_path / "roi", tmp_path / "roi.hdr", ENVI_NUMBERS, extra=ENVI_CLASSES.replace(old, new))
    with pytest.raises(InputError, match=message):
        index_classes(read_label_map(tmp_path / "roi"))
