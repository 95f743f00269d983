"""Write `format-1.tar.xz`, the campaigns of a released polsweep that later releases must go on opening.

This script runs on commit 8df2d27, whose test helpers it uses, and not on today's code:

    git worktree add ../released 8df2d27
    PYTHONPATH=../released/platform:../released/tests python tests/released/write_format_1.py
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from polsweep.dotted import assign

from campaigns import TILES, TINY, run_job, write_job, write_patches
from polsweep.data.opening import open_source
from polsweep.data.source import SceneSource

SCENE = {"simulate": {"height": 48, "width": 48, "classes": 3, "field_size": 8}, "patch_size": 4}
TILED = assign(TILES, {"data.simulate.height": 64, "data.simulate.width": 64, "data.patch_size": 8})
TILED = assign(TILED, {"model": {"width": 2, "depth": 1}, "train.epochs": 2, "train.batch_size": 16})
SEARCH = {"space": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}, "trials": 4, "finalists": 2}
RANDOM = {"data": SCENE, "split": {"kind": "random", "train": 0.05}, "model.width": 2, "seeds": [0, 1]}
MULTIVIEW = {"name": "multiview", "pooling": [], "convolution": [1], "layout": [], "width": 2}
JOBS = {
    "search": assign(TINY, RANDOM | {"search": SEARCH, "ablate.arms": {"kan": {"model.layer": "kan"}}}),
    # Like the job that `init` writes, with an arm whose kept epoch depends on the validation sample.
    "subsampled": assign(
        TINY, {"data": SCENE, "model": MULTIVIEW, "ablate.arms": {"best": {"train.keep": "best"}}, "train.epochs": 2}
    ),
    "image": assign(TILED, {"task": "image", "data": {"path": "../patches"}, "split.kind": "blocks"}),
    "segmentation": assign(TILED, {"task": "segmentation", "split.kind": "blocks"}),
    "reconstruction": assign(TILED, {"task": "reconstruction", "split.kind": "blocks"}),
}


def polsweep(*arguments):
    command = "from polsweep.cli.app import main; main()"
    subprocess.run([sys.executable, "-c", command, *map(str, arguments)], check=True)


def write_campaigns(root):
    write_patches(root / "patches", per_class=12, size=8)
    scene = open_source(SceneSource(simulate=SCENE["simulate"] | {"basis": "S2"})).scene.read()
    np.save(root / "scene_s2.npy", scene[:24, :24].reshape(24, 24, 2, 2))
    # The search goes through the command, and so through Ray and MLflow.
    polsweep("run", write_job(root / "search", base=JOBS["search"]), "resources.parallel=1", "--out", "search/out")
    for name in JOBS.keys() - {"search"}:
        run_job(root / name, base=JOBS[name])
    with suppress(KeyboardInterrupt):
        run_job(root / "interrupted", base=JOBS["search"], stop_after=5)
    for name in JOBS:
        run_id = json.loads((root / name / "out/campaign.json").read_text())["arms"][0]["run_ids"][0]
        if name == "image":
            np.save(root / "bright_HH.npy", np.load(next(root.glob("patches/bright/*"))))
        scene_file = "bright_HH.npy" if name == "image" else "scene_s2.npy"
        polsweep("predict", f"{name}/out/runs/{run_id}", scene_file, "--out", f"{name}/map.tif")
    # The pages and figures are large, and every release draws them anew.
    for folder in [*root.glob("*/out/report/figures"), *root.glob("*/out/mlartifacts/*/artifacts/report")]:
        shutil.rmtree(folder)
    for page in root.glob("*/out/report/index.html"):
        page.write_text("")


if __name__ == "__main__":
    archive = Path(__file__).with_name("format-1.tar.xz").absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_campaigns(Path(scratch))
        with tarfile.open(archive, "w:xz") as file:
            file.add(".")
