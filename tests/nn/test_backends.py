"""The choice between a kernel and a formula. The layers' own tests hold both to literal references."""

import inspect

import pytest
import torch

import polsweep
from polsweep.nn import backends
from polsweep.nn.backends import BACKENDS, Kernel, formulas_only, kernels_for, operation
from polsweep.nn.cpu.tracing import HAS_AVX512


@operation
def scale(x, factor=2):
    return "formula", factor


@pytest.fixture
def toy_backend(monkeypatch):
    table = {scale: Kernel(lambda x, factor=2: ("kernel", factor), lambda x, factor=2: factor > 0)}
    monkeypatch.setattr(backends, "kernels_for", lambda device_type: table if device_type == "meta" else {})


def test_a_kernel_runs_on_its_own_device_for_the_arguments_that_it_accepts(toy_backend):
    x = torch.ones(1, device="meta")
    assert [scale(x), scale(x, factor=3), scale(x, -1)] == [("kernel", 2), ("kernel", 3), ("formula", -1)]
    assert scale(torch.ones(1)) == ("formula", 2)


def test_formulas_only_nests_and_ends_with_its_block(toy_backend):
    x = torch.ones(1, device="meta")
    with pytest.raises(ZeroDivisionError), formulas_only():
        with formulas_only():
            assert scale(x)[0] == "formula"
        assert scale(x)[0] == "formula"
        raise ZeroDivisionError
    assert scale(x)[0] == "kernel"


def test_a_back_end_whose_package_is_missing_has_no_kernels(monkeypatch):
    monkeypatch.setitem(BACKENDS, "toy", ("a_package_that_is_not_installed", "polsweep.nn.cpu.kernels"))
    assert kernels_for("toy") == kernels_for("meta") == {}


def test_kernels_take_the_arguments_of_their_operations():
    def arguments(function):
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    for formula, kernel in [*kernels_for("cpu").items(), *kernels_for("cuda").items()]:
        assert arguments(formula) == arguments(kernel.run) == arguments(kernel.accepts), formula.__name__


def test_the_models_reach_every_cpu_kernel(monkeypatch):
    """A kernel that accepted nothing would pass every other test, and only slow the models down."""
    reached, table = set(), kernels_for("cpu")

    def spy(formula):
        def run(*arguments, **keywords):
            reached.add(formula.__name__)
            return formula.__wrapped__(*arguments, **keywords)

        return table[formula]._replace(run=run)

    spies = {formula: spy(formula) for formula in table}
    monkeypatch.setattr(backends, "kernels_for", lambda _: spies)
    z = torch.randn(2, 3, 4, 4, dtype=torch.complex64)
    polsweep.create_model("cv-cpkan", in_channels=3, num_classes=2, patch_size=4)(z)
    multiview = polsweep.create_model("multiview", in_channels=3, num_classes=2, patch_size=3)
    multiview(z[..., :3, :3])
    multiview.eval().dense_form(3).logits(z[0], torch.arange(2), torch.arange(2))
    for projection in ("norm", "polydec", "mlp"):
        polsweep.create_model("unet", in_channels=3, num_classes=2, width=8, depth=1, projection=projection)(z)
    assert {formula.__name__ for formula in table} - reached == (set() if HAS_AVX512 else {"pointwise"})
