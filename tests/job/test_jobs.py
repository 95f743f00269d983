import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from campaigns import TINY, write_job
from polsweep.campaign.runner import Campaign
from polsweep.errors import InputError
from polsweep.job.files import read_yaml, shipped
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.models.registry import MODELS


def checked(tmp_path, changes=(), overrides=()):
    return Campaign(Plan(load_job(write_job(tmp_path, changes), overrides)), tmp_path / "out")


def run_id(tmp_path, changes=()):
    return checked(tmp_path, changes).specs["main", "base"][0].run_id


def searching(space, **others):
    return {"search": {"space": space, **others}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.epoch": 3}, "Did you mean 'epochs'"),
        ({"seed": 3}, "Did you mean 'seeds'"),
        ({"model.gridsize": 3}, "Did you mean 'grid_size'"),
        ({"model.name": "cpkan"}, "Did you mean 'cv-cpkan'"),
        ({"model": {"name": "unet"}}, "cannot be unet for the pixel task"),
        ({"train.lr": -1}, "train.lr: Input should be greater than 0"),
        ({"train.epochs": True}, "'epochs' is not a switch"),
        ({"model.blocks": 3}, "patch_size of at least 8"),
        ({"split": {"kind": "random", "train": 1}}, "nothing to test on"),
        ({"split.buffer": 2}, "would leak"),
        ({"data.patch_size": 64}, "leaves no test data"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"resources.workers": 4096}, "4096 worker(s)"),
        ({"data": {"path": "nowhere", "labels": "x.png"}}, "nowhere"),
        (searching({"model.grid_size": [3, 5]}), "model.grid_size reaches nothing"),
        (searching({"train.temperature.start": [3, 5]}), "reaches nothing"),
        (searching({"train.poly_epsilon": {"choices": [0, 1], "when": {"train.loss": "ce"}}}), "never holds"),
        (searching({"model.kernel_size": {"low": 1, "high": 5}}), "must be odd"),
        (searching({"model.blocks": [1, 2], "data.patch_size": [2, 8]}), "model.blocks=2, data.patch_size=2"),
        (searching({"train.lr": {"low": 0, "high": 1, "log": True}}), "positive 'low'"),
        (searching({"lr": [1, 2]}), "such as train.lr"),
        (searching({"split.train": [0.1, 0.2]}), "cannot be searched"),
        (searching("cv-cpkn"), "Did you mean 'cv-cpkan'"),
        (searching({"train.lr": [1, 2]}, metric="test_oa"), "sees no test score"),
        (searching({"train.lr": [1, 2]}) | {"split.val": 0}, "needs validation data"),
        ({"ablate.arms": {"x": {"model.depht": 3}}}, "The arm 'x' cannot run"),
        ({"ablate.arms": {"x": {"seeds": [3]}}}, "not a key of data, split, model or train"),
        ({"ablate.arms": {"base": {"train.lr": 1}}}, "reserved"),
        ({"ablate.grid": {f"train.{key}": list(range(1, 200)) for key in ("epochs", "lr")}}, "10,000 cells"),
        (searching({"train.loss": ["ce", "mse"]}, metric="val_loss"), "scale of val_loss"),
        (searching({"train.lr": {"choices": [1, 2], "when": {"train.loss": []}}}), "at least 1 item"),
        ({"data": {"path": "~nobody-at-all/x"}}, "nobody-at-all"),
        ({"train.warmup_epochs": 3}, "fewer than"),
        ({"protocols": {"x": {"train.lr": 1}}}, "belong in an arm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_jobs_are_refused_with_advice(tmp_path, changes, message):
    with pytest.raises(InputError) as refusal:
        checked(tmp_path, changes)
    assert message in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "text", ["a: [1", "- 1", "train: {}\ntrain: {}", "\tdata: 1", "!!python/object/apply:os.getcwd []", "5", ""]
)
def test_bad_yaml_is_refused(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=r"job\.yaml"):
        load_job(tmp_path / "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_job_as_windows_saves_it(tmp_path, encoding):
    lines = ["name: ${oc.env:HOME} é", "", "data:", "  simulate: {}", "train: {lr: 1e-2}", "search:", "model: cv-cpkan"]
    (tmp_path / "job.yaml").write_bytes("\r\n".join(lines).encode(encoding))
    job = load_job(tmp_path / "job.yaml")
    assert (job.name, job.train.lr, job.search) == ("${oc.env:HOME} é", 0.01, None)


def test_the_command_refuses_before_loading_torch_or_ray(tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, ray=None, numba=None); from polsweep.cli.app import main; main()"
    )
    for override in ("resources.workers=4096", "train.epoch=1", "train.epochs=1"):
        arguments = ["run", write_job(tmp_path), override, "--dry-run"]
        ended = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path)
        if override != "train.epochs=1":
            assert ended.returncode == 2 and "Traceback" not in ended.stderr
    # A sound job prints its plan, and only the estimate that follows needs torch.
    assert "controls nearest-label, wishart" in ended.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["job.yaml"]


