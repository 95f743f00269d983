"""What every registered model owes the training loop. A new entry is tested here without further ado."""

import io

import pytest
import torch

import polsweep
from campaigns import SMALL, TILES, TINY
from polsweep.config.train import TrainSettings
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.logits import probabilities
from polsweep.models.registry import MODELS
from polsweep.nn.polyphase import set_temperature
from polsweep.training.costs import flops
from polsweep.training.losses import classification_loss

CLASSES = 3
pytestmark = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def task_of(name):
    return "pixel" if "pixel" in MODELS[name].tasks else MODELS[name].tasks[0]


def build(name, size=8, channels=6):
    return polsweep.create_model(
        name,
        in_channels=channels,
        num_classes=None if task_of(name) == "reconstruction" else CLASSES,
        patch_size=size,
        real_channels={6: 3, 3: 2}[channels],
        **SMALL.get(name, {}),
    )


def small_set(count=12, size=8, channels=6):
    """Noise around a mean that depends on the class. It has negative powers, and a corner without data."""
    labels = torch.arange(count) % CLASSES
    means = torch.randn(CLASSES, channels, 1, 1, dtype=torch.complex64) + 1
    patches = means[labels] + 0.3 * torch.randn(count, channels, size, size, dtype=torch.complex64)
    patches[..., : size // 4, : size // 4] = 0
    return patches, labels


def loss_of(name, output, patches, labels):
    if task_of(name) == "reconstruction":
        return (output - patches).abs().square().sum()
    targets = labels.repeat_interleave(output.shape[2:].numel())
    return classification_loss(output.movedim(1, -1).flatten(0, -2), targets, TrainSettings(loss="ce")).sum()


def teach(name, model, patches, labels, steps):
    if MODELS[name].is_fitted:
        model.fit(patches, labels)
    else:
        optimizer = torch.optim.Adam(model.parameters(), lr=0.004)
        for _ in range(steps):
            optimizer.zero_grad()
            loss_of(name, model(patches), patches, labels).backward()
            optimizer.step()
    return model.eval()


@pytest.mark.parametrize(("size", "channels", "count"), [(None, 6, 3), (8, 3, 3), (16, 6, 1), (8, 6, 0)])
def test_shapes_and_finite_gradients_for_every_parameter(name, size, channels, count):
    size = size or MODELS[name].defaults.get("data.patch_size", 16)
    model, (patches, labels) = build(name, size, channels), small_set(count, size, channels)
    output = model(patches)
    shapes = {"pixel": (count, CLASSES), "segmentation": (count, CLASSES, size, size), "reconstruction": patches.shape}
    assert output.shape == shapes[task_of(name)]
    assert output.isfinite().all()
    if not MODELS[name].is_fitted:
        loss_of(name, output, patches, labels).backward()
        assert [key for key, each in model.named_parameters() if each.grad is None] == []
        assert all(each.grad.isfinite().all() for each in model.parameters())


def test_no_two_gradients_share_memory(name):
    """DDP writes each averaged gradient in place, so sharing would let the workers' weights drift apart."""
    model, (patches, labels) = build(name), small_set()
    set_temperature(model, 1e-9)  # Learned samplers then skip their backward pass.
    if not MODELS[name].is_fitted:
        loss_of(name, model(patches), patches, labels).backward()
    places = [each.grad.data_ptr() for each in model.parameters() if each.grad is not None]
    assert len(set(places)) == len(places)


@pytest.mark.slow
def test_learns_a_small_set(name):
    model, (patches, labels) = build(name), small_set()
    before = loss_of(name, model.eval()(patches), patches, labels)
    output = teach(name, model.train(), patches, labels, steps=40)(patches)
    assert loss_of(name, output, patches, labels) < 0.5 * before
    assert task_of(name) != "pixel" or torch.equal(probabilities(output).argmax(1), labels)


def test_a_sample_is_judged_alone_and_alike_after_reloading(name):
    patches, labels = small_set()
    model, fresh, file = teach(name, build(name), patches, labels, steps=2), build(name).eval(), io.BytesIO()
    together = model(patches)
    torch.testing.assert_close(torch.cat([model(one) for one in patches.split(1)]), together, rtol=1e-3, atol=1e-4)
    torch.save(model.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(fresh(patches), together)


def test_flops_are_counted_without_data(name):
    patches, labels = small_set()
    assert flops(teach(name, build(name), patches, labels, steps=0), patches) > 0


@pytest.mark.slow
def test_learns_a_scene_on_two_workers(name, tmp_path, two_workers):
    task = task_of(name)
    changes = {"task": task, "model": {"name": name, **SMALL.get(name, {})}, "train.epochs": 4}
    if task == "pixel":
        changes |= {"data.normalize": "log", "train.batch_size": 9, "train.lr": 0.002}
    if name in ("hybrid-cvnet", "cv-msatvit"):  # Their heads' heavy dropout makes them slow to start.
        changes |= {"data.patch_size": 3, "train.epochs": 10}
    run = two_workers(tmp_path, changes, TINY if task == "pixel" else TILES)
    losses = [epoch["train_loss"] for epoch in run.folder.training()[0]]
    assert run.result.status == "finished"
    assert MODELS[name].is_fitted or losses[-1] < losses[0]
    assert task != "pixel" or run.result.metrics["test_oa"] > 55
    # The first worker saved the model, and both scored the test items with their own copies.
    run.model.load_state_dict(load_predictor(run.folder.path).model.state_dict())
    again = run.task.evaluate(run.spec.split.test, thorough=True).metrics
    assert again["loss"] == pytest.approx(run.result.metrics["test_loss"], rel=1e-4)
