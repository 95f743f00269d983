import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import miniatures as m
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.products.quicklook import ClassPicture, Composite
from polsweep.data.scene import Scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.job.loading import load_job

S = m.random_scattering((12, 10))
S[0, :3] = 0
NUMBERS = np.repeat([5, 0, 20], 40).reshape(12, 10)


@pytest.fixture
def files(tmp_path):
    return m.s2_folder(tmp_path / "site/S2", S, extra=m.MAP_INFO), m.npy(tmp_path / "site/gt.npy", NUMBERS)


def test_inspect_reports_size_basis_no_data_and_classes(polsweep, files):
    facts = json.loads(polsweep("inspect", files[0], "--labels", files[1], "--json"))
    assert [facts[key] for key in ("height", "width", "basis", "no_data_pixels")] == [12, 10, "S2", 3]
    assert [(entry["value"], entry["count"]) for entry in facts["classes"]] == [(5, 37), (20, 40)]
    assert facts["georeference"]["crs"] == "EPSG:32631"
    np.testing.assert_array_equal(np.array(Image.open("site-S2-pauli.png"))[..., 3] > 0, S.any(-1))
    text = polsweep("inspect", files[0], "--crop", "0:6,:", "--multilook", "3,1", "--no-quicklook")
    assert re.search(r"2 rows × 10 columns\nBasis +T3", text)


def test_the_quicklook_shows_even_bounce_red_cross_polar_green_and_odd_bounce_blue(polsweep, tmp_path):
    targets = np.complex64([[[1, 0, 0, -1], [0, 1, 1, 0], [1, 0, 0, 1]]])
    polsweep("inspect", m.s2_folder(tmp_path / "S2", targets), "--quicklook", "look.png")
    np.testing.assert_array_equal(np.array(Image.open("look.png"))[0, :, :3], 255 * np.eye(3))


def test_pictures_of_large_scenes_do_not_depend_on_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("polsweep.data.products.quicklook.MAX_COMPOSITE_SIDE", 4)
    monkeypatch.setattr("polsweep.data.products.quicklook.MAX_CLASS_PICTURE_SIDE", 4)
    scene, powers = Scene.from_array(S, "S2"), abs(S[..., :3])
    for name, tile in {"whole": (12, 10), "tiled": (5, 2)}.items():
        composite, classes = Composite(scene.shape), ClassPicture(scene.shape, {5: "#ff0000", 20: "#00ff00"}, 0)
        for window in scene.tiles(tile):
            composite.add(window, powers[window])
            classes.add(window, NUMBERS[window])
        composite.save(tmp_path / f"{name}.png")
        classes.save(tmp_path / "classes.png")
        np.testing.assert_array_equal(Image.open(tmp_path / "classes.png"), NUMBERS[::3, ::3])
    np.testing.assert_array_equal(Image.open(tmp_path / "whole.png"), Image.open(tmp_path / "tiled.png"))


def test_inspect_counts_the_patches_of_a_collection(polsweep, tmp_path):
    for name in ("sea/1", "sea/2", "town/1"):
        m.npy(tmp_path / f"patches/{name}.npy", S)
    assert re.search(r"3 patches of 12 rows.*2  sea\n.*1  town", polsweep("inspect", "patches"), re.DOTALL)
    with pytest.raises(InputError, match="collection of patches, but a scene is needed"):
        polsweep("init", "patches")


def test_init_writes_a_job_that_loads_the_same_data_after_a_move(polsweep, files, tmp_path):
    expected = load_labelled_scene(SceneSource(path=files[0], labels=files[1], multilook=2, unlabelled=[]))
    polsweep("init", files[0], "--labels", files[1], "--multilook", "2", "--unlabelled", "none", "--out", "site/a.yaml")
    job = load_job((tmp_path / "site").rename(tmp_path / "moved") / "a.yaml")
    assert load_labelled_scene(job.data).digest == expected.digest
    assert json.loads(polsweep("inspect", "moved/a.yaml", "--json"))["height"] == 6


def test_the_commented_lines_of_the_job_are_valid(polsweep, files):
    polsweep("init", files[0], "--out", "job.yaml")
    job = Path("job.yaml")
    job.write_text(re.sub(r"(?m)^( *)# (?= *[a-z_-]+:)", r"\1", job.read_text()))
    loaded = load_job(job)
    assert loaded.search.trials and loaded.ablate.arms and loaded.data.filter and loaded.data.labels


@pytest.mark.parametrize("name", ["1e3", "no", "a: b #\"c' {d} é", "~x", "line\nbreak", "${oc.env:HOME}", "a${"])
def test_odd_names_stay_text(polsweep, tmp_path, name):
    folder = m.t3_folder(tmp_path / name, S)
    polsweep("init", folder, "--out", f"./{name}.yaml")
    job = load_job(tmp_path / f"{name}.yaml")
    assert (job.name, job.data.path) == (name, folder)


def test_init_never_replaces_a_file_and_writes_nothing_for_bad_labels(polsweep, files, tmp_path):
    Path("site-S2.yaml").write_text("mine")
    with pytest.raises(InputError, match="never replaces"):
        polsweep("init", files[0], "--labels", files[1])
    with pytest.raises(InputError, match="at least two"):
        polsweep("init", files[0], "--labels", files[1], "--unlabelled", "0,5", "--out", "new.yaml")
    assert [file.read_text() for file in tmp_path.glob("*.yaml")] == ["mine"]


@pytest.mark.parametrize("command", [["inspect"], ["init"], ["decompose", "pauli", "--out", "a.tif"]])
def test_no_command_takes_decibels(polsweep, tmp_path, command):
    images = m.real_elements(m.coherency(S[1:] / 4000), "T")
    folder = m.polsarpro(tmp_path / "T3", images | {"T22": 10 * np.log10(images["T22"])})
    with pytest.raises(InputError, match=r"T22 .* decibels"):
        polsweep(*command, folder)


@pytest.mark.parametrize(("answer", "values"), [("255", [0, 1, 2]), ("0", [1, 2, 255]), ("only,2", [0, 1, 255])])
def test_the_answer_to_a_question_about_labels_reaches_the_job(polsweep, files, tmp_path, answer, values):
    labels = m.npy(tmp_path / "gt.npy", np.repeat([0, 1, 2, 255], 30).reshape(12, 10))
    with pytest.raises(InputError, match="0 or 255"):
        polsweep("init", files[0], "--labels", labels)
    polsweep("init", files[0], "--labels", labels, "--unlabelled", answer, "--out", "a.yaml")
    assert [entry.value for entry in load_labelled_scene(load_job(tmp_path / "a.yaml").data).classes] == values
