import pytest
import torch

from polsweep.nn import backends


@pytest.fixture(autouse=True)
def _first_use(monkeypatch):
    """Each test has Triton or is skipped, and starts with no kernel passed or given up."""
    pytest.importorskip("triton")
    monkeypatch.setattr(backends, "failures", {})
    monkeypatch.setattr(backends, "_passed", set())
    torch.manual_seed(0)
