"""The GPU's kernels against their formulas, under Triton's interpreter: outputs, gradients and running statistics.

The layers' own tests hold the formulas to literal references.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytest.importorskip("triton")

import polsweep
from polsweep.nn import activation, backends, circular, losses, norm, projections
from polsweep.nn.backends import formulas_only
from polsweep.nn.cuda import examples
from polsweep.nn.cuda.kernels import KERNELS
from polsweep.nn.kan import operations as kan
from polsweep.nn.norm import BatchNorm2d, FullGainBatchNorm2d
from polsweep.nn.spline import Grid
from polsweep.nn.verification import effects, largest_error
from triton_interpreter import interpreted

CPU = torch.device("cpu")
each_operation = pytest.mark.parametrize("operation", KERNELS, ids=backends._name)


def learnt(*shape):
    return torch.randn(shape, requires_grad=True)


def assert_matches(operation, arguments, run=None):
    assert KERNELS[operation].accepts(*arguments)
    with formulas_only():
        expected = effects(operation, arguments, CPU)
    with interpreted():
        found = effects(run or KERNELS[operation].run, arguments, CPU)
    assert largest_error(found, expected) < 2e-5
    return found


@each_operation
@pytest.mark.parametrize("scale", [1, 7, *(pytest.param(scale, marks=pytest.mark.slow) for scale in (2, 3, 8, 13))])
def test_a_kernel_matches_its_formula(operation, scale):
    for arguments in KERNELS[operation].examples(scale):
        assert_matches(operation, arguments)


def operations_but(*names):
    return pytest.mark.parametrize(
        "operation", [each for each in KERNELS if backends._name(each) not in names], ids=backends._name
    )


def first_example(operation):
    return next(iter(KERNELS[operation].examples()))


@each_operation
def test_a_kernel_takes_a_strided_input(operation):
    def run_strided(x, *others):
        return KERNELS[operation].run(torch.stack([x, x], -1)[..., 0], *others)

    assert_matches(operation, first_example(operation), run_strided)


@pytest.mark.slow
@each_operation
def test_a_kernel_takes_an_input_that_needs_no_gradient(operation):
    x, *others = first_example(operation)
    assert_matches(operation, (x.detach(), *others))


@operations_but(
    "parts.conv_weight", "kan.operations.edge_functions", "circular.convolve", "activation.convolve_and_activate"
)
def test_a_kernel_takes_an_empty_batch(operation):
    """A worker of a DDP run may get none of the last batch. Circular convolutions leave that to their formula."""
    x, *others = first_example(operation)
    others = [each[:0] if torch.is_tensor(each) and each.shape[:1] == x.shape[:1] else each for each in others]
    assert_matches(operation, (x[:0], *others))


def test_sums_span_programs_that_take_several_tiles_each(monkeypatch):
    monkeypatch.setattr("polsweep.nn.cuda.activation._SUMMING_PROGRAMS", 2)
    monkeypatch.setattr("polsweep.nn.cuda.kan._MOST_GROUPS", 2)
    functions = learnt(2, 1, 1, 6, 5, 17)
    assert_matches(kan.unchecked_normalise_and_mix, (learnt(197, 3, 2), BatchNorm2d(3), functions, Grid(size=1)))


def test_the_gradient_of_the_offset_spans_many_channels():
    assert_matches(activation.activate, (learnt(3, 131, 2), None, torch.tensor(-0.5, requires_grad=True), None))


@pytest.mark.parametrize("parts", [1, 2])
def test_a_constant_channel_gives_its_bias_and_passes_no_gradient(parts):
    x = torch.randn(37, 3, parts)
    x[:, 0], x[:, 1] = 0.0, 3.3
    layer = examples._norm(FullGainBatchNorm2d, 3, parts)
    y, to_x, *_ = assert_matches(norm.normalise, (x.requires_grad_(), layer))
    assert torch.equal(y[:, :2], layer.bias[:2].expand(37, 2, parts))
    assert not to_x[:, :2].any()


def test_a_small_variance_survives_beside_a_large_mean():
    x = 1000 + 0.1 * torch.randn(101, 3, 2)
    with formulas_only():
        expected = norm.normalise(x.double(), BatchNorm2d(3).double())
    with interpreted():
        found = KERNELS[norm.normalise].run(x, BatchNorm2d(3))
    torch.testing.assert_close(found.double(), expected, atol=5e-4, rtol=0)  # The mean is rounded to float32.


def test_zeros_have_finite_gradients():
    zeros = torch.zeros(5, 3, 2, requires_grad=True)
    for operation, others in [(activation.activate, (None, learnt(), None)), (projections.modulus, ())]:
        assert all(each.isfinite().all() for each in assert_matches(operation, (zeros, *others)))


@pytest.mark.parametrize("loss", [losses.Loss("focal", gamma=0.5), losses.Loss("poly", smoothing=0.1)])
def test_a_loss_stays_finite_for_logits_that_are_far_apart(loss):
    logits = (300 * torch.randn(9, 19, 2) - 1000).requires_grad_()
    labels = torch.cat([logits[:5, :, 0].argmax(1), torch.tensor([0, 18, -1, 3])]).to(torch.int16)
    found = assert_matches(losses.summed_loss, (logits, labels, torch.rand(19), loss))
    assert all(each.isfinite().all() for each in found)


@operations_but("inputs.gather", "inputs.normalise")
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_nan_reaches_the_output_so_that_divergence_shows(operation):
    for x, *others in KERNELS[operation].examples():
        x = x.detach().clone()
        x[-2 % len(x)] = torch.nan
        with torch.no_grad(), interpreted():
            assert KERNELS[operation].run(x, *others).isnan().any()


def test_a_kernel_may_be_wider_than_its_image():
    assert_matches(circular.convolve, (learnt(2, 1, 2, 6), learnt(2, 7, 7, 3, 2), None, True))
    assert_matches(kan.unchecked_convolve, (learnt(2, 1, 2, 2), [learnt(2, 5, 3, 1, 5, 2)], Grid(size=1)))


@pytest.mark.parametrize(("parts", "split"), [(2, 4), (1, 7), (2, 0)])
def test_a_worker_with_kernels_shares_batch_statistics_with_one_that_has_none(monkeypatch, parts, split):
    x, gradient, offset = learnt(11, 3, parts), torch.randn(11, 3, parts), examples._offset(parts)
    barrier, shared = threading.Barrier(2, timeout=60), {}

    def all_reduce(values):
        shared[threading.get_ident()] = values.clone()
        barrier.wait()
        values.copy_(sum(shared.values()))
        barrier.wait()

    def work(function, rows):
        layer = FullGainBatchNorm2d(3, is_complex=parts == 2)
        y = function(x[rows], layer, offset, None)
        return y, *torch.autograd.grad(y, [x, layer.gain, layer.bias], gradient[rows]), layer.running_covariance

    with formulas_only():
        y, *gradients, covariance = work(activation.activate, slice(None))
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
        with interpreted(), ThreadPoolExecutor(2) as pool:
            functions = KERNELS[activation.activate].run, activation.activate
            first, second = pool.map(work, functions, [slice(split), slice(split, None)])
    torch.testing.assert_close(torch.cat([first[0], second[0]]), y)
    torch.testing.assert_close([a + b for a, b in zip(first[1:-1], second[1:-1], strict=True)], gradients)
    torch.testing.assert_close([first[-1], second[-1]], [covariance, covariance])


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


SMALL_UNET = {"width": 2, "depth": 1}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cv-cpkan", {"blocks": 1, "expansion": 1, "grid_size": 2}),
        ("unet", SMALL_UNET),
        slow("cv-cpkan", {"domain": "real", "expansion": 1}),
        slow("cv-cpkan", {"layer": "conv", "expansion": 1}),
        slow("cv-cpkan", {"block": "plain"}),
        slow("unet", SMALL_UNET | {"depth": 2, "domain": "real", "gumbel": "straight-through"}),
        slow("unet", SMALL_UNET | {"sampling": "aps", "kernel_size": 5}),
        slow("unet", SMALL_UNET | {"projection": "msoftmax", "max_pool": True}),
        slow("resnet", SMALL_UNET | {"projection": "norm"}),
        slow("autoencoder", SMALL_UNET | {"sampling": "lpf"}),
        slow("multiview", {"pooling": [1], "convolution": [1], "width": 2}),
    ],
)
def test_a_model_computes_with_kernels_what_it_does_with_formulas(monkeypatch, name, options):
    monkeypatch.setattr(backends, "_is_sound", lambda *_: True)
    model = polsweep.create_model(name, in_channels=3, num_classes=3, patch_size=5, **options)
    z = torch.randn(3, 3, 5, 5, dtype=torch.complex64)

    def train_and_evaluate(model, z):
        torch.manual_seed(1)
        outputs = torch.stack([model.train()(z), model.eval()(z).detach()])
        return torch.view_as_real(outputs) if outputs.is_complex() else outputs

    with formulas_only():
        expected = effects(train_and_evaluate, (model, z), CPU)
    with interpreted():
        found = effects(train_and_evaluate, (model, z), CPU)
    assert largest_error(found, expected) < 2e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [("cv-cpkan", {"blocks": 1, "expansion": 1, "grid_size": 1}), slow("multiview", {"pooling": [1], "width": 2})],
)
@torch.inference_mode()
def test_a_dense_form_maps_with_kernels_as_it_does_with_formulas(monkeypatch, name, options):
    monkeypatch.setattr(backends, "_is_sound", lambda *_: True)
    dense = polsweep.create_model(name, in_channels=3, num_classes=3, patch_size=3, **options).eval().dense_form(3)
    arguments = torch.randn(3, 4, 5, dtype=torch.complex64), torch.tensor([0, 1]), torch.tensor([2, 0])
    with formulas_only():
        expected = dense.logits(*arguments)
    with interpreted():
        torch.testing.assert_close(dense.logits(*arguments), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("cv-cpkan", {"blocks": 1, "expansion": 1}), ("unet", SMALL_UNET)])
def test_kernels_get_no_bfloat16_under_autocast(monkeypatch, name, options):
    monkeypatch.setattr(backends, "_is_sound", lambda *_: True)
    model = polsweep.create_model(name, in_channels=3, num_classes=3, patch_size=4, **options)
    with interpreted():
        with torch.autocast("cpu"):
            loss = model(torch.randn(3, 3, 4, 4, dtype=torch.complex64)).abs().sum()
        loss.backward()
    assert all(each.grad.isfinite().all() for each in model.parameters())
