"""A CUDA graph can hold the step of every model, task and loss, and freezes nothing. `meta` stands for the GPU."""

import random
import re
from dataclasses import fields
from typing import get_args

import pytest
import torch

from campaigns import SMALL, TILES, TINY, make_spec, write_patches
from polsweep.config.tasks import TASKS
from polsweep.models.baselines.mlp import Mlp
from polsweep.models.registry import MODELS
from polsweep.nn import backends
from polsweep.nn.dry_run import Operand
from polsweep.training.launches import dry_steps, launches_per_step

COOLING = {"train.temperature": {"schedule": "linear", "start": 3, "floor": 1}}
# These run on `meta`. On a GPU the solvers read an error code, and the others add by atomic operations.
UNFIT = re.compile(
    r"linalg_(?!vector_norm)|(upsample|adaptive|reflection|replication|attention|pool3d).*backward|cumsum"
)
SMALLEST = SMALL | {
    **{name: {"width": 2, "depth": 1} for name in ("resnet", "unet", "autoencoder")},
    "multiview": {"pooling": [1], "convolution": [1], "layout": [1], "width": 2},
}


def spec_of(folder, name, changes=(), task=None):
    task = task or MODELS[name].tasks[-1]
    base = (TINY if task == "pixel" else TILES) | {"task": task, "model": {"name": name, **SMALLEST.get(name, {})}}
    if task == "image":
        base |= {"data": {"path": str(write_patches(folder / "patches"))}, "split": {"kind": "random"}}
    if name == "multiview":  # A layout member needs this much.
        base["data"] = base["data"] | {"patch_size": 17}
    return make_spec(folder, (COOLING if "gumbel" in option_names(name) else {}) | dict(changes), base)


def option_names(name):
    return [field.name for field in fields(MODELS[name].options)]


def as_a_graph_holds_it(calls):
    """Name each tensor by the call that made it or, if it is older than the step, by its memory."""
    origins, held = {}, []
    for number, call in enumerate(calls):
        operands, results = (
            [each for each in values if isinstance(each, Operand)] for values in (call.arguments, call.results)
        )
        assert all(each.device.type == "meta" for each in operands), f"{call.name} reads a tensor on the host"
        if call.name in ("copy_", "_to_copy") and results:
            assert len(operands) > (call.name == "copy_"), f"{call.name} reads a number on the host"
        assert not UNFIT.search(call.name), f"{call.name} waits for the host on a GPU, or does not repeat there"
        places = [origins.setdefault(id(each.storage), ("older", id(each.storage))) for each in operands]
        held.append((call.name, call.arguments, places))
        for each in results:
            origins.setdefault(id(each.storage), ("made", number))
    return held


def assert_a_graph_freezes_nothing(spec):
    _warm_up, *steps = dry_steps(spec, epochs=[1, 1, spec.settings.train.epochs])
    first, last = map(as_a_graph_holds_it, steps)
    assert "_fused_adamw_" in {name for name, *_ in first}
    for early, late in zip(first, last, strict=True):
        assert early == late, f"{early[0]} changes from epoch to epoch"


def variants_of(name):
    """Each other value of each option that is a choice or a switch."""
    for field in fields(MODELS[name].options):
        values = (False, True) if field.type is bool else get_args(field.type)
        yield from ({f"model.{field.name}": v} for v in values if isinstance(v, str | bool) and v != field.default)


def case(name, changes=(), task=None, is_slow=False):
    words = [name, *([task] if task else []), *(f"{key.split('.')[1]}={value}" for key, value in dict(changes).items())]
    return pytest.param(name, changes, task, id=",".join(words), marks=[pytest.mark.slow] if is_slow else [])