def test_paths_start_at_the_job_file_but_overrides_at_the_current_folder(tmp_path, monkeypatch):
    arms = {"masked": {"split.kind": "mask", "split.path": "m.png"}}
    job = write_job(tmp_path / "jobs", {"data": {"path": "T3", "labels": "a.png"}, "ablate.arms": arms})
    monkeypatch.chdir(tmp_path)
    plan = Plan(load_job(job, ["data.labels=b.png", "train.lr=1e-4"]))
    settings = plan.settings({}, "masked", 0)
    assert (settings.data.path, settings.split.path) == (tmp_path / "jobs/T3", tmp_path / "jobs/m.png")
    assert (settings.data.labels, settings.train.lr) == (tmp_path / "b.png", 1e-4)


def test_overrides_reach_into_spaces_and_ablations(tmp_path):
    job = write_job(tmp_path, searching("cv-cpkan") | {"model": {}, "ablate.one_at_a_time": {"model.width": [2]}})
    changes = [
        "search.space.model.grid_size.high=4",
        "search.space.train.lr=[0.1, 0.2]",
        "search.space.train.weight_decay=null",
    ]
    plan = Plan(load_job(job, [*changes, "ablate.one_at_a_time.model.width=[3, 4]"]))
    assert (plan.searches[None].space["model.grid_size"].probes(), plan.searches[None].space["train.lr"].probes()) == (
        [3, 4],
        [0.1, 0.2],
    )
    assert "train.weight_decay" not in plan.searches[None].space
    assert plan.searches[None].whole_keys == {"model.grid_size"}
    assert list(plan.arms) == ["model.width=3", "model.width=4"]


def test_the_buffer_is_the_widest_footprint_of_the_campaign(tmp_path):
    changes = searching({"data.patch_size": [4, 10]}) | {"ablate.arms": {"smooth": {"data.filter": {"window": 5}}}}
    plan = Plan(load_job(write_job(tmp_path, changes)))
    assert {plan.settings({}, arm, 0).split.buffer for arm in (None, "smooth", "wishart")} == {10 + 4}


def test_a_run_is_named_by_what_decides_its_result(tmp_path):
    name = run_id(tmp_path)
    assert name == "cfa067781c47118f", (
        "Stored campaigns would train again. A new setting must be left out while it is unset."
    )
    same = [{"name": "other"}, {"resources.cpus": 1}, {"model.grid_size": 9}, {"train.weight_decay": 0.2}]
    assert {run_id(tmp_path / "elsewhere", changes) for changes in same} == {name}
    other = [
        {"seeds": [1]},
        {"train.lr": 1},
        {"data.simulate.seed": 1},
        {"split.seed": 1},
        {"data.normalize": "zscore"},
    ]
    assert len({name, *(run_id(tmp_path, changes) for changes in other)}) == 6


def test_a_mask_counts_by_content_and_is_checked(tmp_path):
    def with_mask(file, mask):
        Image.fromarray(mask.astype(np.uint8)).save(tmp_path / file)
        return run_id(tmp_path, {"split": {"kind": "mask", "path": file}})

    mask = np.repeat([1, 2, 3], 24)[:, None] * np.ones(72)
    assert with_mask("a.png", mask) == with_mask("b.png", mask) != with_mask("a.png", mask.T)
    for bad, message in ((mask[1:], "71×72"), (85 * mask, "Use 1 for training")):
        with pytest.raises(InputError, match=message):
            with_mask("a.png", bad)


