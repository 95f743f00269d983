"""Models, losses and Datasets of the user's."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import polsweep
from campaigns import TINY, USERS_MODEL, assert_mlflow_agrees, run_job, write_job
from polsweep.campaign.execution.submission import _Parcel
from polsweep.campaign.runner import Campaign
from polsweep.errors import InputError
from polsweep.inference.checkpoint import load_predictor
from polsweep.job.loading import load_job, rewritten
from polsweep.job.plan import Plan
from polsweep.user_code import loading
from polsweep.user_code.options import call
from tiers import one_in

MINE = {"model": {"name": "net.py:Net"}}
LOSSES = """
import torch
import torch.nn.functional as F

def each(logits, labels, scale: float = 1):
    return scale * F.cross_entropy(logits, labels, reduction="none")

def absolute(outputs, inputs):
    return (outputs - inputs).abs()
"""
TILES = """
import numpy as np, torch

class Tiles(torch.utils.data.Dataset):
    def __init__(self, target, count=36, gain: float = 5):
        self.target, self.count, self.gain = target, count, gain

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        noise = np.random.default_rng(index).normal(size=(4, 10, 12, 2)).view(complex)[..., 0]
        mask = np.full((10, 12), 1 + index % 2)
        mask[:, 6:], mask[0] = 3 - mask[:, 6:], 0
        if self.target == "class":
            return torch.from_numpy(noise + self.gain * (index % 2)), index % 2
        return (noise + self.gain * (mask == 2), mask) if self.target == "mask" else noise
