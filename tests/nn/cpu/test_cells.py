"""The multiview ensemble's kernels against their formulas, which test_multiview.py holds to a literal reference."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from polsweep.nn import cells
from polsweep.nn.backends import formulas_only, kernels_for
from torch_threads import on_threads


def assert_kernel_matches(operation, *arguments):
    """The formula runs in float64. Every tensor that requires a gradient gets the same one from both."""
    kernel = kernels_for("cpu")[operation]
    assert kernel.accepts(*arguments)
    precise = [each.double() if torch.is_tensor(each) and each.is_floating_point() else each for each in arguments]
    with formulas_only():
        expected = operation(*precise)
    found, learnt = kernel.run(*arguments), [each for each in arguments if getattr(each, "requires_grad", False)]
    results, seed = [], torch.randn(found.shape)
    for output in (found, expected):
        results.append([output, *(torch.autograd.grad((output * seed).sum(), learnt) if learnt else ())])
    for ours, theirs in zip(*results, strict=True):
        scale = max(theirs.abs().max().item(), 1) if theirs.numel() else 1
        torch.testing.assert_close(ours, theirs.float(), rtol=0, atol=2e-5 * scale)


def learnt(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


def planes_with_gaps(*shape):
    has_data = torch.rand(*shape[:-3], 1, *shape[-2:]) > 0.2
    has_data[..., shape[-2] // 2, shape[-1] // 2] = True
    return torch.cat([torch.randn(*shape[:-3], shape[-3] - 1, *shape[-2:]) * has_data, has_data], -3)


@given(st.integers(0, 3), st.integers(1, 17), st.integers(1, 35), st.integers(1, 25), st.integers(1, 2))
@example(2, 15, 13, 24, 1)
def test_the_embedding_matches_its_formula(images, side, features, width, thread_count):
    torch.manual_seed(0)
    layers = learnt(width, features), learnt(width), learnt(width, width), learnt(width)
    with on_threads(thread_count):
        assert_kernel_matches(cells.embed, torch.randn(images, side, side + 1, features), *layers)


@given(st.integers(0, 3), st.integers(0, 7), st.integers(1, 25), st.integers(1, 11), st.integers(1, 2))
@example(2, 7, 24, 10, 1)
def test_mean_shift_matches_its_formula(images, radius, width, planes, thread_count):
    torch.manual_seed(0)
    side = 2 * radius + 1
    x, weights = learnt(images, width, side, side, scale=0.5), torch.rand(4, width).requires_grad_()
    with on_threads(thread_count):
        values = planes_with_gaps(images, planes, side, side)
        assert_kernel_matches(cells.mean_shift, x, values, weights, learnt(4, side, side))


@given(st.integers(1, 7), st.integers(1, 4), st.integers(1, 5))
def test_mean_shift_in_a_window_matches_its_formula(radius, spacing, extra):
    torch.manual_seed(0)
    side, height, width = 2 * radius + 1, 2 * radius * spacing + 3, 2 * radius * spacing + extra
    corners = (torch.arange(3)[:, None] * width + torch.arange(extra)).flatten().flip(0)
    window = 0.5 * torch.randn(5, height, width), planes_with_gaps(3, height, width)
    assert_kernel_matches(cells.mean_shift_at, *window, torch.rand(4, 5), torch.randn(4, side, side), corners, spacing)


@given(st.integers(0, 70), st.sampled_from([1, 3]), st.integers(1, 2), st.sampled_from([5, 16, 32]), st.integers(1, 3))
def test_the_convolution_matches_its_formula(images, side, stride, channels, sixteens):
    torch.manual_seed(0)
    x = torch.randn(images, 4, 5, channels).requires_grad_(channels % 16 == 0)
    with on_threads(1 + images % 2):
        assert_kernel_matches(cells.convolve, x, learnt(16 * sixteens, channels, side, side), stride)


@pytest.mark.parametrize("broken", range(4))
def test_a_nan_anywhere_reaches_the_result_so_that_divergence_shows(broken):
    arguments = [torch.randn(1, 2, 3, 3), torch.ones(1, 2, 3, 3), torch.rand(4, 2), torch.randn(4, 3, 3)]
    arguments[broken].view(-1)[0] = torch.nan
    assert cells.mean_shift(*arguments).isnan().any()