@pytest.mark.parametrize(("top", "looks"), [(0, 1), (7, 1), (3, 2)])
def test_no_pixel_that_steers_a_search_is_tested_under_another_protocol(tmp_path, top, looks):
    protocol = {"split.kind": "random", "split.test": None, "data.crop.rows": [top, 72], "data.multilook": looks}
    campaign = checked(tmp_path, searching({"train.lr": [1, 2]}) | {"protocols": {"paper": protocol}})
    trial = campaign.factory.make(campaign.plan.settings({}, None, 1000), test=False).split
    rows, columns = np.divmod(np.concatenate([trial.train, trial.val]), 72)
    steering = ((rows - top) // looks * (72 // looks) + columns // looks)[rows >= top]
    for arm in ("base", "wishart"):
        assert not np.isin(campaign.specs["paper", arm][0].split.test, steering).any()


def test_the_buffer_covers_searched_keys_together_under_any_protocol(tmp_path):
    changes = searching({"data.patch_size": [4, 12], "data.filter": [None, {"window": 9}]})
    changes |= {"split.kind": "random", "protocols": {"apart": {"split.kind": "blocks"}}}
    assert Plan(load_job(write_job(tmp_path, changes))).buffer == 12 + 8


def test_another_scene_does_not_inherit_the_first_ones_labels(tmp_path):
    protocols = {
        "named": {"data.name": "san-francisco"},
        "own": {"data.path": "B"},
        "smooth": {"data.filter": "boxcar"},
    }
    plan = Plan(load_job(write_job(tmp_path, {"data": {"path": "A", "labels": "a.png"}, "protocols": protocols})))
    assert [plan.settings({}, None, 0, name).data.labels for name in protocols] == [None, None, tmp_path / "a.png"]
    assert load_job(tmp_path / "job.yaml", ["data.path=moved"]).data.labels == tmp_path / "a.png"


def test_a_password_is_not_echoed(tmp_path):
    with pytest.raises(InputError, match=r"tracking\.uri") as refusal:
        checked(tmp_path, {"tracking.uri": "postgresql://me:secret@127.0.0.1/runs"})
    assert "secret" not in str(refusal.value)


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "out/report").mkdir(parents=True)
    with pytest.raises(InputError, match="is not a campaign"):
        checked(tmp_path)


@pytest.mark.parametrize("name", shipped("jobs"))
def test_shipped_jobs_are_valid(name):
    assert Plan(load_job(name)).most_runs > 0


@pytest.mark.parametrize("name", shipped("search_spaces"))
def test_shipped_spaces_reach_their_models(tmp_path, name):
    tasks = ["image", "segmentation", "reconstruction"] if name in ("polyphase", "projection") else ["pixel"]
    for task in tasks:
        base = {"task": task, "data": {"simulate": TINY["data"]["simulate"]}}
        job = write_job(tmp_path, searching(name) | ({"model.name": name} if name in MODELS else {}), base)
        assert list(Plan(load_job(job)).searches[None].space) == list(read_yaml(shipped("search_spaces")[name]))


@pytest.mark.parametrize("text", ["${", "a ${b c} d", "\\${x}", "???"])
def test_text_that_looks_like_an_interpolation_stays_text(tmp_path, text):
    (tmp_path / "job.yaml").write_text(f"name: '{text}'\ndata: {{simulate: {{}}}}\n")
    assert load_job(tmp_path / "job.yaml").name == text
    assert load_job(tmp_path / "job.yaml", [f"name='{text}!'"]).name == f"{text}!"


@pytest.mark.parametrize("value", ["!!set {a}", "!!binary YQ==", "!!timestamp 2020-01-01", "!!python/name:os.system"])
def test_a_tagged_value_is_refused(tmp_path, value):
    (tmp_path / "job.yaml").write_text(f"name: {value}\ndata: {{simulate: {{}}}}\n")
    with pytest.raises(InputError, match="tag"):
        load_job(tmp_path / "job.yaml")