TRAINED = [name for name, entry in MODELS.items() if not entry.is_fitted]
# The three polyphase networks share their options' code, and all the tasks that classify share their losses.
CASES = [
    *(case(name, task=task) for name in TRAINED for task in MODELS[name].tasks),
    *(case(name, each, is_slow=name in ("unet", "autoencoder")) for name in TRAINED for each in variants_of(name)),
    case("unet", {"model.sampling": "stride", "data.patch_size": 15}),
    *(
        case("mlp", {"train.loss": loss, "train.label_smoothing": 0.1 * (loss != "mse")})
        for loss in TASKS["pixel"].losses
    ),
    *(case("mlp", {"data.normalize": kind}) for kind in TASKS["pixel"].normalizations),
    case("mlp", {"train.class_weights": "balanced", "train.clip_norm": 1, "train.warmup_epochs": 1}),
    case("multiview", {"train.flips": True}),
    *(case("unet", {"train.loss": loss}, is_slow=True) for loss in TASKS["segmentation"].losses),
]


@pytest.mark.parametrize(("name", "changes", "task"), CASES)
def test_a_step_launches_the_same_in_every_epoch(tmp_path, name, changes, task):
    assert_a_graph_freezes_nothing(spec_of(tmp_path, name, changes, task))


@pytest.mark.parametrize("name", ["cv-cpkan", pytest.param("unet", marks=pytest.mark.slow)])
def test_so_does_a_step_without_triton(tmp_path, name):
    spec = spec_of(tmp_path, name)
    with backends.formulas_only():
        assert_a_graph_freezes_nothing(spec)


def rebinding(model, y):
    model.total = getattr(model, "total", 0) + y.detach().sum()
    return y


TRAPS = {
    "value": (lambda model, y: y * y.max().item(), "cannot be called on meta"),
    "draw": (lambda model, y: y * torch.rand(()), "draws random numbers on the host"),
    "host tensor": (lambda model, y: y * torch.ones(3).to(y.device), "reads a tensor on the host"),
    "host scalar": (lambda model, y: y * torch.ones(()).to(y.device), "reads a number on the host"),
    "list index": (lambda model, y: y[:, [2, 1, 0]], "(index|lift_fresh) changes"),
    "list of numbers": (lambda model, y: y / y.new_tensor([1, 2, 3]), "(div|lift_fresh) changes"),
    "number": (lambda model, y: y * random.random(), "mul changes"),
    "rebound state": (rebinding, "add changes"),
    "solver": (lambda model, y: y @ torch.linalg.eigh(y.T @ y)[1], "waits for the host"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_each_way_to_spoil_a_graph_is_noticed(tmp_path, monkeypatch, trap):
    (spoil, message), forward = TRAPS[trap], Mlp.forward
    monkeypatch.setattr(Mlp, "forward", lambda model, z: spoil(model, forward(model, z)))
    with pytest.raises((AssertionError, RuntimeError), match=message):
        assert_a_graph_freezes_nothing(spec_of(tmp_path, "mlp"))


def test_the_models_reach_every_gpu_kernel(tmp_path, monkeypatch):
    """A kernel that accepted nothing that the models pass would pass every other test, and only slow them down."""
    pytest.importorskip("triton")
    table, reached = backends.kernels_for("cuda"), set()
    monkeypatch.setattr(backends, "_is_sound", lambda formula, *_: reached.add(formula) or True)
    for name, changes in [
        ("cv-cpkan", {}),
        ("cv-cpkan", {"model.layer": "conv"}),
        ("unet", {}),
        ("resnet", {"model.projection": "norm"}),
    ]:
        dry_steps(spec_of(tmp_path, name, changes), epochs=[1])
    # Only the dense form, which does not train, calls the mixing layer without its norm.
    assert {formula.__name__ for formula in table.keys() - reached} == {"unchecked_mix"}


@pytest.mark.parametrize(("name", "most"), [("cv-cpkan", 205), ("unet", 532)])
def test_the_papers_networks_take_few_launches(tmp_path, name, most):
    pytest.importorskip("triton")
    base = (TINY if name == "cv-cpkan" else TILES) | {"task": MODELS[name].tasks[0], "model": {"name": name}}
    assert launches_per_step(make_spec(tmp_path, {"data.patch_size": 16}, base)).total() <= most
