"""A label map that could be read in two ways is refused with the cause, and read rightly once the user says which."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import miniatures as m
from polsweep.data.collections.images import load_images
from polsweep.data.labels import LabelMap, index_classes, read_label_map
from polsweep.data.sampling.image_layouts import ImageLayout
from polsweep.data.sampling.splits import SplitSettings
from polsweep.data.source import SceneSource
from polsweep.errors import InputError

FIELDS = np.repeat(np.arange(4), 60).reshape(24, 10)


def classes_of(labels, **keys):
    """The classes of an array or a file. The keys pass through JSON, as those of a job do."""
    source = SceneSource.model_validate_json(SceneSource(path="a", **keys).model_dump_json())
    stored = LabelMap("gt", labels) if isinstance(labels, np.ndarray) else read_label_map(labels)
    return index_classes(stored, source.unlabelled, source.classes)[1]


def values_of(labels, **keys):
    return [entry.value for entry in classes_of(labels, **keys)]


def numbered(*numbers):
    return np.array(numbers)[FIELDS]


def png(folder, image, palette=None):
    image = Image.fromarray(np.uint8(image)) if isinstance(image, np.ndarray) else image
    if palette:
        image.putpalette(bytes.fromhex("".join(palette)))
    image.save(folder / "a.png")
    return folder / "a.png"


@pytest.mark.parametrize("mark", [99, 200, 255, 999, 9999, 32767, 65535, -1, -9999])
def test_a_mark_for_ignore_beside_zero_is_asked_about(mark):
    labels = numbered(0, 1, 2, mark)
    with pytest.raises(InputError, match=f"(0 or {mark}|{mark} or 0) could mark"):
        classes_of(labels)
    assert values_of(labels, unlabelled=mark) == [0, 1, 2]
    assert values_of(labels, unlabelled=[0, mark]) == [1, 2]
    assert values_of(labels, classes={mark: "town"}) == sorted([1, 2, mark])


@pytest.mark.parametrize("numbers", [(1, 2, 3, 255), (60, 125, 190, 255)])
def test_255_is_asked_about_where_there_is_no_zero(numbers):
    with pytest.raises(InputError, match="255 could mark unlabelled pixels or be a class"):
        classes_of(numbered(*numbers))
    assert values_of(numbered(*numbers), unlabelled=[]) == list(numbers)


def test_a_class_that_init_merely_listed_is_still_asked_about():
    with pytest.raises(InputError, match="0 or 255"):
        classes_of(numbered(0, 1, 2, 255), classes={255: {"name": "class 255", "colour": "#123456"}})


@pytest.mark.parametrize("fill", [np.nan, -3.4e38, 2**32 - 1])
def test_zero_may_be_a_class_where_other_pixels_are_blank(fill, tmp_path):
    file = m.npy(tmp_path / "a.npy", numbered(0, 1, 2, fill))
    with pytest.raises(InputError, match=r"0 could mark .* other pixels are already marked"):
        classes_of(file)
    assert values_of(file, unlabelled=[]) == [0, 1, 2]
    assert values_of(file, classes=["soil", "town"]) == [1, 2]


@pytest.mark.parametrize(
    "palette", [("ff0000", "00ff00", "0000ff", "ffffff"), ("505050", "808080", "b0b0b0", "ffffff")]
)
def test_a_palette_with_a_white_background_is_asked_about(palette, tmp_path):
    file = png(tmp_path, FIELDS, palette)
    with pytest.raises(InputError, match="0 or 3 could mark"):
        classes_of(file)
    assert values_of(file, unlabelled="#ffffff") == [0, 1, 2]


def test_a_palette_that_paints_zero_like_a_class_is_asked_about(tmp_path):
    with pytest.raises(InputError, match="paints it #ff0000"):
        classes_of(png(tmp_path, FIELDS, ("ff0000", "00ff00", "0000ff", "ffff00")))
    for background in ("000000", "ffffff", "7d7d7d", "440154"):
        assert values_of(png(tmp_path, FIELDS, (background, "00ff00", "0000ff", "ffff00"))) == [1, 2, 3]


def test_dropping_a_class_does_not_make_the_background_one(tmp_path):
    with pytest.raises(InputError, match=r"0 in gt would become a class of 60 pixels.*\[0, 3\]"):
        classes_of(FIELDS, unlabelled=[3])
    assert values_of(FIELDS, unlabelled=[0, 3]) == [1, 2]
    assert values_of(FIELDS, unlabelled=["only", 3]) == [0, 1, 2]
    assert values_of(FIELDS, unlabelled=3, classes={0: "sea"}) == [0, 1, 2]
    with pytest.raises(InputError, match=r"'#000000' in .* would become a class"):
        classes_of(png(tmp_path, np.eye(4, 3)[FIELDS] * 255), unlabelled="#ff0000")


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (FIELDS, {"classes": ["unlabelled", "soil", "forest", "town"]}),
        (FIELDS, {"classes": ["sea", "soil", "forest", "town"]}),
        (FIELDS, {"classes": ["sea", "soil", "forest", "town"], "unlabelled": []}),
        (FIELDS, {"classes": ["Background", "soil", "forest", "town", "absent"]}),
        (numbered(0, 2, 3, 4), {"classes": ["soil", "forest", "town"]}),
    ],
)
def test_a_list_of_names_that_would_shift_is_refused(labels, keys):
    with pytest.raises(InputError, match="'classes' is a list"):
        classes_of(labels, **keys)


def test_names_that_fit_are_given_and_no_class_is_called_unlabelled():
    for classes in (["soil", "forest", "town"], {1: "soil", 2: "forest", 3: "town", 4: "absent"}):
        assert [entry.name for entry in classes_of(FIELDS, classes=classes)] == ["soil", "forest", "town"]
    with pytest.raises(InputError, match="calls 0 in gt 'No data'"):
        classes_of(FIELDS, classes={0: "No data", 1: "soil"})


def discs(mode, colours):
    image = Image.new(mode, (480, 384))
    for at, colour in enumerate(colours):
        ImageDraw.Draw(image).ellipse([10 + 155 * at, 20, 150 + 155 * at, 360], colour)
    return image


def through_jpeg(image):
    image.resize((120, 96), Image.NEAREST).save(stream := io.BytesIO(), "JPEG", quality=98)
    return Image.open(stream)


def speckled(image):
    pixels = np.array(image.resize((120, 96), Image.NEAREST), int)
    return (pixels + np.random.default_rng(0).integers(-1, 2, pixels.shape)).clip(0, 255)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: image.reduce(4),
        lambda image: image.reduce(2),
        lambda image: image.reduce(4).convert("RGB").quantize(16),
        lambda image: image.resize((60, 48), Image.NEAREST).resize((180, 144), Image.BILINEAR),
        through_jpeg,
        speckled,
    ],
)
@pytest.mark.parametrize(("mode", "colours"), [("RGB", ["red", "lime", "blue"]), ("L", [80, 160, 240])])
def test_smoothing_is_named(mode, colours, spoil, tmp_path):
    assert len(classes_of(png(tmp_path, discs(mode, colours)))) == 3
    with pytest.raises(InputError, match="smoothed"):
        classes_of(png(tmp_path, spoil(discs(mode, colours))))


def test_the_user_has_the_last_word_on_smoothing(tmp_path):
    image = discs("L", [80, 160, 240]).reduce(2)
    assert values_of(png(tmp_path, image), unlabelled=["only", 0]) == np.unique(image)[1:].tolist()


@given(st.integers(0, 1000), st.sampled_from([0.02, 1.0]), st.sampled_from([0.0, 0.3]), st.booleans())
def test_points_roads_and_noisy_maps_are_real_classes(seed, labelled, noisy, is_colour):
    random = np.random.default_rng(seed)
    labels = np.kron(random.integers(0, 9, (8, 8)), np.ones((10, 10), int))
    labels = np.where(random.random(labels.shape) < noisy, random.integers(0, 9, labels.shape), labels)
    labels *= random.random(labels.shape) < labelled
    labels[33], labels[:, 40], labels[5, 5] = 9, 10, 11
    codes = np.arange(12) * 20
    if is_colour:
        codes = np.array([0, *(int(colour, 16) for colour in PAINT.split())])
    indices, _ = index_classes(LabelMap("gt", codes[labels], is_colour))
    assert len(np.unique(indices)) == len(np.unique(labels))


PAINT = "2166ac 1b7837 5ad1c4 8fd14f f5e342 b2186b f28e2b 6a3d9a e31a1c 00ffff ff00ff"


@pytest.mark.parametrize("numbers", [(0, 85, 170, 255), (0, 10, 20, 100), (0, 3, 7, 200), (11, 12, 21, 22)])
def test_plain_maps_need_no_answer(numbers):
    assert values_of(numbered(*numbers)) == [number for number in numbers if number]


def test_254_classes_are_read_and_255_are_not():
    pixels = np.arange(96 * 120).reshape(96, 120)
    assert len(classes_of(pixels % 255)) == 254
    for labels, keys in [(pixels % 255 + 1, {}), (pixels % 255, {"unlabelled": []}), (pixels % 256, {})]:
        with pytest.raises(InputError, match="at most 254"):
            classes_of(labels, **keys)


DATASET = """
import numpy as np

