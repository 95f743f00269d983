import json
import shutil

import numpy as np
import pytest
import rasterio
import shapely
from sklearn import metrics

import farms
import miniatures as m
import polsweep as api
import sites
from campaigns import TILES, run_job, start_run
from polsweep.errors import InputError
from polsweep.records.results import Results
from vector_files import on_ground, vectors

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
NAMES = np.array(["", *farms.CROPS])


@pytest.fixture(scope="module")
def model(farm_campaign):
    return api.load_model(farm_campaign[0])


@pytest.fixture(scope="module")
def mapped(model, other_farm, tmp_path_factory):
    """The name of each pixel's class in the other farm's map."""
    with rasterio.open(api.predict(model, other_farm.scene, tmp_path_factory.mktemp("map") / "map.tif")) as raster:
        return NAMES[raster.read(1)]


def test_the_scores_are_scikit_learns_of_the_map(polsweep, farm_campaign, other_farm, mapped):
    command = "evaluate", farm_campaign[0], other_farm.scene, "--labels", other_farm.labels
    found = json.loads(polsweep(*command, "--json"))
    truth, predicted = other_farm.truth[other_farm.truth != ""], mapped[other_farm.truth != ""]
    expected = {
        "oa": metrics.accuracy_score(truth, predicted),
        "aa": metrics.balanced_accuracy_score(truth, predicted),
        "kappa": metrics.cohen_kappa_score(truth, predicted),
        "f1": metrics.f1_score(truth, predicted, average="macro"),
    }
    for name, score in expected.items():
        assert found["intervals"][name][0] < found[name] == pytest.approx(100 * score)
        assert found[name] < found["intervals"][name][1]
    assert found["confusion"] == metrics.confusion_matrix(truth, predicted, labels=list(farms.COVERS)).tolist()
    assert [(entry["number"], entry["name"]) for entry in found["classes"]] == [
        *enumerate(farms.CROPS, 1),
        (None, "water"),
    ]
    hectares = [0.01 * np.sum(mapped == name) for name in farms.COVERS]
    assert [entry["mapped_hectares"] for entry in found["classes"]] == pytest.approx(hectares, rel=1e-3)
    by_field = (mapped == other_farm.truth).reshape(6, 16, 6, 16).sum((1, 3)).ravel()
    assert [field["accuracy"] for field in found["fields"]] == pytest.approx(by_field)
    assert found["overlap"] == {"trained": 0, "near": 0, "in_trained_field": 0} and found["adjusted"] is None
    assert 25 <= found["unfamiliar"] < 29

    text = polsweep(*command, "--no-areas")
    assert f"OA {found['oa']:7.2f}" in text and "no class water, which makes 900 pixels wrong" in text
    assert "WARNING" not in text and "mapped_pixels" not in text


def test_classes_are_matched_by_name_or_by_number(model, other_farm, tmp_path):
    expected = api.evaluate(model, other_farm.scene, other_farm.labels, unlabelled="water", areas=False)
    numbers = sum(number * (other_farm.truth == name) for number, name in enumerate(NAMES)).astype(np.uint8)
    by_number = api.evaluate(model, other_farm.scene, m.npy(tmp_path / "numbers.npy", numbers), areas=False)
    renumbered = m.npy(tmp_path / "other.npy", np.array([0, 9, 2, 4], np.uint8)[numbers])
    by_name = api.evaluate(model, other_farm.scene, renumbered, classes={9: "Barley ", 2: "OATS", 4: "wheat"})
    for found in (by_number, by_name):
        assert found.confusion.equals(expected.confusion) and found.intervals["oa"] == pytest.approx(
            expected.intervals["oa"]
        )
    with pytest.raises(InputError, match=r"\(11; 12; 13\) have none of the model's classes \(1 barley; 2 oats"):
        api.evaluate(model, other_farm.scene, m.npy(tmp_path / "far.npy", np.where(numbers, numbers + 10, 0)))
    with pytest.raises(InputError, match="Class 1 is 'barley' to the model and 'rye' in the labels"):
        api.evaluate(model, other_farm.scene, tmp_path / "numbers.npy", classes={1: "rye"})


def test_a_probability_sample_recovers_the_true_areas(model, other_farm, mapped, tmp_path):
    truth, generator = other_farm.covers.repeat(16, 0).repeat(16, 1), np.random.default_rng(0)
    strata = zip(farms.CROPS, (400, 60, 60), strict=True)
    places = np.concatenate([generator.permutation(np.argwhere(mapped == name))[:count] for name, count in strata])
    points = on_ground(shapely.points(places[:, ::-1] + (900.5, 0.5)), "EPSG:4326")
    sample = vectors(tmp_path / "sample.gpkg", points, "EPSG:4326", cover=truth[*places.T].tolist())
    assert api.evaluate(model, other_farm.scene, sample).adjusted is None
    found = api.evaluate(model, other_farm.scene, sample, probability_sample=True)
    assert abs(found.adjusted["oa"] - 100 * np.mean(mapped == truth)) < found.adjusted["margin"] < 9
    assert (abs(found.classes["adjusted_hectares"] - 9 * 2.56) < found.classes["adjusted_hectares_margin"]).all()
    assert "Area-adjusted OA" in str(found) and found.classes["mapped_hectares"].iloc[-1] == 0
    with pytest.raises(InputError, match="are no such sample"):
        api.evaluate(model, other_farm.scene, other_farm.labels, probability_sample=True)


