"""`predict CAMPAIGN`: the mean of an arm's models, its calibration, its unfamiliar pixels, and the controls."""

import pickle
import shutil

import numpy as np
import pytest
import rasterio
import torch

import farms
import miniatures as m
import polsweep as api
import sites
from campaigns import run_job
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.dense import probabilities_at
from polsweep.inference.experience.calibration import calibration_error, fit_temperature, tempered
from polsweep.records.results import Results

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
NAMES = np.array(["", *farms.CROPS])


def bands(file):
    with rasterio.open(file) as raster:
        return raster.read()


def runs_of(campaign, arm="base"):
    results = Results.read(campaign)
    return results.runs(next(each for each in results.manifest.arms if each.name == arm))


def raw_probabilities(runs, scattering):
    values = torch.from_numpy(farms.t3_of(scattering))
    pixels = torch.arange(values[..., 0].numel())
    return torch.stack([probabilities_at(load_predictor(run.folder.path), values, pixels) for run in runs])


def test_a_campaigns_map_is_the_mean_of_its_folds_and_seeds(polsweep, farm_campaign, other_farm):
    campaign, _ = farm_campaign
    polsweep("predict", campaign, other_farm.scene, "--out", "map.tif", "--probabilities", "each.tif")
    polsweep("predict", campaign, other_farm.scene, "--out", "one.tif", "--seeds", "1")
    each = raw_probabilities(runs_of(campaign), other_farm.scattering)
    (numbers, confidence, _), percent = bands("map.tif").reshape(3, -1), bands("each.tif").reshape(3, -1).astype(int)
    assert len(each) == 6 and np.mean(numbers == each.mean(0).argmax(1).numpy() + 1) > 0.9995
    assert np.mean(bands("one.tif")[0].ravel() == each[3:].mean(0).argmax(1).numpy() + 1) > 0.9995
    assert np.mean(bands("one.tif")[0].ravel() == numbers) < 0.99
    np.testing.assert_array_equal(percent.max(0), confidence)
    assert np.abs(percent.sum(0) - 100).max() <= 1
    with rasterio.open("map.tif") as classes, rasterio.open("each.tif") as shares:
        assert shares.descriptions == tuple(farms.CROPS) and shares.transform == classes.transform == sites.grid_at(
            0, 900
        )
        assert {raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] for raster in (classes, shares)} == {"COG"}
        assert classes.tags()["CALIBRATED"] == "yes" and classes.colormap(1)[1] != (1, 1, 1, 255)


@pytest.mark.parametrize("members", [slice(1), slice(None)], ids=["run", "campaign"])
def test_calibration_lowers_the_error_on_a_scene_that_did_not_fit_it(farm_campaign, other_farm, members):
    campaign, _ = farm_campaign
    runs = runs_of(campaign)[members]
    is_crop = np.isin(other_farm.truth, NAMES[1:]).ravel()
    before = raw_probabilities(runs, other_farm.scattering).mean(0)[is_crop]
    model = api.load_model(campaign if runs[1:] else runs[0].folder.path)
    after = torch.from_numpy(model.probabilities(farms.t3_of(other_farm.scattering))).flatten(0, 1)[is_crop]
    assert (before.argmax(1) == after.argmax(1)).float().mean() > 0.999
    is_right = torch.from_numpy(NAMES[1:][after.argmax(1)] == other_farm.truth.ravel()[is_crop])
    errors = [calibration_error(each.amax(1), is_right) for each in (before, after)]
    assert errors[0] > 15 and errors[1] < errors[0] / 2


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_the_fit_finds_a_known_temperature(temperature):
    generator = torch.Generator().manual_seed(0)
    true = (2 * torch.randn(20_000, 5, generator=generator)).softmax(1)
    labels = torch.multinomial(true, 1, generator=generator)[:, 0]
    assert fit_temperature(tempered(true, 1 / temperature), labels) == pytest.approx(temperature, rel=0.06)


def test_the_third_band_marks_a_class_that_did_not_train(polsweep, farm_campaign, other_farm):
    polsweep("predict", farm_campaign[0], other_farm.scene, "--out", "map.tif")
    grades, truth = bands("map.tif")[2], other_farm.truth
    assert np.mean(grades[truth == "water"] == 100) > 0.99
    assert np.mean(grades[np.isin(truth, NAMES[1:])] == 100) < 0.05
    assert 35 < np.median(grades[np.isin(truth, NAMES[1:])]) < 65 and grades.min() >= 1


