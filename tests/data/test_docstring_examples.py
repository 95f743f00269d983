"""The examples in the docstrings of the data and polarimetry packages run, and print what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import polsweep

ROOT = Path(polsweep.__file__).parent
MODULES = [
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in ("data", "polarimetry")
    for file in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in file.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(name))
    assert result.attempted and not result.failed
