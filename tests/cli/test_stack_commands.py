"""`inspect`, `init`, `decompose` and `predict` on stacks, intensities and jobs of several scenes."""

import json

import numpy as np
import pytest
import rasterio

import miniatures as m
import sites
from campaigns import start_run, write_job
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan

MLP = {"model": {"name": "mlp", "windows": [3]}, "train": {"epochs": 4, "lr": 0.02}, "split": {"kind": "random"}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The keys of three dates, their paths, and runs on all of them, on May, and on July's intensities."""
    folder = tmp_path_factory.mktemp("site")
    keys, _ = sites.three_dates(folder)
    keys["stack"][0] = {"path": keys["stack"][0], "filter": {"window": 3}}
    with rasterio.open(folder / "july.tif", "r+") as raster:
        raster.descriptions = ["VV_db", "VH_db"]
    runs = [start_run(folder, {"data": keys | {"patch_size": 3, "layers": each}}, MLP) for each in (None, "may", 3)]
    for run in runs:
        run.finish()
    return keys, [folder / f"{name}.tif" for name in ("may", "june", "july")], [run.folder for run in runs]


def classes(file):
    with rasterio.open(file) as raster:
        return raster.read(1)


def test_a_stack_is_mapped_as_its_run_tested_it_from_paths_or_a_job(polsweep, site, tmp_path, monkeypatch):
    keys, paths, (whole, may, july) = site
    monkeypatch.setattr("polsweep.inference.prediction._PIXEL_WINDOW", (17, 30))
    job = write_job(tmp_path, base={"data": keys})
    for run, scenes in [(whole, [paths, paths[::-1], [job]]), (may, [[job], paths[:1]]), (july, [paths[2:]])]:
        tested = run.arrays()
        for scene in scenes:
            polsweep("predict", run.path, *scene, "--out", "map.tif")
            np.testing.assert_array_equal(classes("map.tif").ravel()[tested["units"]], tested["predicted"] + 1)
            assert classes("map.tif").all()


def test_a_stack_that_does_not_fit_is_refused_by_its_layer(polsweep, site, tmp_path):
    _, (may, june, july), (whole, of_may, of_july) = site
    bright = sites.quad_pol(tmp_path / "bright.tif", sites.speckle(np.full((40, 48), 1e3)))
    other = m.geotiff(tmp_path / "other.tif", sites.speckle(np.ones((40, 48))).transpose(2, 0, 1)[:2], ["VV", "VH"])
    for run, scene, message in [
        (whole, [may, june], r"3 layers \(may, june, july\), and this scene has 2"),
        (whole, [bright, june, july], "'bright', which stands for the model's 'may'.* not calibrated alike"),
        (whole, [may, other, july], "'other', which stands for the model's 'june'.* trained on HH-HV"),
        (whole, [june, july, bright], "'july' would stand for 'june'"),
        (of_may, [june, july], "Choose 1 with --layers: june, july"),
        (of_may, [july], "which has phase, and this scene holds only the intensities of VV and VH"),
        (of_july, [may], "trained on the intensities of VV and VH"),
    ]:
        with pytest.raises(InputError, match=message):
            polsweep("predict", run.path, *scene, "--out", "map.tif")


def test_inspect_and_init_take_a_stack(polsweep, site, tmp_path):
    keys, paths, _ = site
    facts = json.loads(polsweep("inspect", *paths, "--labels", keys["labels"], "--json"))
    assert [(layer["name"], layer["no_data_pixels"]) for layer in facts["layers"]][:2] == [
        ("may", 0),
        ("june", 12 * 48),
    ]
    assert facts["no_data_pixels"] == 0 and facts["quicklook"].endswith("-stack-pauli.png")
    assert "july: intensity (VV VH), stored as decibels" in polsweep("inspect", *paths, "--multilook", "2")
    polsweep("init", *paths, "--labels", keys["labels"], "--out", "job.yaml")
    text = (tmp_path / "job.yaml").read_text()
    (tmp_path / "job.yaml").write_text(text.replace("# ablate:\n#   one", "ablate:\n  one"))
    plan = Plan(load_job("job.yaml"))
    assert [layer.path for layer in plan.base.data.stack] == paths
    assert list(plan.arms.values()) == [{"data.layers": name} for name in ("may", "june", "july")]


def test_only_what_needs_phase_refuses_intensities(polsweep, site):
    keys, paths, _ = site
    assert "Wrote" in polsweep("init", paths[2], "--labels", keys["labels"])
    with pytest.raises(InputError, match=r"h-a-alpha needs phase.* intensities of VV and VH"):
        polsweep("decompose", "h-a-alpha", paths[2], "--out", "a.tif")
    with pytest.raises(InputError, match="--layers: may, june, july"):
        polsweep("decompose", "pauli", *paths, "--out", "a.tif")
    polsweep("decompose", "pauli", *paths, "--layers", "may", "--out", "a.tif")
    polsweep("decompose", "pauli", paths[0], "--out", "b.tif")
    np.testing.assert_array_equal(classes("a.tif"), classes("b.tif"))


def test_a_job_of_several_scenes_stands_for_each_by_name(polsweep, tmp_path):
    data = {"scenes": sites.scenes(tmp_path, {"east": (20, 30), "west": (25, 17)}), "patch_size": 4}
    job, run = write_job(tmp_path, base={"data": data}), start_run(tmp_path, {"data": data}, MLP)
    run.finish()
    assert "25 rows × 17 columns" in polsweep("inspect", job) and (tmp_path / "job-pauli-west.png").exists()
    with pytest.raises(InputError, match="--scene: east, west"):
        polsweep("predict", run.folder.path, job, "--out", "map.tif")
    polsweep("predict", run.folder.path, job, "--scene", "west", "--out", "map.tif")
    tested, canvas = run.folder.arrays(), run.spec.data.canvas
    is_west = canvas.scene_of(tested["units"]) == 1
    rows, columns, _ = canvas.places(tested["units"][is_west]).T
    np.testing.assert_array_equal(classes("map.tif")[rows, columns], tested["predicted"][is_west] + 1)
