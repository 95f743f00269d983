"""Short runs for the tests in gpu/. Most have full batches and a shorter one, so they need several graphs."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from campaigns import SMALL, TILES, write_patches
from polsweep.campaign.specs import SpecFactory
from polsweep.config.settings import RunSettings
from polsweep.inference.checkpoint import load_tensors
from polsweep.models.registry import MODELS
from polsweep.support.dotted import assign

PIXELS = {
    "data": {"simulate": {"height": 24, "width": 24, "classes": 3, "field_size": 6}, "patch_size": 8},
    "split": {"kind": "random", "train": 0.11, "val": 0.03, "test": 0.05},
    "train": {"epochs": 4, "batch_size": 16, "lr": 2e-3, "patience": None},
}
_TILED = assign(TILES, {"data.simulate.height": 64, "data.simulate.width": 64, "split.kind": "random"})
_TILED = assign(_TILED, {"train.epochs": 4, "train.batch_size": 4, "train.lr": 2e-3, "model.depth": 1})
_ROUNDS = {"rounds": 2, "epochs": 3, "draws": 40}

JOBS = {
    name: PIXELS | {"model": {"name": name, **SMALL.get(name, {})}}
    for name, entry in MODELS.items()
    if "pixel" in entry.tasks and not entry.is_fitted
}
JOBS |= {
    "unet": _TILED | {"task": "segmentation"},
    "unet-aps": assign(_TILED, {"task": "segmentation", "model.sampling": "aps"}),
    "autoencoder": _TILED | {"task": "reconstruction"},
    "image": _TILED | {"task": "image"},
    "clipped-and-flipped": assign(JOBS["mlp"], {"train.clip_norm": 0.1, "train.flips": True, "train.warmup_epochs": 2}),
    "self-trained": assign(JOBS["multiview"], {"train.epochs": 1, "train.self_training": _ROUNDS}),
    "bfloat16": assign(JOBS["cv-cpkan"], {"train.precision": "bfloat16"}),
    "full-float32": assign(JOBS["cv-cpkan"], {"train.precision": "full-float32"}),
}


def spec_of(tmp_path, job, changes=(), test=False, **fields):
    """Return a run of one of `JOBS`, in a new folder that a worker accepts."""
    settings = assign(JOBS[job], dict(changes))
    if job == "image":
        patches = tmp_path / "patches"
        settings["data"] = {"path": str(patches if patches.exists() else write_patches(patches, per_class=8))}
    factory = SpecFactory(Path(tempfile.mkdtemp(dir=tmp_path)), 1)
    factory.prepare_folder(spec := factory.make(RunSettings(**settings), test))
    return replace(spec, **fields)


def curve(spec):
    return [{key: value for key, value in epoch.items() if "seconds" not in key} for epoch in spec.folder.training()[0]]


def assert_same_results(spec, other):
    """The two finished runs agree to the last bit."""
    assert curve(spec) == curve(other) != []
    assert spec.folder.result().metrics == other.folder.result().metrics
    weights, others = (load_tensors(each.folder.model_file)["weights"] for each in (spec, other))
    torch.testing.assert_close(weights, others, rtol=0, atol=0)
