import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("POLSWEEP_DATA"):
        pytest.skip("set POLSWEEP_DATA to the folder of real scenes")
    return Path(os.environ["POLSWEEP_DATA"])


@pytest.fixture(params=["kernels", "formula"])
def both_paths(request, monkeypatch):
    """Runs a test on the CPU kernels, and on the torch formulas that serve GPUs and machines without Numba."""
    if request.param == "formula":
        monkeypatch.setattr("polsweep.nn.cpu._HAS_NUMBA", False)
