"""The examples in the docstrings of the layers, the models and their training give what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest
import torch

import polsweep
from polsweep.nn.backends import formulas_only

PACKAGE = Path(polsweep.__file__).parent
PATTERNS = ["nn/**/*.py", "models/**/*.py", "training/**/*.py", "inference/*.py", "polarimetry/log_features.py"]
MODULES = [
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
    for pattern in PATTERNS
    for file in sorted(PACKAGE.glob(pattern))
    if ">>> " in file.read_text()
]


@pytest.mark.parametrize("module", MODULES)
def test_examples(module):
    torch.manual_seed(0)
    with formulas_only():  # Compiling kernels for the examples' shapes would take seconds.
        failed, attempted = doctest.testmod(import_module(module))
    assert attempted > 0
    assert failed == 0
