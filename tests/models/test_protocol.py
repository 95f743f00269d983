"""What models offer beyond `forward`, through the real loop. The manual's example stands for a user's model."""

import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import polsweep
from campaigns import SMALL, TILES, TINY, make_spec, run_job, start_run
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.dense import logits_at
from polsweep.models import protocol, registry
from polsweep.models.cpkan import Cpkan
from polsweep.models.cpkan.options import CpkanOptions
from polsweep.models.options import Inputs
from polsweep.models.registry import MODELS
from polsweep.records.results import Results
from polsweep.reporting.figures.insides import kan_curves
from polsweep.training.preflight import try_one_step
from polsweep.user_code.loading import forget_sources

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
(EXAMPLE,) = (code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "class Clusters" in code)
COOLING = {"train.temperature": {"schedule": "linear", "start": 3, "floor": 1}, "train.epochs": 3}
OF_OUR_LAYERS = """
import polsweep
from torch import nn
from polsweep.models.protocol import declare
from polsweep.nn.kan import Grid, KanConv2d

def unet(in_channels, num_classes):
    return polsweep.create_model("unet", in_channels=in_channels, num_classes=num_classes, width=2, depth=2)

@declare(uses_temperature=True)
def cooled_unet(in_channels, num_classes):
    return unet(in_channels, num_classes)

def multiview(in_channels, num_classes, patch_size):
    sizes = {"in_channels": in_channels, "num_classes": num_classes, "patch_size": patch_size}
    return polsweep.create_model("multiview", **sizes, pooling=[1], convolution=[1], width=2)

def kan(in_channels, num_classes, patch_size):
    return nn.Sequential(KanConv2d(in_channels, num_classes, (1, 1), Grid(5, 2.0)), nn.Flatten(2), Mean())

class Mean(nn.Module):
    def forward(self, z):
        return z.mean(2)
"""
ENSEMBLE = """
import torch
from polsweep.models.protocol import declare

@declare(is_ensemble=True)
class Pair(torch.nn.Module):
    def __init__(self, in_channels, num_classes, pools: bool = True):
        super().__init__()
        self.both, self.pools = torch.nn.Conv2d(in_channels, 2 * num_classes, 1), pools

    def forward(self, z, each_member=False):
        logits = self.both(z.real).unflatten(1, (-1, 2))
        logits = logits.mean((3, 4)) if self.pools else logits
        return logits if each_member else logits.mean(2)
"""


def named(folder, code, name, **options):
    """Returns the change to a job that makes this code its model."""
    forget_sources()
    (folder / "mine.py").write_text(code)
    return {"model": {"name": f"{folder / 'mine.py'}:{name}", **options}}


def test_the_manuals_example_gets_all_that_it_asks_for(tmp_path):
    model = named(tmp_path, EXAMPLE, "Clusters")
    tables, _ = run_job(tmp_path, model | COOLING | {"train.keep": "last", "train.temperature.floor": 2})
    (run,) = tables["runs"].query("arm == 'base'").to_dict("records")
    epochs = tables["epochs"][tables["epochs"]["run_id"] == run["run_id"]]
    predictor = load_predictor(tmp_path / "out/runs" / run["run_id"], model["model"]["name"])
    assert epochs["temperature"].tolist() == [3, 2.5, 2]
    assert predictor.model.temperature == 2
    assert epochs["model_score_norm"].iloc[-1] == predictor.model.scores.weight.norm().item()
    assert run["test_largest_input"] > 1

    # A whole scene goes through the dense form, which never calls the model itself.
    values, pixels, calls = torch.rand(9, 9, 6, dtype=torch.complex64), torch.arange(81), []
    predictor.model.register_forward_pre_hook(lambda *_: calls.append(1))
    densely = logits_at(predictor, values, pixels)
    assert calls == []
    one_by_one = torch.cat([logits_at(predictor, values, pixel) for pixel in pixels.split(1)])
    assert len(calls) == 81
    torch.testing.assert_close(densely, one_by_one)


@pytest.mark.parametrize(("name", "applied"), [("unet", None), ("cooled_unet", 0.5)])
def test_the_temperature_reaches_our_layers_and_the_name_only_if_it_is_declared(tmp_path, name, applied):
    job = named(tmp_path, OF_OUR_LAYERS, name) | {"task": "segmentation", "train.epochs": 1}
    run = start_run(tmp_path, job | {"train.temperature.start": 0.5}, TILES)
    run.advance()
    assert run.history[0].get("temperature") == applied
    assert [sampler.temperature for sampler in run.model.encoder.samplers] == [applied or 1.0] * 2
    assert {"entropy_1", "entropy_2"} <= run.history[0].keys()
    assert ("temperature" in run.settings.used()["train"]) == bool(applied)
    assert (run.spec.run_id != make_spec(tmp_path, job, TILES).run_id) == bool(applied)


def test_our_kan_layers_in_a_users_model_are_probed_and_drawn(tmp_path):
    tables, _ = run_job(tmp_path, named(tmp_path, OF_OUR_LAYERS, "kan") | {"train.epochs": 1})
    (run,) = tables["runs"].query("arm == 'base'").to_dict("records")
    (record,) = (each for each in Results.read(tmp_path / "out").records if each.folder.path.name == run["run_id"])
    assert 0 < run["test_off_grid"] < 10  # Few normalised values lie beyond ±2.
    assert record.folder.arrays()["kan_ranges"].tolist() == [2]
    assert len(list(kan_curves(record))) == 1


