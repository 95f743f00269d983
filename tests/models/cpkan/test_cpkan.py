from itertools import product

import pytest
import torch

import kan_reference as reference
from polsweep import create_model
from polsweep.errors import InputError
from polsweep.models.counting import real_parameters
from polsweep.nn.parts import to_parts
from tiers import one_in

TABLE_5 = [
    {"layer": "conv", "domain": "real", "block": "plain"},
    {"domain": "real", "block": "plain"},
    {"block": "plain"},
    {},
]
OTHERS = [
    {"layer": "conv"},
    {"domain": "real"},
    {"blocks": 1, "patch_size": 7, "grid_range": 3.0},
    {"blocks": 3, "patch_size": 18, "width": 2, "expansion": 3, "kernel_size": 1},
]


def off_the_kinks(model, size):
    """An input that brings no PReLU within rounding of zero, where either slope is right."""
    nearest = []
    hooks = [
        stage[1].register_forward_pre_hook(lambda _, x: nearest.append(to_parts(x[0]).abs().min()))
        for stage in model.stages
    ]
    while not nearest or min(nearest) < 5e-6:
        nearest.clear()
        model(z := torch.randn(2, 6, size, size, dtype=torch.complex64))
    for hook in hooks:
        hook.remove()
    return z


def check(patch_size=8, device="cpu", **options):
    torch.manual_seed(0)
    model = create_model("cv-cpkan", in_channels=6, num_classes=4, patch_size=patch_size, real_channels=3, **options)
    for name, parameter in model.named_parameters():
        if name.endswith("coefficients"):  # The first splines are too faint to show an error.
            torch.nn.init.normal_(parameter, std=0.3)
    z = off_the_kinks(model, patch_size)

    def on_device(z):
        weights = {name: value.to(device) for name, value in model.state_dict(keep_vars=True).items()}
        return torch.func.functional_call(model, weights, z.to(device)).cpu()

    reference.assert_same_function(on_device, lambda z: reference.network(model, z), model, z)


@pytest.mark.parametrize("options", TABLE_5 + OTHERS, ids=str)
def test_variants_match_the_equations(both_paths, options):
    check(**options)


@pytest.mark.parametrize(("grid_size", "kernel_size"), one_in(4, product(range(3, 11), (1, 3, 5))))
def test_every_searchable_shape_matches_the_equations(grid_size, kernel_size):
    check(grid_size=grid_size, kernel_size=kernel_size)


@pytest.mark.slow
@pytest.mark.parametrize(("grid_size", "kernel_size", "patch_size"), list(product((3, 5, 10), (1, 3, 5), (14, 16, 32))))
def test_large_patches_match_the_equations(grid_size, kernel_size, patch_size):
    check(patch_size, grid_size=grid_size, kernel_size=kernel_size)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", TABLE_5, ids=str)
def test_cuda_matches_the_equations(options):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check(device="cuda", **options)


def test_hooks_on_a_blocks_layers_see_their_inputs_and_change_nothing():
    torch.manual_seed(0)
    model = create_model("cv-cpkan", in_channels=6, num_classes=4, patch_size=4)
    block, z, seen = model.stages[0][0], torch.randn(3, 6, 4, 4, dtype=torch.complex64), []
    expected = model(z)
    for layer in (block.branches[2], block.mix):
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    torch.testing.assert_close(model(z), expected)
    assert seen == [6, 192]


@pytest.mark.parametrize("grid_size", [3, 5, 7])
def test_parameter_count_is_that_of_equation_10(grid_size):
    edges = 6 * 24 * 16 + 192 * 5 + 5 * 20 * 16 + 160 * 10
    model = create_model("cv-cpkan", in_channels=6, num_classes=15, grid_size=grid_size)
    assert real_parameters(model) == 2 * edges * (grid_size + 5) + 2 * 161 * 15 + 5 * 176 + 4


@pytest.mark.parametrize("options", TABLE_5, ids=str)
@pytest.mark.parametrize("samples", [0, 3])
def test_zeros_and_empty_batches_give_finite_gradients(options, samples):
    model = create_model("cv-cpkan", in_channels=6, num_classes=4, patch_size=4, **options).train(samples > 0)
    out = model(torch.zeros(samples, 6, 4, 4, dtype=torch.complex64))
    out.real.square().sum().backward()
    assert out.shape == (samples, 4)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gridsize": 3}, "Did you mean 'grid_size'"),
        ({"kernel_size": 4}, "must be odd"),
        ({"domain": "reel"}, "Did you mean 'real'"),
        ({"blocks": 5}, "at least 32"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        create_model("cv-cpkan", in_channels=6, num_classes=3, **options)
