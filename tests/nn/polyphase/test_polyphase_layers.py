import copy
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import polyphase_reference as reference
from polsweep.errors import InputError
from polsweep.nn import circular
from polsweep.nn.activation import Activation
from polsweep.nn.layers import CircularConv2d, DenseMaxPool2d
from polsweep.nn.parts import from_parts, to_parts
from polsweep.nn.polyphase import AdaptiveSampler, FixedSampler, LearnedSampler, selection_entropies, set_temperature
from polsweep.nn.projections import MeanSoftmax, Mlp, Norm, PolyDec, ProductSoftmax, Projection
from torch_threads import on_threads

shapes = st.tuples(st.integers(1, 4), st.integers(1, 20), st.integers(1, 20))
threads = st.integers(1, 3)


def class_name(layer):
    return type(layer).__name__


def noise(images, height, width, channels):
    torch.manual_seed(0)
    return torch.randn(images, channels, height, width, dtype=torch.complex64)


def assert_matches(layer, literal, z, tolerance, count=1):
    """Hold the kernels, which serve float32, and the formulas, which serve float64, to the literal result."""

    def results(run, layer, z):
        y = run(layer, z.requires_grad_())
        input_gradient, *others = reference.gradients(y, [z, *layer.parameters()])
        return [y, input_gradient, torch.cat([torch.zeros(0), *(gradient.flatten() for gradient in others)])]

    precise = copy.deepcopy(layer).double(), z.detach().cdouble()
    truths = results(literal, *precise)
    with on_threads(count):
        for arguments in [(layer, z), precise]:
            errors = list(map(reference.error, results(lambda layer, z: layer(z), *arguments), truths))
            assert max(errors) < tolerance, errors


@given(shapes, st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3, 3, 5, 7]), st.booleans(), threads)
def test_convolution_of_any_shape(shape, inputs, outputs, side, training, count):
    z = noise(*shape, inputs)
    assert_matches(CircularConv2d(inputs, outputs, side).train(training), reference.convolve, z, 2e-6, count)


@pytest.mark.parametrize(
    ("shape", "inputs", "outputs"), [((7, 48, 40), 8, 16), ((3, 12, 12), 64, 72), ((2, 6, 4), 16, 8)]
)
def test_convolution_in_many_chunks_and_with_wide_weights(shape, inputs, outputs):
    assert_matches(CircularConv2d(inputs, outputs, 3), reference.convolve, noise(*shape, inputs), 2e-6)


@given(shapes, st.sampled_from([8, 16, 24, 64]), st.sampled_from([8, 16, 40, 64]), threads)
def test_a_shortcut_on_whole_vectors_of_channels(shape, inputs, outputs, count):
    z, layer = noise(*shape, inputs), CircularConv2d(inputs, outputs, 1, bias=False)
    assert_matches(layer, reference.convolve, z, 2e-6, count)


@given(shapes, st.integers(1, 20), st.sampled_from([3, 5]), st.tuples(st.integers(0, 30), st.integers(0, 30)))
def test_in_evaluation_a_convolution_shifts_bit_for_bit(shape, channels, side, shift):
    z, layer = noise(*shape, channels), CircularConv2d(channels, 8, side).eval()
    assert torch.equal(layer(z.roll(shift, (2, 3))), layer(z).roll(shift, (2, 3)))


def test_a_convolution_refuses_other_channels():
    for z in [noise(1, 4, 4, 3), noise(1, 4, 4, 4).real]:
        with pytest.raises(ValueError, match="expected 4 complex channels"):
            CircularConv2d(4, 4, 3)(z)


@pytest.mark.parametrize("is_complex", [True, False])
def test_weights_start_with_unit_gain(is_complex):
    torch.manual_seed(0)
    assert CircularConv2d(64, 64, 3, is_complex).weight.square().sum().item() == pytest.approx(64, rel=0.03)


@given(shapes, st.integers(1, 20), st.sampled_from([-0.5, 0.25]), st.booleans(), st.booleans(), threads)
def test_activation_of_any_shape(shape, channels, offset, normalise, training, count):
    z, layer = noise(shape[0] + 7, *shape[1:], channels), Activation(channels, normalise=normalise).train(training)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        layer.offset.fill_(offset)
    assert_matches(layer, reference.activate, z, 2e-4, count)


def test_mod_relu_in_closed_form(both_paths):
    layer, z = Activation(3, normalise=False), torch.tensor([3 + 4j, 0.5j, 0]).view(1, 3, 1, 1).requires_grad_()
    for offset, expected in [(-1.0, [2.4 + 3.2j, 0, 0]), (1.0, [3.6 + 4.8j, 1.5j, 0])]:
        layer.offset.data.fill_(offset)
        torch.testing.assert_close(layer(z, z).flatten(), torch.tensor(expected) + z.flatten())
        assert reference.gradients(layer(z), [z])[0].flatten()[2] == 0


def test_a_new_mlp_projection_keeps_the_scale_of_its_inputs():
    torch.manual_seed(0)
    z = 2**0.5 * torch.randn(64, 4, 1, 1, dtype=torch.complex64)
    spreads = torch.stack([Mlp((8, 16, 8))(z).detach().std() for _ in range(100)])
    assert spreads.min() > 0.05 and 0.4 < spreads.median() < 2


@pytest.mark.parametrize("layer", [Activation(1, normalise=False), Norm(), PolyDec(3), Mlp((4,))], ids=class_name)
def test_a_nan_is_not_swallowed(both_paths, layer):
    assert layer(torch.full((1, 1, 2, 2), complex(math.nan, 0))).isnan().all()


