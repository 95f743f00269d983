import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from scipy.ndimage import uniform_filter

import miniatures as m
from campaigns import start_run
from polsweep.config.settings import RunSettings
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.labels import index_classes, read_label_map
from polsweep.data.sampling.layouts import PixelLayout
from polsweep.data.sampling.splits import Split
from polsweep.data.scene import Scene
from polsweep.data.simulator import simulate
from polsweep.data.source import SceneSource, Simulation
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor, save_predictor
from polsweep.inference.dense import probabilities_at
from polsweep.inference.ensemble import load_ensemble
from polsweep.inference.value_range import ValueRange, block_levels, sampled_levels
from polsweep.polarimetry.bases import CHANNELS
from polsweep.records.run_folder import RunFolder
from polsweep.training.loop import Run
from polsweep.training.spec import RunSpec

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

# Odd bounce on the left, and even bounce on the right.
NUMBERS = np.tile(np.repeat([3, 40], 9), (21, 1))
S = m.random_scattering(NUMBERS.shape) / 900
S[..., 3] += S[..., 0] * np.where(NUMBERS == 3, 3, -3)
S[8:11, 5] = 0


def train(folder, patch_size=4, **data):
    data |= {
        "path": m.t3_folder(folder / "T3", S),
        "labels": m.npy(folder / "gt.npy", NUMBERS),
        "patch_size": patch_size,
    }
    settings = RunSettings(data=data, model={"blocks": 1}, train={"epochs": 4, "lr": 0.01, "batch_size": 16})
    scene = load_labelled_scene(settings.data)
    pixels = np.flatnonzero(scene.labels >= 0)
    split = Split(pixels[::2], pixels[:0], pixels)
    Run(RunSpec(settings, RunFolder(folder / "run"), scene, split, PixelLayout(scene.labels).geography(split))).finish()
    return folder / "run", scene


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), classes={40: {"name": "<town> & co", "colour": "#ff0080"}})[0]


def bands(file):
    with rasterio.open(file) as raster:
        return raster.read()


def test_a_fresh_process_without_ray_maps_a_scene_in_another_basis(run, tmp_path):
    script = "import sys; sys.modules['ray'] = sys.modules['mlflow'] = None; from polsweep.cli.app import main; main()"
    scene, out = m.geotiffs(tmp_path / "S2", m.by_name(S)), tmp_path / "map.tif"
    subprocess.run([sys.executable, "-c", script, "predict", run, scene, "--out", out], check=True)
    with rasterio.open(out) as raster:
        (numbers, confidence, _), valid = raster.read(), S.any(-1)
        assert (raster.transform, raster.crs.to_epsg(), raster.nodata) == (m.GRID, 32631, 0)
        assert (raster.colormap(1)[40], raster.tags()["CLASS_40"]) == ((255, 0, 128, 255), "<town> & co")
    assert (numbers == NUMBERS)[valid].mean() > 0.9
    assert confidence[valid].min() >= 50 and confidence.max() <= 100
    assert not numbers[~valid].any() and not confidence[~valid].any()
    np.testing.assert_array_equal(Image.open(out.with_suffix(".png")), numbers)
    assert [entry.value for entry in index_classes(read_label_map(out))[1]] == [3, 40]


@pytest.mark.parametrize(
    "data", [{"patch_size": 5}, {"patch_size": 8, "filter": "refined-lee"}, {"multilook": [2, 1], "dual_pol": "HH-VV"}]
)
def test_tiles_give_what_the_run_gave_on_the_whole_scene(polsweep, tmp_path, monkeypatch, data):
    run, scene = train(tmp_path, **data)
    monkeypatch.setattr("polsweep.inference.prediction._PIXEL_WINDOW", (5, 4))
    polsweep("predict", run / "model.pt", "T3", "--out", "map.tif")
    tested, (numbers, confidence) = np.load(run / "test.npz"), bands("map.tif")[:2].reshape(2, -1)
    np.testing.assert_array_equal(numbers[tested["units"]], np.array([3, 40])[tested["predicted"]])
    whole = probabilities_at(
        load_predictor(run), torch.from_numpy(scene.values[:, :]), torch.from_numpy(tested["units"])
    )
    calibrated = load_ensemble(run).calibrated(whole)
    np.testing.assert_allclose(confidence[tested["units"]], 100 * calibrated.amax(1), atol=0.51)


@pytest.mark.parametrize(
    ("values", "written", "no_data"),
    [((0, 1), (0, 1), 255), ((0, 255), (0, 255), 65535), ((7, 1000), (7, 1000), 0), ((-4, 70000), (1, 2), 0)],
)
def test_any_class_numbers_get_a_colour_table(polsweep, run, tmp_path, values, written, no_data):
    predictor = load_predictor(run)
    predictor.classes = tuple(
        replace(entry, value=value) for entry, value in zip(predictor.classes, values, strict=True)
    )
    save_predictor(predictor, tmp_path / "model.pt")
    polsweep("predict", "model.pt", run.parent / "T3", "--out", "map.tif")
    with rasterio.open("map.tif") as raster:
        assert (raster.nodata, set(raster.read(1).ravel())) == (no_data, {no_data, *written})
        assert raster.colormap(1)[written[1]] == (255, 0, 128, 255)
    assert Image.open("map.png").convert("RGBA").getpixel((17, 0)) == (255, 0, 128, 255)


