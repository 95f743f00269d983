"""On its first use a kernel is held against its formula. One that fails is given up, with one message."""

import warnings
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("triton")

import polsweep
from polsweep.nn import backends, circular, norm, projections
from polsweep.nn.backends import borrowed_kernels, describe_kernels, failure_notice, formulas_only
from polsweep.nn.cuda.kernels import KERNELS
from polsweep.nn.norm import BatchNorm2d
from polsweep.nn.verification import effects, largest_error
from triton_interpreter import interpreted

CPU = torch.device("cpu")


def replace_kernel(monkeypatch, operation, run):
    monkeypatch.setitem(KERNELS, operation, KERNELS[operation]._replace(run=run))


def without_statistics(x, layer):
    before = layer.running_mean.clone()
    y = norm.normalise.__wrapped__(x, layer)
    layer.running_mean.copy_(before)
    return y


def unbuildable(x, layer):
    raise RuntimeError("Failed to find C compiler")


def right(x, layer):
    return norm.normalise.__wrapped__(x, layer)


FAULTS = {
    "output": lambda x, layer: right(x, layer) + 0.01,
    "gradient": lambda x, layer: right(x, layer) + 0.01 * (x - x.detach()),
    "running statistics": without_statistics,
    "NaN": lambda x, layer: right(x, layer) * torch.nan,
    "shape": lambda x, layer: right(x, layer).flatten(1),
    "type": lambda x, layer: right(x, layer).double(),
    "build": unbuildable,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_is_given_up_and_the_others_go_on(monkeypatch, fault):
    replace_kernel(monkeypatch, norm.normalise, FAULTS[fault])
    x = torch.randn(5, 3, 2)
    with formulas_only():
        expected = norm.normalise(x, BatchNorm2d(3))
    with interpreted(), pytest.warns(UserWarning, match="Plain torch stands in .* norm.normalise: ") as said:
        assert all(torch.equal(norm.normalise(x, BatchNorm2d(3)), expected) for _ in range(2))
        projections.modulus(x)
        assert describe_kernels("cpu") == "triton (formulas for norm.normalise)"
    assert [str(each.message) for each in said] == [failure_notice()]


@pytest.mark.skipif(torch.cuda.is_available(), reason="Triton works here")
def test_a_model_gives_the_formulas_results_and_one_message_where_triton_cannot_run():
    """Without a GPU, the real Triton fails at each launch, as it does without a C compiler."""
    model = polsweep.create_model("unet", in_channels=3, num_classes=2, width=2, depth=1, sampling="aps")
    arguments = model, torch.randn(2, 3, 4, 4, dtype=torch.complex64)
    with borrowed_kernels("cpu", of="cuda"):
        with formulas_only():
            expected = effects(lambda model, z: model(z), arguments, CPU)
        with pytest.warns(UserWarning, match="Plain torch stands in") as said:
            found = effects(lambda model, z: model(z), arguments, CPU)
        assert describe_kernels("cpu") == "formulas"
    assert len(said) == 1 < len(backends.failures)
    assert largest_error(found, expected) == 0


def test_a_back_end_that_cannot_be_imported_is_given_up(monkeypatch):
    monkeypatch.setitem(backends.BACKENDS, "broken", ("triton", "polsweep.nn.cuda.missing"))
    with pytest.warns(UserWarning, match="triton: ModuleNotFoundError"):
        assert describe_kernels("broken") == "formulas"


def test_a_lack_of_memory_gives_up_no_kernel(monkeypatch):
    def run(x):
        raise torch.OutOfMemoryError

    replace_kernel(monkeypatch, projections.modulus, run)
    with interpreted(), pytest.raises(torch.OutOfMemoryError):
        projections.modulus(torch.ones(2))
    assert failure_notice() is None


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")], ids=["plain", "inference", "bf16"]
)
def test_a_sound_kernel_is_checked_once_and_leaves_the_caller_alone(monkeypatch, mode):
    calls, plain = [], KERNELS[circular.low_pass].run
    replace_kernel(monkeypatch, circular.low_pass, lambda x, gain=1.0: calls.append(x.shape) or plain(x, gain))
    x, random_state = torch.ones(1, 2, 2, 1), torch.get_rng_state()
    with interpreted(), mode(), warnings.catch_warnings(action="error"):
        assert torch.equal(circular.low_pass(circular.low_pass(x)), x)
        assert describe_kernels("cpu") == "triton"
    assert len(calls) == 3 and calls[0] != calls[1] == calls[2] == x.shape
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_check_exchanges_nothing_with_other_workers(monkeypatch):
    """They may have checked already, or have no Triton."""
    replace_kernel(monkeypatch, norm.normalise, right)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    with patch("torch.distributed.all_reduce") as all_reduce, borrowed_kernels("cpu", of="cuda"):
        norm.normalise(torch.randn(5, 3, 2), BatchNorm2d(3))
    assert (all_reduce.call_count, failure_notice()) == (1, None)


@pytest.mark.parametrize("carry", [0, 2**12], ids=["truncated", "rounded"])
def test_tf32_alone_fails_no_check(carry):
    """An example that lay at a kink of ReLU would fail on the card, where one side of the check rounds its factors."""

    def as_tf32(x):
        return x + ((x.detach().view(torch.int32) + carry & -(2**13)).view(torch.float32) - x.detach())

    def in_tf32(product):
        return lambda x, weight, *others: product(as_tf32(x), as_tf32(weight), *others)

    errors = []
    for operation, kernel in KERNELS.items():
        with backends._apart_from_the_caller(CPU), formulas_only():
            for arguments in kernel.examples():
                expected = effects(operation, arguments, CPU)
                with patch.multiple(F, conv2d=in_tf32(F.conv2d), linear=in_tf32(F.linear)):
                    errors.append(largest_error(effects(operation, arguments, CPU), expected))
    assert backends._TOLERANCE < max(errors) < backends._TF32_TOLERANCE / 4


def test_products_follow_the_precision_of_convolutions(monkeypatch):
    for is_allowed in (False, True):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", is_allowed)
        assert backends.uses_tf32() == is_allowed
