"""The wheel, and an install from a git URL, outside the checkout. Dependencies come from this environment."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SMALL = ["train.epochs=1", "seeds=[0]", "search.trials=2", "search.finalists=1", "ablate=null", "split.folds=2"]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_package_runs_the_quickstart(tmp_path, source):
    pip, target = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "installed"
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", target, requirement], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}, "check": True}
    where = "from polsweep.job.files import shipped; print(shipped('search_spaces')['cv-cpkan'])"
    assert (
        str(target) in subprocess.run([sys.executable, "-c", where], capture_output=True, text=True, **outside).stdout
    )
    subprocess.run([target / "bin/polsweep", "run", "quickstart", *SMALL], **outside)
    report = tmp_path / "campaigns/quickstart/report"
    assert (pd.read_parquet(report / "summary.parquet")["seeds"] == 1).all()
    assert (report / "index.html").is_file()