@pytest.mark.parametrize("control", ["wishart", "random-forest", "nearest-label"])
def test_a_control_maps_as_it_was_scored_without_any_pickle(polsweep, farm_campaign, monkeypatch, control):
    campaign, home = farm_campaign
    run = runs_of(campaign, control)[1]
    assert torch.serialization.get_unsafe_globals_in_checkpoint(run.folder.model_file) == []
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    monkeypatch.setattr("polsweep.inference.prediction._PIXEL_WINDOW", (50, 60))
    polsweep("predict", run.folder.path, home.scene, "--out", "run.tif")
    tested = run.folder.arrays()
    np.testing.assert_array_equal(bands("run.tif")[0].ravel()[tested["units"]], tested["predicted"] + 1)
    polsweep("predict", campaign, home.scene, "--arm", control, "--crop", "20:70,5:50", "--out", "arm.tif")
    truth = home.truth[20:70, 5:50]
    assert np.mean((NAMES[bands("arm.tif")[0]] == truth)[truth != ""]) > 0.9


def test_nearest_label_maps_no_other_scene(polsweep, farm_campaign, other_farm, tmp_path):
    with pytest.raises(InputError, match="only its training scene"):
        polsweep("predict", farm_campaign[0], other_farm.scene, "--arm", "nearest-label", "--out", "map.tif")
    assert not any(tmp_path.iterdir())


def test_corrections_reach_every_member(polsweep, farm_campaign, tmp_path):
    campaign, home = farm_campaign
    loud = m.geotiffs(tmp_path / "loud", m.by_name(100 * home.scattering[:40]))
    for arm in ("base", "wishart"):
        with pytest.raises(InputError, match="not calibrated alike"):
            polsweep("predict", campaign, loud, "--arm", arm, "--out", "map.tif")
        polsweep("predict", campaign, loud, "--arm", arm, "--gain", "1e-4", "--out", "map.tif")
        polsweep("predict", campaign, home.scene, "--arm", arm, "--crop", "0:40,:", "--out", "right.tif")
        assert np.mean(bands("map.tif") == bands("right.tif")) > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--arm", "wishard"], "Did you mean 'wishart'"),
        (["--seeds", "0,7"], r"finished only the seeds \[0, 1\]"),
        (["--seeds", "all"], "--seeds takes the numbers"),
        (["--probabilities", "map.tif"], "another name"),
        (["--probabilities", "each.png"], "must end in .tif"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(polsweep, farm_campaign, tmp_path, options, message):
    campaign, home = farm_campaign
    with pytest.raises(InputError, match=message):
        polsweep("predict", campaign, home.scene, "--out", "map.tif", *options)
    assert not any(tmp_path.iterdir())


def test_a_seed_with_a_missing_run_is_left_out_and_a_lost_control_is_stored_again(polsweep, farm_campaign, tmp_path):
    campaign, home = shutil.copytree(farm_campaign[0], tmp_path / "out"), farm_campaign[1]
    control = runs_of(campaign, "wishart")[0]
    control.folder.model_file.unlink()
    with pytest.raises(InputError, match="Run the campaign's job again"):
        polsweep("predict", campaign, home.scene, "--arm", "wishart", "--out", "map.tif")
    assert run_job(tmp_path, {"data": home.data}, farms.JOB)[1] == [control.run_id]
    assert len(api.load_model(campaign, arm="wishart").ensemble.members) == 6

    shutil.rmtree(runs_of(campaign)[0].folder.path)
    assert "Seeds [0] have unfinished" in polsweep("predict", campaign, home.scene, "--out", "map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.tags()["MODEL"] == "job: base (1 seed × 3 folds)"


def test_python_gives_what_the_command_does(polsweep, farm_campaign, tmp_path):
    campaign, home = farm_campaign
    polsweep("predict", campaign, home.scene, "--crop", "8:40,:", "--out", "command.tif")
    model = api.load_model(campaign)
    api.predict(model, home.scene, "keys.tif", crop={"rows": [8, 40]})
    api.predict(campaign, {"path": home.scene, "crop": {"rows": [8, 40]}}, tmp_path / "mapping.tif")
    for name in ("keys.tif", "mapping.tif"):
        np.testing.assert_array_equal(bands(name), bands("command.tif"))
    assert np.mean(model.predict(farms.t3_of(home.scattering[8:40])) == bands("command.tif")[0]) > 0.999
    assert [entry.name for entry in model.classes] == list(farms.CROPS) and len(model.networks) == 6
    with pytest.raises(InputError, match="Did you mean 'crop'"):
        api.predict(model, home.scene, "map.tif", cropp=1)
