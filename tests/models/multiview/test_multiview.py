"""The multiview ensemble, against literal references and its invariances. test_registry.py has the rest."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import polsweep
from campaigns import start_run
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.models.multiview.features import cell_means
from polsweep.polarimetry.log_features import log_features

FIRST, SECOND = [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def packed(vectors, first=FIRST, second=SECOND):
    """The mean outer products of (..., looks, n) vectors."""
    return (vectors[..., first] * vectors[..., second].conj()).mean(-2)


def patches(count, size):
    return packed(torch.randn(count, size, size, 4, 3, dtype=torch.complex64)).permute(0, 3, 1, 2)


def build(size, **options):
    model = polsweep.create_model("multiview", in_channels=6, num_classes=4, patch_size=size, **options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        model(patches(30, size))
    return model.eval()


def test_features_are_those_of_the_pauli_and_the_co_polar_channels():
    hh, hv, vv = torch.randn(3, 20, 6, dtype=torch.complex64)
    matrices = packed(torch.stack([hh + vv, hh - vv, 2 * hv], -1) / 2**0.5)
    pauli, pair = log_features(matrices, 0), log_features(packed(torch.stack([hh, vv], -1), [0, 1, 0], [0, 1, 1]), 0)
    coherences = torch.cat([pauli[:, 3:], pair[:, 2:]], 1)
    expected = torch.cat([pauli[:, :3].real, pair[:, :2].real, coherences.real, coherences.imag], 1)
    model = build(3)
    torch.testing.assert_close(
        model.features.unwhitened(model.features.planes(matrices[..., None, None])).flatten(1), expected
    )


def test_whitening_is_that_of_the_observed_pixels_with_data():
    model = polsweep.create_model("multiview", in_channels=6, num_classes=4, patch_size=3)
    planes = model.features.planes(patches(500, 1)).flatten(1)
    for part in (planes[:100], torch.zeros(9, 10), planes[100:]):
        model.features.observe(part)
    white = model.features(planes).double()
    covariance = torch.cov(model.features.unwhitened(planes).double().T, correction=0)
    assert white.mean(0).abs().max() < 1e-4
    expected = covariance @ torch.linalg.inv(covariance + 0.01 * torch.eye(13))
    torch.testing.assert_close(torch.cov(white.T, correction=0), expected, atol=1e-4, rtol=0)


def test_pooling_is_two_steps_of_mean_shift_over_the_cells_with_data(both_paths):
    model, z = build(7, pooling=[1], convolution=[]), patches(1, 7)
    z[..., :2, :] = 0
    member = model.members[0]
    cells = model.features.planes(z)[0, :, 2:].flatten(1).T
    embedded, pooled = member.embed(model.features(cells)), []
    distances = torch.tensor([row**2 + column**2 for row in range(-1, 4) for column in range(-3, 4)])
    for weights, radius in zip(F.softplus(4 * member.likeness - 1), member.log_radii.exp(), strict=True):
        centre = embedded[distances == 0]
        for _ in range(2):
            shares = (-((embedded - centre) ** 2) @ weights - distances / (2 * radius**2)).softmax(0)
            centre = shares @ embedded
        pooled += [model.features((shares @ cells)[None])[0], centre]
    torch.testing.assert_close(model(z)[0], member.head(torch.cat(pooled)), atol=1e-4, rtol=1e-4)


def test_pooling_ignores_mirroring_and_turning():
    model, z = build(31, convolution=[]), patches(3, 31)
    for turned in (z.flip(2), z.flip(3), z.mT):
        torch.testing.assert_close(model(turned), model(z), atol=1e-4, rtol=1e-4)


def test_a_cell_is_the_mean_of_its_pixels_with_data():
    values = torch.tensor([[2.0, 0, 0, 0, 0], [4, 0, 0, 0, 0], [9, 0, 0, 0, 0]])
    assert cell_means(torch.stack([values, values.sign()])[None], 3, 2).flatten().tolist() == [5, 0, 1, 0]


@pytest.mark.parametrize(("size", "members"), [(3, 4), (32, 4), (35, 5), (48, 5), (49, 6)])
def test_layout_members_join_when_the_patch_holds_them(size, members):
    model, z = build(size), patches(2, size)
    each = model(z, each_member=True)
    near, wide = each[..., :4].mean(-1), each[..., 4:].mean(-1)
    assert each.shape == (2, 4, members)
    torch.testing.assert_close(model(z), (near + wide) / 2 if members > 4 else near)


def test_each_member_learns_from_a_loss_of_its_own(tmp_path):
    run = start_run(tmp_path, {"model": {"name": "multiview"}, "data.patch_size": 7})
    items, model = run.task.train_items[:9], run.model.eval()
    labels, members = run.task.labels[items].long(), model(run.task.inputs(items), each_member=True).unbind(2)
    expected = [F.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1).item() for logits in members]
    batch = run.task.training_set.batch(torch.arange(9))
    assert run.task.summed_loss(model, batch, 0).item() == pytest.approx(np.mean(expected), rel=1e-5)


def test_a_run_fits_the_whitening_once_to_the_means_around_its_training_pixels(tmp_path):
    run = start_run(tmp_path, {"model": {"name": "multiview"}, "data.patch_size": 9, "train.epochs": 2})
    features, inputs = run.model.features, run.task.inputs(run.task.train_items)
    means = run.model.features.planes(inputs[..., 1:-1, 1:-1]).mean((2, 3))
    assert features(means).mean(0).abs().max() < 1e-3
    before = features.whitening.clone()
    run.finish()
    assert torch.equal(features.whitening, before)
    assert torch.equal(load_predictor(run.folder.path).model.features.whitening, before)


def test_a_convolution_member_trains_on_all_eight_turns_of_its_grid():
    member, grid = build(3, pooling=[], convolution=[1]).members[0], torch.arange(9.0).view(3, 3)
    seen = {tuple(member._turned(grid.view(1, 3, 3, 1)).flatten().tolist()) for _ in range(100)}
    mirrored = [grid, grid.flip(0), grid.flip(1), grid.flip(0, 1)]
    assert seen == {tuple(each.flatten().tolist()) for one in mirrored for each in (one, one.T)}


def test_a_layout_member_sees_the_cells_of_a_patch_that_is_shifted_by_up_to_two_pixels():
    model, z = build(49), patches(1, 49)
    view, shifts = model.members[4].view, list(product(range(-2, 3), repeat=2))
    moved = model.features.planes(torch.cat([z.roll((-down, -across), (2, 3)) for down, across in shifts]))
    expected = model.features(cell_means(moved[..., 9:-9, 9:-9], view.cell, view.stride)).flatten(1)
    field = model.precompute(z)[-1]
    torch.testing.assert_close(model._layout_grid(field, view).flatten(), expected[shifts.index((0, 0))])
    drawn = model.train()._layout_grid(field.repeat(60, 1, 1, 1), view).flatten(1)
    errors, matches = torch.cdist(drawn, expected, p=torch.inf).min(1)
    assert errors.max() < 1e-4 and len(matches.unique()) > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": [], "convolution": []}, "at least one stride"),
        ({"layout": 3}, "must list"),
        ({"pooling": [0]}, "between 1 and"),
        ({"convolution": [8]}, "patch_size of at least 9"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(7, **options)
