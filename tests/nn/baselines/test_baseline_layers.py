"""The layers of the baselines, against literal forms of what they compute."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from polsweep.nn.baselines.fully_connected import ComplexDropout, ComplexLinear
from polsweep.nn.baselines.haar import haar_level
from polsweep.nn.baselines.scan import SelectiveScan, recurrence
from polsweep.nn.baselines.standardize import Standardize


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def assert_near(found, expected, share=1e-4):
    assert (found - expected).norm() <= share * expected.norm() + 1e-6


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(3, 5, 4), (16, 1024, 64), (16, 1021, 64), (512, 64, 32)])
def test_each_form_of_the_linear_layer_is_the_complex_product(rows, inputs, outputs):
    layer, z, slopes = ComplexLinear(inputs, outputs), noise(rows, inputs).requires_grad_(), noise(rows, outputs)
    torch.nn.init.normal_(layer.bias)
    ours, literal = layer(z), z @ torch.view_as_complex(layer.weight) + torch.view_as_complex(layer.bias)
    assert_near(ours, literal)
    for pair in zip(*(torch.autograd.grad(y, [z, *layer.parameters()], slopes) for y in (ours, literal)), strict=True):
        assert_near(*pair)


def test_dropout_keeps_the_phase_and_the_mean():
    z = noise(10_000)
    gains = ComplexDropout(0.25)(z) / z
    assert gains.imag.abs().max() < 1e-6
    assert float((gains == 0).float().mean()) == pytest.approx(0.25, abs=0.02)
    assert float(gains.real.mean()) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("length", [1, 2, 3, 6, 11])
def test_gradients_of_the_recurrence(length):
    decay, drive = (torch.rand(length, 2, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(recurrence, (decay, drive))


@pytest.mark.parametrize(("height", "width", "state_size"), [(16, 16, 1), (3, 5, 3), (1, 1, 1)])
def test_scan_equals_the_recurrence_pixel_by_pixel(height, width, state_size):
    scan, x = SelectiveScan(20, state_size).double(), torch.randn(2, height, width, 20, dtype=torch.float64)
    for parameter in (scan.log_rates, scan.skip):
        torch.nn.init.normal_(parameter)
    by_rows = list(product(range(height), range(width)))
    by_columns = sorted(by_rows, key=lambda pixel: pixel[::-1])
    expected = torch.zeros_like(x)
    with torch.no_grad():
        for k, pixels in enumerate([by_rows, by_columns, by_rows[::-1], by_columns[::-1]]):
            state = 0
            for row, column in pixels:
                value = x[:, row, column, None]
                low_rank, b, c = (value @ scan.selection[k]).split([2, state_size, state_size], dim=2)
                delta = F.softplus(low_rank @ scan.step_weight[k] + scan.step_bias[k])
                state = torch.exp(-delta * scan.log_rates[k].exp()) * state + delta * b.mT * value
                expected[:, row, column] += (c @ state + scan.skip[k] * value)[:, 0]
    assert_near(scan(x), expected, 1e-10)


def test_haar_level_follows_its_definition():
    image = torch.tensor([[1.0, 7, 100], [3, 2, 100], [100, 100, 100]])
    # The rows give means (2, 4.5) and distances (2, 5).
    assert haar_level(image[None, None]).flatten().tolist() == [3.25, 3.5, 2.5, 3]
    assert haar_level(torch.zeros(2, 3, 12, 12)).shape == (2, 12, 6, 6)


def test_standardize_learns_the_training_sets_statistics():
    values, known, layer = 5 + 3 * torch.randn(50, 4), torch.rand(50, 1) < 0.8, Standardize(4)
    for batch in zip(values.split(7), known.split(7), strict=True):
        layer(*batch)
    std, mean = torch.std_mean(values[known[:, 0]], dim=0, correction=0)
    torch.testing.assert_close(layer.eval()(values + 1, known), (values + 1 - mean) / std * known)
