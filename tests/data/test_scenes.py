"""Several scenes in one job: their classes, and splits that let nothing leak from one into another."""

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial import KDTree
from shapely import box

import miniatures as m
import sites
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from vector_files import on_ground, vectors

SHAPES = {"east": (40, 64), "north": (24, 33), "west": (57, 40)}


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    return sites.scenes(tmp_path_factory.mktemp("scenes"), SHAPES)


def load(scenes, **keys):
    return load_labelled_scene(SceneSource(scenes=scenes, **keys))


def names_on(scene, name):
    """The name of each pixel's class in one scene, or '' where it has none."""
    window = scene.canvas.windows[scene.canvas.names.index(name)]
    return np.array([*(entry.name for entry in scene.classes), ""])[scene.labels[window]]


def make(tmp_path, scenes, split, **more):
    data = {"scenes": scenes, "patch_size": more.pop("patch_size", 4)}
    return SpecFactory(tmp_path).make(RunSettings(data=data, split=split, **more))


def test_each_scene_is_what_it_would_be_alone_in_any_order(entries):
    together = load(entries, filter="boxcar")
    for name, window in zip(SHAPES, together.canvas.windows, strict=True):
        alone = load_labelled_scene(SceneSource(**entries[name], filter="boxcar"))
        np.testing.assert_array_equal(together.values[window], alone.values[:, :])
        np.testing.assert_array_equal(together.labels[window], alone.labels)
    assert load(dict(reversed(entries.items())), filter="boxcar").digest == together.digest != load(entries).digest


def test_named_classes_match_whatever_numbers_their_files_give(entries, tmp_path):
    shapes = [box(0, 0, 5, 5), box(10, 0, 15, 5)]
    drawn = vectors(tmp_path / "east.gpkg", on_ground(shapes), crop=["Wheat ", "barley"])
    west = entries["west"] | {"classes": {1: "oats", 2: "rye", 3: "wheat"}}
    scene = load({"east": entries["east"] | {"labels": drawn}, "west": west}, label_field="crop")
    assert sorted(entry.name.lower() for entry in scene.classes) == ["barley", "oats", "rye", "wheat"]
    assert len({entry.value for entry in scene.classes}) == len({entry.colour for entry in scene.classes}) == 4
    assert names_on(scene, "east")[2, [2, 12]].tolist() == ["Wheat", "barley"]
    expected = np.array(["", "oats", "rye", "Wheat"])[sites.checkers(SHAPES["west"])]
    np.testing.assert_array_equal(names_on(scene, "west"), expected)
    with pytest.raises(InputError, match="'east' are names, and cannot be matched with those of 'west'"):
        load({"east": entries["east"] | {"labels": drawn}, "west": entries["west"]})


def test_numbers_and_colours_match_although_a_scene_lacks_a_class(entries, tmp_path):
    from PIL import Image

    numbers = {name: sites.checkers(SHAPES[name]) for name in ("east", "west")}
    numbers["east"][numbers["east"] == 1] = 0
    palette = np.array([[0, 0, 0], [0, 0, 200], [0, 200, 0], [200, 0, 0]], np.uint8)
    for name, image in numbers.items():
        Image.fromarray(palette[image]).save(tmp_path / f"{name}.png")
        m.npy(tmp_path / f"{name}.npy", image)
    for suffix in ("npy", "png"):
        scene = load({name: entries[name] | {"labels": tmp_path / f"{name}.{suffix}"} for name in numbers})
        pairs = {pair for name in numbers for pair in zip(numbers[name].flat, names_on(scene, name).flat, strict=True)}
        assert len(pairs) == len({name for _, name in pairs}) == 4


def test_scenes_that_one_model_cannot_read_alike_are_refused_by_name(entries, tmp_path):
    east, west = entries["east"], entries["west"]
    dual = m.geotiff(tmp_path / "dual.tif", [*sites.speckle(np.ones((57, 40))).T[:2].swapaxes(1, 2)], ["HH", "HV"])
    halves = [east | {"crop": {"rows": rows}} for rows in ([0, 21], [20, 40])]
    for scenes, message in [
        ({"east": east, "west": west | {"path": dual}}, r"'east' is quad-pol T3 .* 'west' is dual-pol C2 \(HH, HV\)"),
        ({"east": east, "west": {"stack": [west["path"]] * 2}}, "'east' has 1 layer.* 'west' has 2"),
        ({"east": east, "west": west["path"]}, "In the scene 'west': The scene has no labels"),
        ({"east": east, "west": west | {"crop": {"rows": [0, 1]}}}, "'west' has no valid pixel with a label"),
        (dict(zip("ab", halves, strict=True)), "'a' and 'b' hold some of the same pixels"),
        ({"east": east | {"classes": {1: "oats"}}, "west": west | {"classes": {1: "rye"}}}, "Class 1 is 'oats'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(scenes)
    assert load({"east": east, "west": west | {"path": dual}}, dual_pol="HH-HV").pair == ("HH", "HV")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": {"scenes": ["a", "b"]}}, "give each scene a name"),
        ({"data": {"scenes": {"a.1": "a"}}}, "cannot hold a dot"),
        ({"data": {"scenes": {"a": {"labels": "a.png"}}}}, "scenes.a: give exactly one"),
        ({"data": {"scenes": {"a": {"path": "a", "filter": "boxcar"}}}}, "unknown key 'filter'"),
        ({"data": {"path": "a"}, "split": {"by": "scene"}}, "two or more"),
    ],
)
def test_impossible_scenes_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        RunSettings(**keys)