@given(shapes, st.integers(1, 9), st.integers(1, 8), st.lists(st.integers(1, 20), min_size=1, max_size=4), threads)
def test_projections_of_any_shape(shape, channels, order, sizes, count):
    z = noise(*shape, channels)
    for kind, layer in [("norm", Norm()), ("polydec", PolyDec(order)), ("mlp", Mlp(tuple(sizes)))]:
        assert_matches(layer, lambda layer, z, kind=kind: reference.project(kind, layer, z), z, 1e-5, count)


@given(shapes, st.integers(1, 9), threads)
def test_low_pass_of_any_shape(shape, channels, count):
    class LowPass(torch.nn.Module):
        def forward(self, z):
            return from_parts(circular.low_pass(to_parts(z), gain=4), True)

    assert_matches(LowPass(), lambda _, z: 4 * reference.low_pass(z), noise(*shape, channels), 1e-6, count)


def test_max_pooling_keeps_the_largest_modulus_and_equals_torchs_on_real_values():
    z = torch.tensor([[1, -3j], [2 + 2j, 0]]).view(1, 1, 2, 2)
    assert torch.equal(DenseMaxPool2d()(z), torch.full_like(z, -3j))
    x = noise(2, 6, 8, 3).real
    assert torch.equal(FixedSampler(smooth=False)(DenseMaxPool2d()(x))[0], F.max_pool2d(x, 2))


@pytest.mark.parametrize("phase", range(4))
def test_aps_keeps_the_strongest_phase_and_puts_it_back(phase):
    z, kept = noise(1, 6, 8, 2), (..., slice(phase // 2, None, 2), slice(phase % 2, None, 2))
    z[kept] *= 5
    sampler, expected = AdaptiveSampler(smooth=False), torch.zeros_like(z)
    expected[kept] = z[kept]
    half, weights = sampler(z)
    assert torch.equal(half, z[kept])
    assert torch.equal(sampler.restore(half, weights, (6, 8)), expected)


@pytest.mark.parametrize("sampler", [AdaptiveSampler(True), FixedSampler(True), FixedSampler(False)], ids=class_name)
@pytest.mark.parametrize("size", [(8, 6), (7, 3)])
def test_a_constant_survives_halving_and_doubling(sampler, size):
    z = torch.full((1, 2, *size), 1 - 2j)
    torch.testing.assert_close(sampler.restore(*sampler(z), size), z)


# One cell, so that an identity scorer rates each phase by its single pixel.
CELL = torch.tensor([[1 + 0j, 0 + 2j], [-1 + 0j, 0.5 + 0.5j]]).view(1, 1, 2, 2)


def cell_sampler(projection, straight_through, tau):
    torch.manual_seed(0)
    sampler = LearnedSampler(False, torch.nn.Identity(), projection, straight_through)
    set_temperature(sampler, tau)
    return sampler


@pytest.mark.parametrize(("kind", "projection"), [("norm", Norm()), ("msoftmax", MeanSoftmax())])
@pytest.mark.parametrize(("straight_through", "tau"), [(False, 1e-5), (True, 1.0)])
def test_gumbel_draws_follow_the_projected_distribution(kind, projection, straight_through, tau):
    _, weights = cell_sampler(projection, straight_through, tau)(CELL.expand(20_000, 1, 2, 2))
    expected = reference.softmax(kind, reference.project(kind, projection, CELL.flatten(1)))
    torch.testing.assert_close(weights.mean(0, keepdim=True), expected, atol=0.012, rtol=0)


@pytest.mark.parametrize("projection", [Norm(), MeanSoftmax(), ProductSoftmax()], ids=class_name)
def test_straight_through_is_hard_forwards_and_soft_backwards(projection):
    z = CELL.repeat(50, 1, 1, 1).requires_grad_()
    hard, soft = (cell_sampler(projection, straight, 0.5)(z)[1] for straight in (True, False))
    assert torch.equal(hard, F.one_hot(hard.argmax(1), 4).float())
    assert soft.max(1).values.min() < 0.9
    torch.testing.assert_close(reference.gradients(hard, [z]), reference.gradients(soft, [z]))


@pytest.mark.parametrize("projection", [PolyDec(2), MeanSoftmax()], ids=class_name)
@pytest.mark.parametrize("tau", [1e-5, 1.0])
def test_a_cold_softmax_skips_the_scorers_backward_pass(projection, tau):
    sampler, passes = cell_sampler(projection, False, tau), []
    sampler.scorer = CircularConv2d(1, 2, 3)

    def watch(layer, inputs, ratings):
        ratings.register_hook(passes.append)

    sampler.scorer.register_forward_hook(watch)
    half, _ = sampler(noise(4, 6, 6, 1).requires_grad_())
    slopes = reference.gradients(half, list(sampler.parameters()))
    assert bool(passes) == any(slope.any() for slope in slopes) == (tau == 1)


def test_product_softmax_picks_a_certain_phase_always():
    z = torch.tensor([[0, 0], [30 + 30j, 0]]).expand(100, 1, 2, 2)
    assert cell_sampler(ProductSoftmax(), False, 1e-5)(z)[1][:, 2].eq(1).all()


def test_entropies_average_the_training_samples_since_the_last_call():
    sampler = cell_sampler(Projection(), False, 1.0)
    sampler(torch.zeros(3, 1, 2, 2))
    sampler(torch.tensor([[99.0, 0], [0, 0]]).view(1, 1, 2, 2))
    assert selection_entropies(sampler) == pytest.approx([0.75 * math.log(4)])
    sampler.eval()(torch.zeros(3, 1, 2, 2))
    assert selection_entropies(sampler) == selection_entropies(Norm()) == []


def test_the_temperature_must_be_positive():
    with pytest.raises(InputError, match="above 0"):
        cell_sampler(Norm(), False, 0.0)