def test_training_pixels_are_found_in_the_scene_in_a_cropped_copy_and_on_its_ground(farm_campaign, tmp_path):
    campaign, home = farm_campaign
    run = Results.read(campaign).records[0]
    trained = run.folder.maps()["parts"] == 1
    alone = api.load_model(shutil.copy(run.folder.model_file, tmp_path))
    found = api.evaluate(alone, home.scene, home.labels)
    assert found.overlap["trained"] == trained.sum() and f"{trained.sum()} trained the model" in str(found)
    # What lies apart from training is the fold's own test.
    assert found.independent["pixels"] == run.config["items"]["test"]
    assert found.independent["oa"] == pytest.approx(run.metrics["test_oa"])

    part = np.s_[13:70, 21:]
    numbers = sum(number * (home.truth == name) for number, name in enumerate(NAMES))
    copy = m.t3_folder(tmp_path / "T3", 1000 * home.scattering[part])
    beside = m.npy(tmp_path / "beside.npy", np.where(trained, 0, numbers)[part])
    assert (
        api.evaluate(alone, copy, m.npy(tmp_path / "all.npy", numbers[part]), gain=1e-6).overlap["trained"]
        == trained[part].sum()
    )
    near = api.evaluate(alone, copy, beside, force=True)
    assert near.overlap["trained"] == 0 < near.overlap["near"] and near.notes[0].startswith("WARNING")

    next_year = farms.farm(tmp_path / "next", seed=5)
    assert (
        f"{trained.sum()} lie on ground that trained" in api.evaluate(alone, next_year.scene, next_year.labels).notes[0]
    )


def test_a_model_of_multilooked_tiles_is_scored_on_its_own_grid(tmp_path):
    run = start_run(
        tmp_path, {"task": "segmentation", "data.multilook": [2, 1], "data.patch_size": 8, "train.epochs": 1}, TILES
    )
    run.finish()
    found = api.evaluate(run.folder.path, {"simulate": TILES["data"]["simulate"]})
    assert found.pixels == np.sum(run.spec.data.labels >= 0)
    assert found.overlap["trained"] > run.task.labels[run.task.units(run.task.train_items)].ge(0).sum() > 0
    assert "mapped_hectares" not in found.classes and found.classes["mapped_pixels"].sum() == 48 * 96


def test_a_campaign_on_a_stack_is_scored_where_a_date_is_missing(polsweep, tmp_path):
    data, numbers = sites.three_dates(tmp_path)
    run_job(
        tmp_path, {"data": data | {"patch_size": 3}, "split": {"kind": "random", "val": 0}, "seeds": [0]}, farms.JOB
    )
    for arm in ("base", "wishart", "random-forest"):
        found = json.loads(polsweep("evaluate", "out", "job.yaml", "--arm", arm, "--json"))
        assert found["pixels"] == np.count_nonzero(numbers) and found["oa"] > 85 and found["unfamiliar"] < 5
        assert found["overlap"]["trained"] == Results.read(tmp_path / "out").records[0].config["items"]["train"]


def test_each_of_several_training_scenes_is_recognised(polsweep, tmp_path):
    data = {"scenes": sites.scenes(tmp_path, {"east": (32, 40), "west": (24, 32)}), "patch_size": 3}
    run_job(tmp_path, {"data": data, "split": {"by": "scene", "train": 0.1}, "seeds": [0]}, farms.JOB)
    tests_east = Results.read(tmp_path / "out").records[0]
    east, west = (api.evaluate(tests_east.folder.path, "job.yaml", scene_name=name) for name in ("east", "west"))
    assert east.overlap["near"] == 0 and east.oa == pytest.approx(tests_east.metrics["test_oa"])
    assert west.overlap["trained"] == tests_east.config["items"]["train"]
    polsweep("predict", "out", "job.yaml", "--scene", "west", "--arm", "nearest-label", "--out", "map.tif")


def test_what_cannot_be_scored_is_refused(polsweep, farm_campaign, other_farm, tmp_path):
    with pytest.raises(InputError, match="has no labels"):
        polsweep("evaluate", farm_campaign[0], other_farm.scene)
    mask = m.npy(tmp_path / "mask.npy", other_farm.truth == "")
    with pytest.raises(InputError, match="No labelled pixel has data"):
        polsweep("evaluate", farm_campaign[0], other_farm.scene, "--labels", other_farm.labels, "--mask", mask)
