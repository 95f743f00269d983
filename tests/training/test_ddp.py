"""The loop under real DDP, in two processes that all tests share. Ray Train's part is tested with the command."""

from itertools import product

import numpy as np
import pytest
import torch

from campaigns import TILES, TINY, start_run, write_patches
from polsweep.inference.checkpoint import load_predictor
from tiers import one_in

VARIANTS = [
    *({"sampling": "lps", "projection": name} for name in ("polydec", "mlp", "norm", "msoftmax", "psoftmax")),
    {"sampling": "lps", "domain": "real"},
    *({"sampling": sampling, "domain": domain} for sampling in ("aps", "lpf") for domain in ("complex", "real")),
]


@pytest.mark.parametrize(
    ("changes", "base"),
    [
        ({"model": {}}, TINY),
        ({"model": {"domain": "real", "block": "plain"}}, TINY),
        ({"task": "segmentation", "model.sampling": "aps", "train.lr": 1e-4}, TILES),
    ],
    ids=["cv-cpkan", "real-kan", "unet"],
)
def test_two_workers_equal_one(tmp_path, two_workers, changes, base):
    # Odd batches divide unevenly, and the last, of one item, leaves a worker with nothing.
    items = len(start_run(tmp_path, changes, base).spec.split.train)
    batch = next(size for size in [*range(9, items, 2), items - 1] if items % size == 1)
    changes = {"train.lr": 1e-3} | changes | {"train.batch_size": batch, "train.epochs": 2, "train.keep": "last"}
    untrained = start_run(tmp_path, changes, base).model.state_dict()
    alone, shared = start_run(tmp_path / "one", changes, base), two_workers(tmp_path / "two", changes, base)
    alone.finish()
    one, two = (load_predictor(run.folder.path).model.state_dict() for run in (alone, shared))

    def distance(a, b):
        # A bias in front of a batch norm has a gradient of pure rounding, which AdamW turns into full steps.
        names = [name for name in a if base is TINY or not name.endswith(("bias", "running_mean"))]
        return torch.cat([(a[name] - b[name]).abs().flatten() for name in names]).norm()

    assert distance(one, two) < 2e-3 * distance(one, untrained)
    for part, items in (("val", alone.spec.split.val), ("test", alone.spec.split.test)):
        ours, theirs = (np.array(run.result.confusion[part]["classes"]) for run in (shared, alone))
        assert np.array_equal(ours.sum(1), theirs.sum(1))
        assert base is not TINY or ours.sum() == len(items)
        assert shared.result.metrics[f"{part}_loss"] == pytest.approx(alone.result.metrics[f"{part}_loss"], rel=2e-3)


# The quick tests take three variants, each with another task.
ROWS = one_in(len(VARIANTS) + 1, product(["image", "segmentation", "reconstruction"], VARIANTS))


@pytest.mark.parametrize(("task", "variant"), ROWS, ids=str)
def test_every_row_of_the_papers_tables_learns_and_reloads(tmp_path, two_workers, task, variant):
    changes = {"task": task, "model": TILES["model"] | variant, "train.epochs": 4, "train.batch_size": 8}
    if task == "image":
        changes["data"] = {"path": str(write_patches(tmp_path / "patches"))}
    run = two_workers(tmp_path, changes, TILES)
    losses = [epoch["train_loss"] for epoch in run.folder.training()[0]]
    assert losses[-1] < losses[0]
    run.model.load_state_dict(load_predictor(run.folder.path).model.state_dict())
    again = run.task.evaluate(run.spec.split.test, thorough=True).metrics
    assert again["loss"] == pytest.approx(run.result.metrics["test_loss"], rel=1e-4)
    if variant["sampling"] != "lpf":
        assert run.result.metrics.get("test_circular_consistency", 100) == 100
        assert run.result.metrics.get("test_circular_error", 0) < 1e-3
