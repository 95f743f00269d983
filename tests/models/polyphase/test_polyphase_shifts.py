"""Circular-shift consistency on real Sentinel-1 and RADARSAT-2 tiles."""

from itertools import cycle, product, repeat

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from polsweep import create_model
from polsweep.data.readers import read_scene
from polyphase_reference import error
from tiers import one_in

EQUIVARIANT = [
    *({"projection": kind} for kind in ["norm", "polydec", "mlp", "msoftmax", "psoftmax"]),
    {"sampling": "aps"},
    {"sampling": "lps", "domain": "real"},
    {"sampling": "aps", "domain": "real"},
    {"max_pool": True, "kernel_size": 5, "gumbel": "straight-through"},
]
SHIFTS = [(1, 0), (3, 9), (6, 2)]
NETWORKS = ["resnet", "unet", "autoencoder"]


@pytest.fixture(scope="module")
def tiles(real_data):
    """Four 32×32 tiles for each network. Each keeps its phases and its whole range of amplitudes."""
    folders = sorted(path for path in (real_data / "s1-patches").iterdir() if path.is_dir())
    patches = torch.from_numpy(np.stack([np.load(min(folder.iterdir())) for folder in folders[::2]]))[:, None, :32, :32]
    scene = torch.from_numpy(read_scene(real_data / "rs2-quadpol").read()).permute(2, 0, 1)
    quad_pol = torch.stack([scene[:, top : top + 32, left : left + 32] for top in (20, 120) for left in (0, 100)])
    patches, quad_pol = ((z / z.abs().mean()).to(torch.complex64) for z in (patches, quad_pol))
    return {"resnet": patches, "unet": quad_pol, "autoencoder": quad_pol}


def build(name, z, options):
    torch.manual_seed(0)
    classes = None if name == "autoencoder" else len(z)
    return create_model(name, in_channels=z.shape[1], num_classes=classes, width=4, depth=3, **options)


def train(model, z):
    """Teach the model to rebuild or to name each tile, and return the losses."""
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), lr=3e-3), []
    for _ in range(4):
        y = model(z)
        names = torch.arange(len(z)).view(-1, *[1] * (y.ndim - 2)).expand(len(z), *y.shape[2:])
        loss = (y - z).abs().square().mean() if y.is_complex() else F.cross_entropy(y, names)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@torch.no_grad()
def consistency(model, z):
    """The share of predicted classes that survive every shift, and the worst relative error of a tile's output."""
    y, agreeing, worst = model.eval()(z), [], 0.0
    assert y.std(0).mean() > 1e-4 * y.abs().mean(), "the output ignores the tile"
    assert y.ndim == 2 or y.flatten(2).std(2).mean() > 1e-2 * y.abs().mean(), "the output is flat"
    for rows, columns in SHIFTS:
        shifted = model(z.roll((rows, columns), (2, 3)))
        restored = shifted if y.ndim == 2 else shifted.roll((-rows, -columns), (2, 3))
        agreeing.append(restored.real.argmax(1) == y.real.argmax(1))
        worst = max(worst, *map(error, restored, y))
    return torch.stack(agreeing).double().mean(), worst


@pytest.mark.parametrize(
    ("name", "options", "both_paths"),
    one_in(
        4, [*product(NETWORKS, EQUIVARIANT, ["kernels"]), *zip(cycle(NETWORKS), EQUIVARIANT[:6], repeat("formula"))]
    ),
    indirect=["both_paths"],
    ids=str,
)
def test_polyphase_sampling_is_consistent_before_and_after_training(tiles, name, options, both_paths):
    model = build(name, tiles[name], options)
    before = consistency(model, tiles[name])
    losses = train(model, tiles[name])
    assert losses[-1] < losses[0]
    for agreement, worst in [before, consistency(model, tiles[name])]:
        assert agreement == 1
        assert worst < 1e-5


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    "options", [{"sampling": "lpf"}, {"sampling": "lpf", "domain": "real"}, {"sampling": "stride"}], ids=str
)
def test_fixed_sampling_fails_the_same_check(tiles, name, options):
    model = build(name, tiles[name], options)
    before = consistency(model, tiles[name])
    train(model, tiles[name])
    for agreement, worst in [before, consistency(model, tiles[name])]:
        assert worst > 1e-3
        assert name != "unet" or agreement < 1


def test_a_side_that_is_no_multiple_of_size_multiple_breaks_it(tiles):
    z = tiles["unet"]
    model = build("unet", z, {"sampling": "aps"})
    assert consistency(model, z[..., :24, :])[1] < 1e-5
    assert consistency(model, z[..., :28, :])[1] > 1e-3


@pytest.mark.parametrize("domain", ["complex", "real"])
def test_a_scorer_that_rates_all_phases_alike_stays_equivariant(domain):
    torch.manual_seed(0)
    model = create_model("unet", in_channels=2, num_classes=3, domain=domain, width=4, depth=2).eval()
    for sampler in model.encoder.samplers:
        for parameter in sampler.scorer.parameters():
            torch.nn.init.zeros_(parameter)
    z = torch.randn(4, 2, 16, 16, dtype=torch.complex64)
    torch.testing.assert_close(model(z.roll((1, 3), (2, 3))), model(z).roll((1, 3), (2, 3)))
