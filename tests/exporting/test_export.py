import pytest

import miniatures as m
import polsweep as api
import sites
from campaigns import SMALL, TILES, USERS_MODEL, run_job, start_run, write_job, write_patches
from exported import assert_export_equals_predict
from polsweep.data.simulator import simulate
from polsweep.data.source import Simulation
from polsweep.errors import InputError
from polsweep.models.registry import MODELS
from polsweep.support.dotted import assign

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SIMULATED = {"height": 32, "width": 32, "classes": 3, "field_size": 8, "basis": "S2"}
PIXELS = {
    "data": {"simulate": SIMULATED, "patch_size": 8},
    "split": {"kind": "random", "train": 0.1, "val": 0, "test": 0.05},
    "train": {"epochs": 1, "batch_size": 16},
}
TILED = assign(TILES, {"data.simulate": SIMULATED, "data.patch_size": 8, "split.kind": "random", "train.epochs": 1})


@pytest.fixture
def scene(tmp_path):
    """A scene with a hole, whose sides no window divides."""
    values = simulate(Simulation(**SIMULATED | {"height": 37, "seed": 1}))[0].read()[:, :21]
    values[8:12, 3:9] = 0
    return m.geotiffs(tmp_path / "S2", m.by_name(values))


def job_of(name, folder, options=None):
    task = MODELS[name].tasks[0]
    model = {"name": name, **(SMALL.get(name, {}) if options is None else options)}
    if task == "image":
        return TILED | {"task": task, "model": model, "data": {"path": str(write_patches(folder / "patches", 8, 8))}}
    return (PIXELS if task == "pixel" else TILED) | {"task": task, "model": model}


def trained(folder, job, changes=()):
    run = start_run(folder, changes, job)
    assert run.finish().status == "finished"
    return run.folder.path


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cv-cpkan", {"data.patch_size": 4, "data.multilook": [2, 1], "data.filter": "boxcar"}),
        ("multiview", {"model.width": 2, "model.pooling": [2], "model.convolution": [1]}),
        ("unet", {"model.depth": 1, "model.width": 2, "data.patch_size": 7}),
    ],
)
def test_a_runs_export_gives_its_map(tmp_path, scene, name, changes):
    assert_export_equals_predict(trained(tmp_path, job_of(name, tmp_path), changes), scene, tmp_path)


def test_a_campaigns_export_gives_its_map_and_says_what_it_takes(polsweep, farm_campaign, scene, tmp_path):
    facts = assert_export_equals_predict(farm_campaign[0], scene, tmp_path)
    assert facts["planes"][:5] == ["T11", "T22", "T33", "T12_real", "T12_imag"] and facts["calibrated"]
    assert [(entry["value"], entry["name"]) for entry in facts["classes"]] == [(1, "barley"), (2, "oats"), (3, "wheat")]
    assert "T23_imag" in polsweep("export", farm_campaign[0], "--seeds", "0", "--out", "model.onnx")


def test_what_cannot_be_exported_is_refused_and_no_file_is_lost(polsweep, farm_campaign, tmp_path):
    with pytest.raises(InputError, match="A control is no network"):
        polsweep("export", farm_campaign[0], "--arm", "wishart", "--out", "model.onnx")
    (tmp_path / "theirs.onnx").write_text("a model of someone else")
    with pytest.raises(InputError, match="polsweep did not write it"):
        polsweep("export", farm_campaign[0], "--out", "theirs.onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["theirs.onnx"]


def test_a_users_model_is_exported_unless_it_branches_on_its_input(tmp_path, scene):
    (tmp_path / "net.py").write_text(USERS_MODEL)
    code = f"{tmp_path}/net.py:Net"
    assert_export_equals_predict(trained(tmp_path, PIXELS | {"model": {"name": code}}), scene, tmp_path, code=code)

    fickle = USERS_MODEL.replace(
        "return self.head(", "return (3 if z.real.max() > 0 and z.real[:, 0].min() > 0 else -3) * self.head("
    )
    (tmp_path / "fickle.py").write_text(fickle)
    code = f"{tmp_path}/fickle.py:Net"
    model = api.load_model(trained(tmp_path, PIXELS | {"model": {"name": code}}, {"train.lr": 0.05}), code=code)
    with pytest.raises(InputError, match="gives other outputs"):
        api.export(model, tmp_path / "fickle.onnx")
    assert not (tmp_path / "fickle.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_network_is_exported_as_a_campaign_and_at_its_own_size(tmp_path, scene, name):
    run_job(tmp_path, {"seeds": [0, 1]}, job_of(name, tmp_path))
    assert_export_equals_predict(tmp_path / "out", scene, tmp_path)
    job = job_of(name, tmp_path / "full", options={})
    if job["task"] == "pixel":
        job = assign(job, {"data.patch_size": MODELS[name].defaults.get("data.patch_size", 16), "split.train": 0.04})
    assert_export_equals_predict(trained(tmp_path, job), scene, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cv-cpkan", {"model.layer": "conv", "data.normalize": "zscore", "data.filter": "refined-lee"}),
        ("cv-cpkan", {"model.domain": "real", "model.block": "plain", "data.normalize": "log-amplitude"}),
        *(("unet", {"model.sampling": sampling}) for sampling in ("aps", "lpf", "stride")),
        *(("unet", {"model.projection": projection}) for projection in ("norm", "mlp", "msoftmax", "psoftmax")),
        # Under LPS, this small network rates phases alike to the last bit, and each runtime's rounding picks its own.
        ("unet", {"model.domain": "real", "model.max_pool": True, "model.sampling": "aps"}),
        ("autoencoder", {"model.domain": "real", "data.filter": "boxcar"}),
    ],
)
def test_the_networks_options_are_exported(tmp_path, scene, name, changes):
    assert_export_equals_predict(trained(tmp_path, job_of(name, tmp_path), changes), scene, tmp_path)


@pytest.mark.parametrize(
    "name", ["mlp", *(pytest.param(name, marks=pytest.mark.slow) for name in ("multiview", "cv-cpkan"))]
)
def test_a_model_of_a_stack_is_exported_with_its_gaps(tmp_path, name):
    data, _ = sites.three_dates(tmp_path, (24, 20))
    job = job_of(name, tmp_path) | {"data": data | {"patch_size": 4}}
    facts = assert_export_equals_predict(trained(tmp_path, job), write_job(tmp_path, base=job), tmp_path)
    assert facts["planes"][-4:] == ["june:C12_real", "june:C12_imag", "july:VV", "july:VH"]