def test_every_path_starts_at_the_jobs_folder_and_survives_writing(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "data:\n  labels: all.gpkg\n  scenes:\n    2023: a/T3\n"
        "    b: {stack: [may/T3, {path: june/T3, mask: cloud.png}], labels: b.png}\n"
        "ablate: {arms: {other: {data.scenes.b.labels: c.png}}}\n"
    )
    job = load_job(tmp_path / "job.yaml")
    a, b = job.data.each_scene().values()
    paths = [a.path, a.labels, b.labels, b.stack[0].path, b.stack[1].mask]
    assert paths == [tmp_path / name for name in ("a/T3", "all.gpkg", "b.png", "may/T3", "cloud.png")]
    assert job.ablate.arms["other"] == {"data.scenes.b.labels": str(tmp_path / "c.png")}
    assert load_job(job.written()).data == job.data


@pytest.mark.parametrize("task", ["pixel", "segmentation"])
def test_a_scene_left_out_is_tested_whole_and_steers_nothing(entries, tmp_path, task):
    split = {"by": "scene", "val": 1, "train": 0.3}
    for fold, name in enumerate(SHAPES, 1):
        spec = make(
            tmp_path, entries, split, fold=fold, task=task, patch_size=4, model={} if task == "pixel" else {"depth": 1}
        )
        scenes = {part: set(spec.data.canvas.scene_of(items)) for part, items in spec.split.parts.items()}
        assert (spec.split.scene, scenes["test"]) == (name, {fold - 1})
        assert fold - 1 not in scenes["train"] | scenes["val"] and scenes["val"]
        assert set(spec.geography.cells) == {fold - 1}


def test_the_labels_of_a_scene_left_out_do_not_size_the_training_sample(entries, tmp_path):
    other = np.where(sites.checkers(SHAPES["west"]) > 0, 1, 0)
    changed = entries | {"west": entries["west"] | {"labels": m.npy(tmp_path / "ones.npy", other)}}
    first, second = (make(tmp_path, each, {"by": "scene", "train": 0.1}, fold=3).split for each in (entries, changed))
    assert np.array_equal(first.train, second.train)
    assert len(first.test) == other.sum()


@pytest.mark.parametrize("task", ["pixel", "segmentation"])
@pytest.mark.parametrize("kind", ["folds", "blocks"])
def test_scenes_of_one_ground_keep_test_fields_out_of_each_others_training(tmp_path, kind, task):
    """The second scene starts 16 columns to the right of the first, and has the same fields."""
    labels, scenes = sites.checkers((96, 112)), {}
    for name, left in (("a", 0), ("b", 16)):
        own = labels[:, left : left + 96]
        path = sites.quad_pol(
            tmp_path / f"{name}.tif", sites.speckle(1.0 + own, left), transform=sites.grid_at(0, left)
        )
        scenes[name] = {"path": path, "labels": m.npy(tmp_path / f"{name}.npy", own)}
    more = {"fold": 1 if kind == "folds" else None, "task": task, "model": {} if task == "pixel" else {"depth": 1}}
    spec = make(tmp_path, scenes, {"kind": kind, "train": 1, "buffer": 4}, patch_size=4, **more)
    layout, ground = SpecFactory(tmp_path).layout(spec.settings), []
    for items in (spec.split.train, spec.split.test):
        units = layout.units(items)
        ground.append(spec.data.canvas.places(units)[:, :2] + np.outer(spec.data.canvas.scene_of(units), [0, 16]))
    apart = KDTree(ground[0]).query(ground[1], p=np.inf)[0]
    assert spec.geography.to_train.min() >= apart.min() > 4


def test_one_mask_is_laid_over_every_scene(entries, tmp_path):
    regions = np.where(np.arange(2100) < 1500, 1, 3).astype(np.uint8) * np.ones((60, 1), np.uint8)
    spec = make(tmp_path, entries, {"kind": "mask", "path": m.geotiff(tmp_path / "mask.tif", [regions])})
    assert [set(spec.data.canvas.scene_of(items)) for items in spec.split.parts.values()] == [{0, 1}, set(), {2}]