def items(numbers, is_map):
    image = np.arange(1, 17).reshape(1, 4, 4) * 1j
    return [(image, np.full((4, 4), number) if is_map else number) for number in numbers]
"""


@pytest.mark.parametrize(
    ("task", "mark"), [("segmentation", 255), ("segmentation", -100), ("segmentation", 65535), ("image", 255)]
)
def test_a_datasets_mark_for_ignore_is_asked_about(task, mark, tmp_path):
    (tmp_path / "marked.py").write_text(DATASET)
    options = {"numbers": [0, 1, 2, mark], "is_map": task != "image"}
    keys = {"dataset": f"{tmp_path}/marked.py:items", "options": options}
    with pytest.raises(InputError, match="could mark unlabelled"):
        load_images(SceneSource(**keys), task)
    labels = load_images(SceneSource(**keys, unlabelled=mark), task).labels
    assert labels.reshape(4, -1)[:, 0].tolist() == [0, 1, 2, -1]


@pytest.mark.parametrize("mark", [255, -1])
def test_a_collections_mark_for_ignore_is_asked_about(mark, tmp_path):
    m.npy(tmp_path / "city/HH.npy", m.random_scattering((4, 8, 6))[..., 0])
    m.npy(tmp_path / "city/Labels.npy", [0, 1, mark, 2])
    with pytest.raises(InputError, match=f"{mark} could mark unlabelled patches"):
        load_images(SceneSource(path=tmp_path))
    assert load_images(SceneSource(path=tmp_path, unlabelled=mark)).labels.tolist() == [0, 1, -1, 2]


def test_unlabelled_patches_fall_in_no_part_of_a_block_split(tmp_path):
    m.npy(tmp_path / "city/HH.npy", m.random_scattering((90, 4, 4))[..., 0])
    m.npy(tmp_path / "city/Labels.npy", [0, 1, 255] * 30)
    layout, settings = ImageLayout(load_images(SceneSource(path=tmp_path, unlabelled=255))), SplitSettings()
    split = layout.draw(layout.regions(settings, None), settings, 0)
    assert sorted([*split.train, *split.val, *split.test]) == [index for index in range(90) if index % 3 != 2]


def test_a_folder_of_unlabelled_patches_is_asked_about(tmp_path):
    for name in ("sea", "town", "unlabeled"):
        m.npy(tmp_path / name / "0.npy", m.random_scattering())
    with pytest.raises(InputError, match=r"3 \(unlabeled\) could mark"):
        load_images(SceneSource(path=tmp_path))
    assert load_images(SceneSource(path=tmp_path, unlabelled=3)).labels.tolist() == [0, 1, -1]
