"""The tutorial's commands, from a geocoded scene and a GeoPackage to a map and its accuracy, at a small scale."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import rasterio

import farms
import miniatures as m
from campaigns import CountingWorker
from polsweep.campaign.execution.executor import InProcessExecutor

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text().partition("Ask a question")[0]
SMALL = "seeds=[0] split.folds=2 split.train=0.2 train.epochs=4 train.lr=0.02 model.convolution=[] model.pooling=[1]"


@pytest.fixture(params=["in this process", pytest.param("on Ray", marks=pytest.mark.slow)])
def executor(request, monkeypatch):
    if request.param == "in this process":
        monkeypatch.setattr("polsweep.campaign.runner.RayExecutor", lambda *_: InProcessExecutor(CountingWorker()))
        monkeypatch.setattr("polsweep.training.controls._TREES", 5)
        monkeypatch.setattr("polsweep.reporting.render.page.page_files", lambda *_: {"index.html": b""})
        monkeypatch.setattr("polsweep.tracking.follower.Follower.finish", lambda _: None)


def test_the_tutorial_gives_a_map_and_its_accuracy(polsweep, executor, tmp_path):
    site, is_check = farms.farm(tmp_path, spread=0.03), np.arange(6) >= 4
    (tmp_path / "fields.gpkg").unlink()
    site.write_fields(tmp_path / "fields.gpkg", ~is_check)
    site.write_fields(tmp_path / "checks.gpkg", is_check)
    printed = {}
    for line in re.findall(r"^polsweep (.*)", PAGE, re.MULTILINE):
        words = shlex.split(line, comments=True)
        printed[words[0]] = polsweep(*words, *(SMALL.split() if words[0] == "run" else []))
    assert list(printed) == ["inspect", "init", "run", "predict", "evaluate", "report", "export"]

    with rasterio.open("classes.tif") as raster:
        assert (raster.transform, raster.crs, raster.count) == (m.GRID, "EPSG:32631", 3)
        mapped = np.array(["", *(raster.tags()[f"CLASS_{number}"] for number in (1, 2, 3))])[raster.read(1)]
    checked = (site.truth != "") & is_check.repeat(farms.SIDE)
    accuracy = 100 * np.mean((mapped == site.truth)[checked])
    assert accuracy > 85 and f"OA {accuracy:7.2f}" in printed["evaluate"]
    assert "mapped_hectares" in printed["evaluate"] and "WARNING" not in printed["evaluate"]
    assert Path("site.onnx").stat().st_size and Path("campaigns/site/brief/README.md").exists()