def test_dual_pol_for_a_quad_pol_model_is_refused(polsweep, run, tmp_path):
    scene = m.geotiffs(tmp_path / "dual", {"HH": S[..., 0], "HV": S[..., 1]})
    with pytest.raises(InputError, match="trained on quad-pol data, and this scene is dual-pol"):
        polsweep("predict", run, scene, "--out", "map.tif")


def test_quad_pol_for_a_dual_pol_model_is_converted_once_the_pair_is_known(polsweep, tmp_path):
    run, _ = train(tmp_path, dual_pol="HH-VV")
    polsweep("predict", run, m.geotiffs(tmp_path / "dual", {"HH": S[..., 0], "VV": S[..., 3]}), "--out", "dual.tif")
    with pytest.raises(InputError, match="HH-VV is needed, and this scene has only HH and HV"):
        polsweep("predict", run, m.geotiffs(tmp_path / "other", {"HH": S[..., 0], "HV": S[..., 1]}), "--out", "a.tif")
    predictor = load_predictor(run)
    predictor.preprocessing, predictor.pair = {}, None  # As if trained on a C2 folder.
    save_predictor(predictor, run / "model.pt")
    with pytest.raises(InputError, match="--dual-pol"):
        polsweep("predict", run, "T3", "--out", "quad.tif")
    polsweep("predict", run, "T3", "--dual-pol", "HH,VV", "--out", "quad.tif")
    np.testing.assert_array_equal(bands("quad.tif")[0], bands("dual.tif")[0])


@pytest.fixture(scope="module")
def dual_pol(tmp_path_factory):
    """A model of HH and HV, trained on a C2 array that does not name them; that array; and its single-look channels."""
    folder = tmp_path_factory.mktemp("dual")
    scattering, numbers = simulate(Simulation(height=96, width=96, classes=8, basis="S2", field_size=24))
    vector = scattering.read()
    c2 = vector[..., :2, None] * vector[..., None, :2].conj()
    data = {"labels": str(m.npy(folder / "gt.npy", numbers)), "patch_size": 4}
    paths = m.npy(folder / "c2.npy", c2), m.geotiffs(folder / "named", {"HH": vector[..., 0], "HV": vector[..., 1]})
    runs = [start_run(folder, {"data": data | {"path": str(path)}, "split.kind": "random"}) for path in paths]
    for each in runs:
        each.finish()
    return runs[0].folder.path, runs[1].folder.path, c2, vector, numbers


def test_a_scene_of_other_polarisations_is_refused_by_name(polsweep, dual_pol, tmp_path):
    _, named, _, vector, _ = dual_pol
    other = m.geotiffs(tmp_path / "other", {"HH": vector[..., 0], "VV": vector[..., 3]})
    with pytest.raises(InputError, match=r"trained on HH-HV.*only HH and VV"):
        polsweep("predict", named, other, "--out", "map.tif")
    polsweep("predict", named, m.geotiffs(tmp_path / "quad", m.by_name(vector)), "--out", "quad.tif")
    polsweep("predict", named, named.parents[1] / "named", "--out", "dual.tif")
    assert np.mean(bands("quad.tif")[0] == bands("dual.tif")[0]) > 0.999


@pytest.mark.parametrize(
    ("spoil", "message", "correction"),
    [
        (lambda c2: c2[..., ::-1, ::-1], "--swap-channels", ["--swap-channels"]),
        (lambda c2: c2 * 1e4, r"gain of 0\.0001 ", ["--gain", "1e-4"]),
        (lambda c2: c2 / 100, "--gain", ["--gain", "100"]),
    ],
)
def test_a_scene_that_plainly_does_not_fit_is_refused_until_corrected(
    polsweep, dual_pol, tmp_path, spoil, message, correction
):
    run, _, c2, _, _ = dual_pol
    polsweep("predict", run, m.npy(tmp_path / "right_c2.npy", c2), "--out", "right.tif")
    wrong = m.npy(tmp_path / "wrong_c2.npy", spoil(c2))
    with pytest.raises(InputError, match=message):
        polsweep("predict", run, wrong, "--out", "map.tif")
    assert not (tmp_path / "map.tif").exists()
    polsweep("predict", run, wrong, *correction, "--out", "map.tif")
    assert np.mean(bands("map.tif")[0] == bands("right.tif")[0]) > 0.999
    polsweep("predict", run, wrong, "--force", "--out", "map.tif")
    assert np.mean(bands("map.tif")[0] == bands("right.tif")[0]) < 0.9


@pytest.mark.parametrize("name", ["flevoland", "san-francisco"])
def test_every_crop_of_a_real_training_scene_fits_and_the_scaled_scene_does_not(real_data, name):
    values = load_labelled_scene(SceneSource(name=name)).values[:, :]
    known, generator = ValueRange.measure(values, "T3"), np.random.default_rng(0)
    span = uniform_filter(np.nan_to_num(values[..., :3].real.sum(-1)), 32, mode="nearest")
    corners = [np.maximum(np.unravel_index(pick(span), span.shape), 16) - 16 for pick in (np.argmin, np.argmax)]
    for top, left in [*corners, *generator.integers(0, 700, (30, 2))]:
        for side in (16, 32, 200):
            crop = values[top : top + side, left : left + side]
            known.check(block_levels(crop, "T3"), side**2, CHANNELS["T3"])
    for gain in (1e-2, 1e2, 1e4):
        with pytest.raises(InputError, match="not calibrated alike"):
            known.check(sampled_levels(Scene.from_array(gain * values, "T3")), values[..., 0].size, CHANNELS["T3"])