@pytest.mark.parametrize("task", ["pixel", "segmentation"])
def test_an_ensemble_learns_from_the_mean_of_its_members_losses(tmp_path, task):
    job = named(tmp_path, ENSEMBLE, "Pair", pools=task == "pixel")
    job |= {"task": task, "train.loss": "ce", "train.flips": False, "train.class_weights": "none"}
    run = start_run(tmp_path, job, TINY if task == "pixel" else TILES)
    try_one_step(run.spec)
    items = run.task.train_items[:3]
    labels, logits = run.task.labels[run.task.units(items)].long(), run.model(run.task.inputs(items), True)
    losses = [F.cross_entropy(member, labels, ignore_index=-1, reduction="sum") for member in logits.unbind(2)]
    batch = run.task.training_set.batch(torch.arange(3))
    torch.testing.assert_close(run.task.summed_loss(run.model, batch, 0), sum(losses) / 2)


def test_our_ensemble_in_a_users_function_is_trained_as_one_model(tmp_path):
    spec = make_spec(tmp_path, named(tmp_path, OF_OUR_LAYERS, "multiview"))
    try_one_step(spec)
    assert not spec.settings.model_entry.is_ensemble


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[:, tops, lefts]", "[:, tops, lefts.flip(0)]", "gives other logits than its forward"),
        ("[:, tops, lefts].T", "[:, tops, lefts].T[:1]", r"must return torch.float32 logits of shape \(6, 3\)"),
        ("[:, tops, lefts]", "[:, lefts, tops]", r"dense form of mine:Clusters failed: IndexError.*mine.py, line"),
        ("return DenseClusters(self, patch_size)", "return self", "must return a DenseForm"),
        ("def apply_epoch_settings", "def apply_settings", "has a method apply_epoch_settings"),
        ("@declare(uses_temperature=True)", "", "apply_epoch_settings: KeyError: 'temperature'"),
        ('"score_norm"', '"score norm"', "returns the name 'score norm'"),
        ('": self.largest}', '": None}', "gives a NoneType for 'largest_input'"),
        ("x.abs().max()", "x.max()", "A probe of mine:Clusters failed"),
        ("=True)\n", "=True, is_ensemble=True)\n", "unexpected keyword argument 'each_member'"),
    ],
)
def test_a_mistake_in_the_example_is_explained_before_training(tmp_path, old, new, message):
    assert old in EXAMPLE
    with pytest.raises(InputError, match=message):
        try_one_step(make_spec(tmp_path, named(tmp_path, EXAMPLE.replace(old, new), "Clusters")))


def test_a_declaration_that_would_be_ignored_is_refused(tmp_path):
    code = EXAMPLE + "\ndef make(in_channels, num_classes):\n    return Clusters(in_channels, num_classes)\n"
    with pytest.raises(InputError, match="Put the same @declare on mine:make"):
        try_one_step(make_spec(tmp_path, named(tmp_path, code, "make")))
    code = ENSEMBLE.replace("if each_member else", "if False else")
    with pytest.raises(InputError, match=r"must return the shape \(2, 3, members\), not \(2, 3\)"):
        try_one_step(make_spec(tmp_path, named(tmp_path, code, "Pair")))


def test_a_probe_cannot_replace_a_score(tmp_path):
    code = EXAMPLE.replace('"largest_input": self.largest', '"oa": -1, "predicted": [-1], "seen": torch.ones(2)')
    run = start_run(tmp_path, named(tmp_path, code, "Clusters") | {"train.epochs": 1})
    assert run.finish().metrics["test_oa"] >= 0
    assert run.folder.arrays()["predicted"].min() >= 0
    np.testing.assert_array_equal(run.folder.arrays()["seen"], [1, 1])


def test_a_subclass_does_not_inherit_a_dense_form():
    class Changed(Cpkan):
        def forward(self, z):
            return -super().forward(z)

    class Renamed(Cpkan):
        dense_form = Cpkan.dense_form

    arguments = Inputs(6, 3, 4), CpkanOptions(width=1)
    assert protocol.dense_form(Changed(*arguments), 4) is None
    assert isinstance(protocol.dense_form(Renamed(*arguments), 4), protocol.DenseForm)


@pytest.mark.parametrize("name", [name for name in MODELS if hasattr(resolve_name(MODELS[name].module), "dense_form")])
def test_each_built_in_dense_form_gives_the_logits_of_single_patches(name):
    torch.manual_seed(0)
    sizes = {"in_channels": 6, "real_channels": 3, "num_classes": 3, "patch_size": 8}
    model = polsweep.create_model(name, **sizes, **SMALL.get(name, {}))
    window, corners = 3 + torch.randn(6, 10, 11, dtype=torch.complex64), torch.tensor([[2, 3], [0, 0], [1, 0], [0, 2]])
    patches = torch.stack([window[:, top : top + 8, left : left + 8] for top, left in corners.tolist()])
    with torch.no_grad():
        model(patches)  # This moves any running statistics off their first values.
        dense = protocol.dense_form(model.eval(), 8)
        torch.testing.assert_close(dense.logits(window, *corners.T), model(patches), rtol=1e-3, atol=1e-4)
    assert 0 < dense.cost(1, 1) < dense.cost(64, 64) < 64 * 64 <= dense.largest_tensor(64, 64)


def test_a_model_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="registers the model 'cv-cpkan' a second time"):
        registry._collect_entries(["polsweep.models.cpkan.options"] * 2)
