import json
import subprocess
import sys
from contextlib import nullcontext
from itertools import cycle, product

import pytest
import torch

import polyphase_reference as reference
from polsweep import create_model
from polsweep.errors import InputError
from polsweep.models.counting import paper_parameters, real_parameters
from polsweep.models.polyphase.options import AutoencoderOptions, PolyphaseOptions
from polsweep.models.registry import MODELS
from polsweep.nn.backends import formulas_only
from polsweep.nn.polyphase import set_temperature
from tiers import one_in

NETWORKS = ["resnet", "unet", "autoencoder"]
VARIANTS = [
    *({"projection": kind} for kind in ["norm", "polydec", "mlp", "msoftmax", "psoftmax"]),
    *({"sampling": kind} for kind in ["aps", "lpf", "stride"]),
    *({"sampling": kind, "domain": "real"} for kind in ["lps", "aps", "lpf"]),
    {"max_pool": True, "kernel_size": 5, "low_pass": False},
    {"max_pool": True, "domain": "real-matched", "low_pass": True},
]
every_network = pytest.mark.parametrize("name", NETWORKS)
every_variant = pytest.mark.parametrize("options", VARIANTS, ids=lambda options: "-".join(map(str, options.values())))


def build(name, channels=2, **options):
    torch.manual_seed(0)
    return create_model(name, in_channels=channels, num_classes=None if name == "autoencoder" else 7, **options)


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex64)


@pytest.mark.parametrize(
    ("name", "channels", "counts"),
    [
        ("resnet", 2, [2_447_560, 2_446_100, 2_445_995, 1_226_467]),
        # The paper prints 2,075,588 for UNet APS, which does not agree with its own LPS rows.
        ("unet", 4, [3_297_660, 3_296_200, 3_296_095, 2_076_567]),
        ("autoencoder", 4, [2_898_626, 2_898_042, 2_898_000, 1_750_348]),
    ],
)
def test_parameter_counts_are_those_of_tables_4_to_6(name, channels, counts):
    rows = [{"projection": "mlp"}, {"projection": "polydec"}, {"projection": "norm"}, {"sampling": "aps"}]
    assert [paper_parameters(build(name, channels, **row)) for row in rows] == counts


def test_counts_of_a_network_small_enough_to_count_by_hand():
    model = build("autoencoder", channels=1, sampling="aps", width=1, depth=1)
    complex_weights = (9 + 1) + (18 + 2 + 36 + 2 + 2) + (18 + 1 + 9 + 1 + 2) + (1 + 1) + 6  # the last: norms' biases
    real_weights = 6 * 4 + 4  # gains and modReLU offsets
    assert paper_parameters(model) == complex_weights + real_weights
    assert real_parameters(model) == 2 * complex_weights + real_weights


@every_network
@pytest.mark.parametrize(("width", "tolerance"), [(4, 0.04), (16, 0.01)])
def test_real_twins_have_the_same_widths_or_the_same_size(name, width, tolerance):
    full, same_widths, matched = (build(name, width=width, domain=d) for d in ["complex", "real", "real-matched"])
    assert real_parameters(matched) == pytest.approx(real_parameters(full), rel=tolerance)
    assert real_parameters(same_widths) == pytest.approx(real_parameters(full) / 2, rel=tolerance)
    assert paper_parameters(matched) == real_parameters(matched)


@pytest.mark.parametrize(("name", "options"), one_in(3, product(NETWORKS, VARIANTS)), ids=str)
def test_outputs_and_gradients_match_the_reference(name, options):
    sizes = {"width": 4, "depth": 2}
    model, used = build(name, **sizes, **options), MODELS[name].options(**sizes, **options).used()
    set_temperature(model, 0.7)
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            # Under a positive offset, modReLU's slope is unbounded near zero, and no two float32 gradients agree.
            parameter += -0.27 if key.endswith("offset") else 0.02 * torch.randn_like(parameter)
    # Images of unlike strength, or the head's batch norm would only magnify the rounding of their means.
    z = noise(4, 2, 12, 16) * torch.linspace(0.3, 1, 4)[:, None, None, None]

    def results(run):
        torch.manual_seed(2)
        output = run(z.requires_grad_())
        input_gradient, *others = reference.gradients(output, [z, *model.parameters()] if model.training else [z])
        return [output, input_gradient, torch.cat([torch.zeros(0), *(gradient.flatten() for gradient in others)])]

    for training in (True, False):
        model.train(training)
        ours = []
        for path in (nullcontext, formulas_only):
            with path():
                ours.append(results(lambda z: model(z) if name == "autoencoder" else model(z).softmax(1)))
        truths = results(lambda z: reference.network(name, model, z, used))
        for values in ours:
            output, *gradients = map(reference.error, values, truths)
            assert output < 2e-5
            assert max(gradients) < 1e-4


