"""Short runs of every model, task and loss, whose names and curves may change only together with a results version.

After raising a version, or adding a case, record the new curves with
`POLSWEEP_PIN=1 pytest tests/released/test_pinned_results.py`. That refuses a curve which changed under its old name.
"""

import json
import os
from pathlib import Path

import pytest

from campaigns import SMALL, TILES, run_job, start_run, write_patches
from polsweep.models.registry import MODELS
from polsweep.support.dotted import assign

PINS = Path(__file__).with_name("pinned_results.json")
# Processors round differently, and a few steps of training keep that far below this.
TOLERANCE = 1e-3
# The polyphase networks' test loss is the exception: between two makes of processor it moves by up to 1.1%.
POLYPHASE_TEST_TOLERANCE = 3e-2
PIXELS = {
    "data": {"simulate": {"height": 24, "width": 24, "classes": 3, "field_size": 6}, "patch_size": 8},
    "split": {"kind": "random", "train": 0.1, "val": 0.8},
    "train": {"epochs": 2, "batch_size": 16, "lr": 2e-3},
}
TILED = assign(TILES, {"data.simulate.height": 64, "data.simulate.width": 64, "split.kind": "random"})
TILED = assign(TILED, {"train.epochs": 2, "train.lr": 2e-3})


def pixel_case(name, **changes):
    model = {"name": name, **SMALL.get(name, {})}
    return assign(PIXELS, {"model": model} | {key.replace("__", "."): value for key, value in changes.items()})


def tiled_case(task, **options):
    return assign(TILED, {"task": task, "model": TILES["model"] | options})


ONE_WORKER = {name: pixel_case(name) for name, entry in MODELS.items() if "pixel" in entry.tasks} | {
    "real-kan": pixel_case("cv-cpkan", model__domain="real", model__block="plain", train__loss="mse"),
    "complex-cnn": pixel_case("cv-cpkan", model__layer="conv", train__loss="focal", data__normalize="zscore"),
    "blocks": pixel_case("mlp", split={"kind": "blocks", "val": 0})
    | {"data": {"simulate": {"height": 64, "width": 64, "classes": 3}, "patch_size": 2, "filter": "boxcar"}},
    "folds": pixel_case("mlp", split={"folds": 3}, data__patch_size=2, fold=2)
    | {"data": {"simulate": {"height": 64, "width": 64, "classes": 3}, "patch_size": 2}},
    "image": tiled_case("image"),
    "segmentation": tiled_case("segmentation"),
    "segmentation-mlp": tiled_case("segmentation", projection="mlp"),
    "segmentation-aps": tiled_case("segmentation", sampling="aps"),
    "segmentation-real-lpf": tiled_case("segmentation", sampling="lpf", domain="real"),
    "reconstruction": tiled_case("reconstruction"),
}
TWO_WORKERS = {
    "ddp-cv-cpkan": ONE_WORKER["cv-cpkan"],
    "ddp-multiview": ONE_WORKER["multiview"],
    "ddp-segmentation": ONE_WORKER["segmentation"],
}


def check_pin(case, run_id, figures, last_tolerance=TOLERANCE):
    pins = json.loads(PINS.read_text())
    pinned = pins.get(case, {})
    if pinned.get("run_id") == run_id:
        message = "The results changed, and stored runs of this name would be reused. Raise their results version."
        assert figures[:-1] == pytest.approx(pinned["figures"][:-1], rel=TOLERANCE), message
        assert figures[-1] == pytest.approx(pinned["figures"][-1], rel=last_tolerance), message
    elif os.environ.get("POLSWEEP_PIN"):
        pins[case] = {"run_id": run_id, "figures": [float(f"{figure:.6g}") for figure in figures]}
        lines = [f"  {json.dumps(name)}: {json.dumps(pin)}" for name, pin in sorted(pins.items())]
        PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        pytest.fail("The run's name changed, so stored runs would train again. If a version rose, pin it anew.")


def check_run(case, run):
    result, (epochs, _) = run.finish(), run.folder.training()
    losses = [epoch["train_loss"] for epoch in epochs]
    is_polyphase = case.removeprefix("ddp-").startswith(("resnet", "image", "segmentation", "reconstruction"))
    figures = [*losses, result.metrics["test_loss"]]
    check_pin(case, run.folder.path.name, figures, POLYPHASE_TEST_TOLERANCE if is_polyphase else TOLERANCE)


@pytest.mark.parametrize("case", ONE_WORKER)
def test_a_run_keeps_its_name_and_its_curve(tmp_path, case):
    job = ONE_WORKER[case]
    if case == "image":
        job = job | {"data": {"path": str(write_patches(tmp_path / "patches", per_class=8))}}
    check_run(case, start_run(tmp_path, base=job))


@pytest.mark.parametrize("case", TWO_WORKERS)
def test_a_run_of_two_workers_keeps_its_name_and_its_curve(tmp_path, two_workers, case):
    check_run(case, two_workers(tmp_path, {}, TWO_WORKERS[case]))


def test_the_controls_keep_their_names_and_their_scores(tmp_path):
    runs = run_job(tmp_path, base=ONE_WORKER["mlp"])[0]["runs"].query("stage == 'control'")
    assert len(runs) >= 2
    for run in runs.to_dict("records"):
        check_pin(run["arm"], run["run_id"], [run["val_oa"], run["test_oa"]])