"""


@pytest.fixture
def home(tmp_path):
    for name, text in {"net.py": USERS_MODEL, "losses.py": LOSSES, "tiles.py": TILES}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def checked(folder, changes, base=TINY):
    return Campaign(Plan(load_job(write_job(folder, changes, base))), folder / "out")


@pytest.mark.slow
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    files = dict(re.findall(r"`(\w+\.\w+)`[^\n]*:\n\n```\w+\n(.*?)```", page, re.DOTALL))
    assert list(files) == ["mynet.py", "mine.yaml"]
    assert sum(text.count("\n") for text in files.values()) < 30
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        Path(name).write_text(text)
    names = {}
    reference = (Path(__file__).parents[2] / "docs/python.md").read_text()
    exec(re.search(r"```python\n(import polsweep.*?)```", reference, re.DOTALL)[1], names)
    tables = names["tables"]
    assert isinstance(tables, polsweep.Tables)
    assert tables.trials["model.width"].nunique() == 4
    scores = tables.summary.set_index("arm")["test_oa_mean"]
    assert min(scores["base"], scores["mlp"]) > 50  # Six classes.
    assert_mlflow_agrees(tables.folder)


def test_an_edit_retrains_the_runs_that_use_the_code_and_no_others(home, tmp_path_factory):
    (home / "net.py").write_text("from layers.sizes import WIDTH\n" + USERS_MODEL.replace("= 8", "= WIDTH"))
    (home / "layers").mkdir()
    (home / "layers/sizes.py").write_text("WIDTH = 8")
    changes = {"ablate.arms": {"mine": {"model.name": "net.py:Net"}}}
    run_job(home, changes)
    moved = shutil.copytree(home, tmp_path_factory.mktemp("elsewhere") / "moved")
    (moved / "tiles.py").write_text("# Not imported.")
    (moved / "net.py").write_bytes((home / "net.py").read_bytes().replace(b"\n", b"\r\n"))
    assert run_job(moved, changes)[1] == []
    for width in (8, 9):
        (moved / "layers/sizes.py").write_text(f"WIDTH = {width}  # Edited.")
        tables, steps = run_job(moved, changes)
        mine = tables["runs"].set_index("arm").loc["mine"]
        assert (set(steps), mine["model.hidden"], mine["model.name"]) == ({mine["run_id"]}, width, "net:Net")


def test_a_worker_runs_the_snapshot_without_the_files(home):
    (home / "lazy.py").write_text("def answer():\n    import late\n    return late.VALUE")
    (home / "late.py").write_text("VALUE = 42")
    reference = f"{home}/lazy.py:answer"
    sent = {reference: loading.sources_of(reference)}
    shutil.rmtree(home)
    loading.forget_sources()
    loading.adopt_sources(sent)
    assert call(reference, {}) == 42


def test_a_package_on_the_path_is_tracked_and_the_callers_import_is_left_alone(home, monkeypatch):
    (home / "src/nets").mkdir(parents=True)
    (home / "src/nets/__init__.py").write_text("from .small import Net")
    (home / "src/nets/small.py").write_text(USERS_MODEL)
    monkeypatch.syspath_prepend(home / "src")
    import nets

    names = []
    for hidden in (8, 5):
        (home / "src/nets/small.py").write_text(USERS_MODEL.replace("= 8", f"= {hidden}"))
        spec = checked(home, {"model": {"name": "nets:Net"}}).specs["main", "base"][0]
        names.append(spec.run_id)
        assert spec.settings.model["hidden"] == hidden
    assert names[0] != names[1] and sys.modules["nets"] is nets


def test_options_and_models_are_searched_with_their_types(home):
    space = {
        "model.name": ["cv-cpkan", "net.py:Net"],
        "model.hidden": {"low": 2, "high": 9, "when": {"model.name": "net.py:Net"}},
        "model.slope": {"low": 0, "high": 1, "when": {"model.name": "net.py:Net"}},
    }
    assert checked(home, {"search.space": space}).plan.searches[None].whole_keys == {"model.hidden"}


def test_a_checkpoint_runs_no_code_unless_it_is_named(home):
    run = home / "out/runs" / run_job(home, MINE)[0]["runs"].at[0, "run_id"]
    with pytest.raises(InputError, match="never runs code"):
        load_predictor(run)
    (home / "net.py").write_text("raise SystemExit\n" + USERS_MODEL)
    loading.forget_sources()
    with pytest.raises(InputError, match="copy of that"):
        load_predictor(run, f"{home}/net.py:Net")
    assert type(load_predictor(run, f"{run}/code/net.py:Net").model).__name__ == "Net"


def test_a_loss_of_the_users_equals_ours(home):
    arms = {
        "function": {"train.loss": "losses.py:each"},
        "class": {"train.loss": "torch.nn:CrossEntropyLoss"},
        "doubled": {"train.loss": "losses.py:each", "train.loss_options.scale": 2},
    }
    epochs = run_job(home, MINE | {"train.loss": "ce", "ablate.arms": arms})[0]["epochs"]
    losses = epochs.groupby("arm")["train_loss"].last()
    np.testing.assert_allclose(losses[list(arms)], losses["base"] * np.array([1, 1, 2]), rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "target"), one_in(3, [("image", "class"), ("segmentation", "mask"), ("reconstruction", "")])
)
def test_a_dataset_serves_each_task(home, task, target):
    data = {"dataset": "tiles.py:Tiles", "options": {"target": target}, "patch_size": 8}
    job = {
        "task": task,
        "data": data,
        "split": {"kind": "blocks"},
        "model": {"width": 4, "depth": 1, "sampling": "aps", "domain": "real"},
    }
    job |= {
        "train": {"epochs": 12, "batch_size": 6, "lr": 0.02},
        "ablate": {"arms": {"faint": {"data.options.gain": 0}}},
    }
    tables, _ = run_job(home, {"train.loss": "losses.py:absolute"} if not target else {}, job, page=True)
    base, faint = tables["runs"].to_dict("records")
    assert (base["data.options.gain"], faint["data.options.gain"]) == (5, 0)
    if target:
        assert base["test_oa"] > 90 > faint["test_oa"]
        support = tables["classes"].query("arm == 'base' and part == 'test'")["support"].sum()
        assert support == tables["leakage"].at[0, "test_items"] * (64 if target == "mask" else 1)
    else:
        assert base["test_loss"] ** 2 < base["test_mse"] < base["test_loss"]
        assert tables["epochs"].at[11, "val_mse"] < 0.9 * tables["epochs"].at[0, "val_mse"]


def test_torchcvnns_dataset_gives_the_patches_that_our_reader_does(home):
    pytest.importorskip("torchcvnn")
    (home / "s1/Chicago").mkdir(parents=True)
    for name in ("HH", "HV"):
        np.save(home / f"s1/Chicago/{name}.npy", torch.randn(40, 16, 16, dtype=torch.complex64).numpy())
    np.save(home / "s1/Chicago/Labels.npy", 1 + np.arange(40)[:, None] % 2)
    sources = {"dataset": "torchcvnn.datasets:S1SLC", "options": {"root": "./s1"}}, {"path": "s1"}
    theirs, ours = (checked(home, {}, {"task": "image", "data": data}).specs["main", "base"][0] for data in sources)
    np.testing.assert_array_equal(theirs.data.patches, ours.data.patches)
    np.testing.assert_array_equal(theirs.data.labels, ours.data.labels)
    assert str(home) not in str(theirs.identity)


@pytest.mark.parametrize(
    ("changes", "edit", "message"),
    [
        ({"model.name": "nowhere.py:Net"}, "", "no file"),
        ({"model.name": "nowhere:Net"}, "", "no module 'nowhere'"),
        ({"model.name": "net:Nett"}, "", "Did you mean 'Net'"),
        ({"model.hiden": 3}, "", "Did you mean 'hidden'"),
        ({"model.hidden": 2.5}, "", "valid integer"),
        ({}, "def (", "not valid Python"),
        ({}, "import absent", r"No module named 'absent' \(.*net.py, line 16"),
        ({}, "Net.forward = lambda self, z: self.body(z)", r"failed on a complex64 input.*line 16"),
        ({}, "Net.forward = lambda self, z: z", r"needs one tensor of shape \(2, 3\)"),
        ({}, "def Net(depth): pass", "needs a value for 'depth'"),
        ({}, "def Net(): pass", "must give a torch.nn.Module"),
        ({"train.loss": "torch.nn:CrossEntropyLoss", "train.class_weights": "balanced"}, "", "cannot weigh"),
        ({"train.loss_options.scale": 2}, "", "loss of your own"),
        ({"data": {"dataset": "tiles.py:Tiles", "options.target": 1}}, "", "unknown key"),
        ({"data": {"dataset": "tiles.py:Tiles", "options": {"target": ""}}}, "", "Set task to image"),
        ({"task": "image", "data": {"dataset": "tiles.py:Tiles", "options": {"target": "mask"}}}, "", "a class number"),
    ],
)
def test_mistakes_in_the_users_code_are_named_before_anything_starts(home, changes, edit, message):
    (home / "net.py").write_text(f"{USERS_MODEL}\n{edit}")
    with pytest.raises(InputError, match=message):
        checked(home, MINE | changes)


def test_a_library_elsewhere_on_the_path_is_part_of_the_snapshot(home, monkeypatch):
    (home / "src").mkdir()
    (home / "net.py").write_text("from library import Net")
    monkeypatch.syspath_prepend(home / "src")
    specs = []
    for slope in ("0.1", "0.2"):
        (home / "src/library.py").write_text(USERS_MODEL.replace("ReLU(slope)", f"ReLU({slope})"))
        specs.append(checked(home, MINE).specs["main", "base"][0])
    assert specs[0].run_id != specs[1].run_id
    assert [list(sources.files) for sources in specs[1].sources.values()] == [["net.py", "library.py"]]


def test_files_of_one_name_in_two_folders_stay_apart(home):
    for version in ("1", "2"):
        (home / version).mkdir()
        (home / version / "build.py").write_text("def value():\n    import parts\n    return parts.VALUE")
        (home / version / "parts.py").write_text(f"VALUE = {version}")
    assert [call(f"{home}/{version}/build.py:value", {}) for version in "1212"] == [1, 2, 1, 2]


def test_a_random_transform_draws_the_same_each_time(home):
    (home / "tiles.py").write_text(TILES.replace("np.random.default_rng(index)", "np.random"))
    job = {"task": "image", "data": {"dataset": "tiles.py:Tiles", "options": {"target": "class"}}}
    assert len({checked(home, {}, job).specs["main", "base"][0].run_id for _ in range(2)}) == 1
    (home / "tiles.py").write_text(TILES.replace("default_rng(index)", "default_rng()"))
    with pytest.raises(InputError, match="Seed it by index"):
        checked(home, {}, job)


@pytest.mark.parametrize("spelling", ["nets/small.py:Net", "nets.small:Net"])
def test_a_packed_job_keeps_its_runs_names_and_its_models_defaults(home, tmp_path_factory, spelling):
    (home / "nets").mkdir()
    (home / "nets/__init__.py").touch()
    (home / "nets/small.py").write_text(USERS_MODEL)
    job = TINY | {"model": spelling, "train": {}, "defaults": {spelling: {"train.epochs": 7}}}
    here, folder = checked(home, {}, job), tmp_path_factory.mktemp("parcel")
    there = checked(folder, {}, rewritten(here.plan.job.written(), _Parcel(folder).pack))
    assert (here.plan.base.train.epochs, str(home) in there.plan.base.model["name"]) == (7, False)
    assert here.specs["main", "base"][0].run_id == there.specs["main", "base"][0].run_id