@pytest.mark.parametrize(
    ("name", "options"),
    [*zip(cycle(NETWORKS), VARIANTS), ("autoencoder", {"domain": "real"}), ("unet", {"gumbel": "straight-through"})],
    ids=str,
)
def test_any_size_and_any_batch_give_every_parameter_a_finite_gradient(both_paths, name, options):
    model = build(name, width=3, depth=2, real_channels=1, **options)
    no_data = noise(2, 2, 8, 8) * (torch.arange(8) < 3)
    for z in [noise(2, 2, 13, 7), noise(1, 2, 1, 1), noise(0, 2, 8, 8), no_data, 0 * no_data]:
        model.zero_grad()
        y = model(z)
        expected = {"resnet": (len(z), 7), "unet": (len(z), 7, *z.shape[2:]), "autoencoder": z.shape}[name]
        assert (y.shape, y.dtype) == (expected, torch.complex64 if name == "autoencoder" else torch.float32)
        (y - 1).abs().square().sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
        assert all(buffer.isfinite().all() for buffer in model.buffers())


@every_network
@pytest.mark.parametrize("options", [{"sampling": "aps"}, {}, {"domain": "real"}], ids=str)
def test_zero_input_gives_gradients_of_ordinary_size_in_a_deep_network(both_paths, name, options):
    model = build(name, width=1, depth=5, **options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    y = model(0 * noise(3, 2, 32, 32))
    (y - torch.randn_like(y)).abs().square().mean().backward()
    assert torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()]) < 1e6


@every_network
def test_evaluation_does_not_depend_on_the_rest_of_the_batch(name):
    model, z = build(name, width=4, depth=2).eval(), noise(5, 2, 16, 16)
    assert reference.error(model(z[:1]), model(z)[:1]) < 1e-5


def test_the_real_autoencoder_keeps_real_channels_real():
    y = build("autoencoder", channels=3, real_channels=2, domain="real", width=4)(noise(2, 3, 8, 8))
    assert not y.imag[:, :2].any()
    assert y.imag[:, 2].all()


@pytest.mark.parametrize("domain", ["complex", "real", "real-matched"])
def test_latent_ratio_is_that_of_the_encoders_output(domain):
    options, z = {"domain": domain, "width": 4, "depth": 3}, noise(1, 3, 16, 16)
    latent, _ = build("autoencoder", channels=3, **options).encoder(z)
    assert AutoencoderOptions(**options).latent_ratio(3) == pytest.approx(latent.nbytes / z.nbytes)


@every_variant
def test_an_option_is_used_exactly_if_it_changes_the_model(options):
    changes = {"projection": "mlp", "poly_order": 2, "mlp_sizes": [3], "gumbel": "straight-through"}
    used = json.loads(json.dumps(PolyphaseOptions(width=2, depth=1, **options).used()))
    changes |= {"projection": "norm"} if used.get("projection") == "mlp" else {}
    changes |= {"low_pass": not used.get("low_pass", True)}

    def output(options):
        model = build("unet", **options)
        torch.manual_seed(1)
        return model(noise(2, 2, 8, 8))

    for key, value in changes.items():
        assert torch.equal(output(used), output(used | {key: value})) == (key not in used), key


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "lsp"}, "sampling cannot be 'lsp'"),
        ({"kernel_size": 4}, "must be odd"),
        ({"depth": 0}, "depth must be between"),
        ({"width": 512}, "Lower width or depth"),
        ({"poly_order": 0}, "poly_order must be between"),
        ({"mlp_sizes": []}, "such as"),
        ({"mlp_sizes": 8}, "such as"),
        ({"grid_size": 3}, "has no option"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        build("unet", **options)


def test_wrong_inputs_are_refused():
    with pytest.raises(InputError, match="num_classes"):
        create_model("resnet", in_channels=2, num_classes=None)
    for z in [noise(1, 3, 8, 8), torch.randn(1, 2, 8, 8), noise(2, 8, 8)]:
        with pytest.raises(ValueError, match="expected complex"):
            build("resnet", width=2)(z)


def test_options_need_no_torch_and_models_no_numba():
    script = """
import sys
sys.modules["numba"] = None
import polsweep
assert "torch" not in sys.modules
import torch
model = polsweep.create_model("unet", in_channels=1, num_classes=2, width=2, depth=2)
model(torch.randn(2, 1, 8, 8, dtype=torch.complex64)).sum().backward()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
