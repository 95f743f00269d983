"""The wheel, and an install from a git URL, outside the checkout. Dependencies come from this environment."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SMALL = ["train.epochs=1", "seeds=[0]", "search.trials=2", "search.finalists=1", "ablate=null", "split.folds=2"]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def build_wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_the_wheel_holds_the_package_its_jobs_and_its_spaces(tmp_path):
    folders = [ROOT / "platform/polsweep", ROOT / "jobs", ROOT / "search_spaces"]
    files = [file for folder in folders for file in folder.rglob("*.*") if "__pycache__" not in file.parts]
    wanted = {"polsweep/" + file.relative_to(ROOT).as_posix().removeprefix("platform/polsweep/") for file in files}
    assert {name for name in ZipFile(build_wheel(tmp_path)).namelist() if name.startswith("polsweep/")} == wanted


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_quickstart(tmp_path, source):
    target = tmp_path / "installed"
    requirement = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*PIP, "install", "--no-deps", "--target", target, requirement], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}, "check": True}
    where = "from polsweep.job.files import shipped; print(shipped('search_spaces')['cv-cpkan'])"
    assert (
        str(target) in subprocess.run([sys.executable, "-c", where], capture_output=True, text=True, **outside).stdout
    )
    subprocess.run([target / "bin/polsweep", "run", "quickstart", *SMALL], **outside)
    report = tmp_path / "campaigns/quickstart/report"
    assert (pd.read_parquet(report / "summary.parquet")["seeds"] == 1).all()
    assert (report / "index.html").is_file()
