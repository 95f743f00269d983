import numpy as np
import pytest
import rasterio
import torch

from campaigns import TILES, start_run, write_patches
from polsweep.data.readers import read_scene
from polsweep.data.scene import Scene
from polsweep.errors import InputError
from polsweep.inference.adaptation import Corrections
from polsweep.inference.prediction import predict_array, predict_map
from tiers import one_in

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def mapped(predictor, values, file, basis="S2"):
    # A single pixel of speckle may lie outside the training scene's range.
    predict_map(predictor, Scene.from_array(values, basis), file, corrections=Corrections(force=values.size <= 4))
    with rasterio.open(file) as raster:
        return raster.read()


@pytest.mark.parametrize("shape", [(1, 1), (5, 37), (50, 33)])
def test_blending_an_identity_gives_back_a_scene_of_any_size(tmp_path, shape):
    run = start_run(tmp_path, {"task": "reconstruction", "data.amplitude_range": [1e-9, 1e4]}, TILES)
    run.task.predictor.model = torch.nn.Identity()
    values = run.spec.data.values[: shape[0], : shape[1]].copy()
    values[1:2, 3:5] = np.nan
    mapped(run.task.predictor, values, tmp_path / "out.tif")
    again = read_scene(tmp_path / "out.tif")
    assert again.channels == ("HH", "HV", "VH", "VV")
    np.testing.assert_allclose(again.read(), values, rtol=1e-4)


@pytest.mark.parametrize("task", one_in(2, ["segmentation", "reconstruction"]))
def test_windows_leave_no_seams(tmp_path, monkeypatch, task):
    run = start_run(tmp_path, {"task": task, "train.epochs": 8}, TILES)
    run.finish()
    values = start_run(tmp_path, {"task": "reconstruction"}, TILES).spec.data.values[:61, :70]
    whole = mapped(run.task.predictor, values, tmp_path / "whole.tif")
    monkeypatch.setattr("polsweep.inference.prediction._TILED_WINDOW", (27, 19))
    np.testing.assert_allclose(mapped(run.task.predictor, values, tmp_path / "parts.tif"), whole, rtol=1e-3, atol=1e-5)
    if task == "segmentation":
        labels = run.spec.data.labels[:61, :70]
        assert np.mean((whole[0] == labels + 1)[labels >= 0]) > 0.7


def test_a_patch_classifier_slides_over_the_polarisation_that_it_knows(tmp_path):
    changes = {"task": "image", "data": {"path": str(write_patches(tmp_path / "patches"))}, "train.epochs": 12}
    run = start_run(tmp_path, changes | {"model.domain": "real", "train.keep": "last"}, TILES)
    run.finish()
    images, predictor = run.spec.data, run.task.predictor
    assert np.mean(predict_array(predictor, images.patches) == images.labels + 1) > 0.9
    hh = np.hstack([*images.patches[:3], *images.patches[-3:]])
    classes = mapped(predictor, np.dstack([hh, *[hh[:, ::-1]] * 3]), tmp_path / "out.tif")[0]
    assert (classes[:, :32] == 1).all() and (classes[:, -32:] == 2).all()
    with pytest.raises(InputError, match="single-look channels HH"):
        mapped(predictor, np.tile(hh, 6), tmp_path / "out.tif", "T3")
    with pytest.raises(InputError, match=r"\(N, 16, 16, C\)"):
        predict_array(predictor, hh)
