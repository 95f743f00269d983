"""Whole campaigns on stacks and on several scenes."""

from itertools import product

import numpy as np
import pytest
import torch

import sites
from campaigns import SMALL, run_job, start_run
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.source import SceneSource
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.dense import logits_at
from polsweep.inference.prediction import predict_array
from polsweep.models.registry import MODELS
from polsweep.records.results import Results
from polsweep.training.controls import nearest_label, wishart
from tiers import one_in

MLP = {"model": {"name": "mlp", "windows": [3]}, "train": {"epochs": 8, "lr": 0.02, "batch_size": 64}}
SHAPES = {"<east>": (40, 64), "north": (24, 33), "west": (57, 40)}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return sites.three_dates(tmp_path_factory.mktemp("site"))


def test_one_job_says_which_dates_matter(site, tmp_path):
    job = MLP | {"data": site[0] | {"patch_size": 3}, "split": {"folds": 2, "train": 0.3}}
    tables, _ = run_job(tmp_path, {"ablate.one_at_a_time": {"data.layers": ["may", "june", ["may", "july"]]}}, job)
    scores = tables["summary"].set_index("arm")["test_oa_mean"]
    assert scores["base"] > 85 and scores["random-forest"] > 75
    assert scores[["data.layers=may", "data.layers=june"]].max() < 72
    assert "no verdict" not in set(tables["effects"]["verdict"])
    assert tables["leakage"]["test_items"].unique().tolist() == [(site[1] > 0).sum()]
    assert tables["scenes"].empty


@pytest.mark.parametrize(("name", "data"), one_in(3, product(MODELS, ["stack", "one intensity"])))
def test_every_model_trains_on_stacks_and_intensities_and_maps_them(site, tmp_path, name, data):
    task = next(task for task in ("pixel", "segmentation", "reconstruction", "image") if task in MODELS[name].tasks)
    if task == "image":
        pytest.skip("its data is a collection of patches")
    keys = site[0] | {"patch_size": 8, "crop": {"rows": [0, 24], "columns": [0, 24]}}
    if data == "one intensity":
        powers = np.abs(sites.speckle(1.0 + site[1])[..., 0]) ** 2
        keys |= {"stack": None, "path": str(sites.m.geotiff(tmp_path / "VV.tif", [powers]))}
    split = {"kind": "random", "val": 0} | ({"train": 0.05, "test": 0.05} if task == "pixel" else {})
    job = {"task": task, "data": keys, "split": split, "model": {"name": name, **SMALL.get(name, {})}}
    run = start_run(tmp_path, {"train.epochs": 1}, job)
    result = run.finish()
    assert result.status == "finished" and np.isfinite(result.metrics["test_loss"])
    values = run.spec.data.values[8:16, 12:20]
    found = predict_array(load_predictor(run.folder.path), values)
    if task == "reconstruction":
        np.testing.assert_array_equal(np.isnan(found), np.isnan(values))
    else:
        assert found.shape == (8, 8) and set(found.flat) <= {1, 2, 3}


@pytest.mark.parametrize("name", ["multiview", "cv-cpkan"])
def test_dense_forms_agree_with_patches_across_layers_clouds_and_scenes(tmp_path, name):
    scenes = {key: sites.three_dates(tmp_path / key, shape)[0] for key, shape in {"a": (20, 17), "b": (18, 22)}.items()}
    job = {"data": {"scenes": scenes, "patch_size": 9}, "split": {"kind": "random"}, "train": {"epochs": 1}}
    run = start_run(tmp_path, {"model": {"name": name, **SMALL.get(name, {})}}, job)
    run.advance()
    task, pixels = run.task, run.task.tensor(run.spec.split.test)
    dense = logits_at(task.predictor, task.values, pixels)
    with torch.no_grad():
        torch.testing.assert_close(dense[::7], task.model(task.inputs(pixels[::7])), atol=1e-3, rtol=1e-3)


