"""These tests run twice: on a GPU with `-m gpu`, and otherwise on the stand-in of simulated_card.py."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

from simulated_card import simulated_card


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_card(request):
    """Returns a context manager, which gives the device to train on."""
    is_real = request.param == "cuda"
    if is_real and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")

    @contextmanager
    def context():
        with nullcontext() if is_real else simulated_card():
            yield "cuda" if is_real else "cpu"

    return context


@pytest.fixture
def device(on_card):
    with on_card() as name:
        yield name


@pytest.fixture
def card():
    """The stand-in itself, for faults that a real card would not get over."""
    with simulated_card() as simulated:
        yield simulated