def test_wishart_adds_up_the_layers_that_have_data(site):
    scene = load_labelled_scene(SceneSource(**site[0]))
    pixels = np.flatnonzero(scene.labels >= 0)
    train, labels, values = pixels[::3], scene.labels.ravel(), scene.values[:, :].reshape(-1, 11).astype(complex)
    total = np.zeros((len(pixels), 3))
    for layer in scene.layers:
        side = 3 if layer.basis == "T3" else 2
        matrices = np.zeros((len(values), side, side), complex)
        for index, name in enumerate(layer.channels):
            row, column = (index, index) if layer.basis == "intensity" else (int(name[1]) - 1, int(name[2]) - 1)
            element = values[:, scene.channels.index(f"{layer.name}:{name}")]
            matrices[:, column, row], matrices[:, row, column] = element.conj(), element
        for label in range(3):
            mean = np.nanmean(matrices[train[labels[train] == label]], axis=0)
            traces = np.einsum("ij,nji->n", np.linalg.inv(mean), matrices[pixels]).real
            total[:, label] += np.nan_to_num(np.log(np.linalg.det(mean).real) + traces)
    np.testing.assert_array_equal(wishart(scene, train, pixels, 1, None), total.argmin(1))


def test_position_says_nothing_of_a_scene_without_training_pixels(tmp_path):
    scene = load_labelled_scene(SceneSource(scenes=sites.scenes(tmp_path, SHAPES)))
    pixels = np.flatnonzero(scene.labels >= 0)
    scenes, labels = scene.canvas.scene_of(pixels), scene.labels.ravel()[pixels]
    train = pixels[(scenes == 0) & ((labels == 1) | (pixels % 2 == 0))]
    assert set(nearest_label(scene, train, pixels[scenes > 0])) == {1}


@pytest.mark.parametrize(
    "split", one_in(2, [{"by": "scene", "folds": 5}, {"kind": "random"}]), ids=["by scene", "random"]
)
def test_the_report_scores_each_scene(tmp_path, split):
    entries = sites.scenes(tmp_path, SHAPES)
    job = MLP | {"data": {"scenes": entries, "patch_size": 3}, "split": split | {"train": 0.05}, "seeds": [0, 1]}
    is_by_scene = "by" in split
    tables, _ = run_job(tmp_path, {}, job, page=is_by_scene)
    results, scene = Results.read(tmp_path / "out"), load_labelled_scene(SceneSource(scenes=entries))
    base, scores = results.manifest.bases()["main"], {}
    for run in results.runs(base):
        tested = run.folder.arrays()
        is_right = tested["predicted"] == scene.labels.ravel()[tested["units"]]
        for number in set(numbers := scene.canvas.scene_of(tested["units"])):
            scores.setdefault(scene.canvas.names[number], []).append(100 * is_right[numbers == number].mean())
    table = tables["scenes"].query("arm == 'base'").set_index("scene")
    assert table["mean"].to_dict() == pytest.approx({name: np.mean(each) for name, each in scores.items()})
    assert table["std"].to_dict() == pytest.approx({name: np.std(each, ddof=1) for name, each in scores.items()})
    assert len(tables["scenes"]) == 4 * 3 and table["mean"].min() > 80
    if is_by_scene:
        assert [run.scene for run in base.runs] == [*SHAPES] * 2
        assert table["units"].tolist() == [(sites.checkers(shape) > 0).sum() for shape in SHAPES.values()]
        page = (tmp_path / "out/report/index.html").read_text()
        assert "each of the 3 scenes left out in turn" in page and "&lt;east&gt;" in page and "<east>" not in page
        assert "north" in (tmp_path / "out/report/tables/scenes.md").read_text()


def test_a_search_by_scene_withholds_its_validation_fields_from_every_scenes_test(tmp_path):
    data = {"scenes": sites.scenes(tmp_path, SHAPES), "patch_size": 3}
    search = {"space": {"train.lr": [0.01, 0.02]}, "trials": 2, "finalists": 1}
    job = MLP | {"data": data, "split": {"by": "scene", "train": 0.05}, "search": search}
    tables, _ = run_job(tmp_path, {"train.epochs": 1}, job)
    labelled = sum((sites.checkers(shape) > 0).sum() for shape in SHAPES.values())
    assert 0.75 < tables["scenes"].query("arm == 'base'")["units"].sum() / labelled < 0.95


def test_the_range_of_values_in_a_checkpoint_leaves_out_the_scene_that_is_tested(tmp_path):
    entries = sites.scenes(tmp_path, {"a": (24, 24), "b": (24, 24)})
    sites.quad_pol(tmp_path / "b.tif", sites.speckle(np.full((24, 24), 1000.0)), transform=sites.grid_at(0, 1000))
    job = MLP | {"data": {"scenes": entries, "patch_size": 3}, "split": {"by": "scene"}}
    highest = [
        start_run(tmp_path, {"fold": fold}, job).task.predictor.value_range.percentiles[0][-1] for fold in (1, 2)
    ]
    assert highest[1] < 35 < 55 < highest[0]
