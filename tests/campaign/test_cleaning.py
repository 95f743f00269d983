"""`polsweep clean` removes what an earlier form of the job left, and nothing else."""

import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from campaigns import USERS_MODEL, run_job
from polsweep.campaign.cleaning import find_unused, remove_unused
from polsweep.campaign.lock import exclusive
from polsweep.cli.app import app
from polsweep.errors import InputError
from polsweep.records.run_folder import OWN_FILES

SHORT = {"train.epochs": 1, "split": {"folds": 2, "train": 0.01, "val": 0.01, "test": 0.02}}
SEARCH = {"space": {"train.lr": {"low": 1e-3, "high": 0.1}}, "trials": 3, "finalists": 2}
EARLIER = SHORT | {"search": SEARCH | {"seed": 7}, "ablate.arms": {"mine": {"model.name": "net.py:Net"}}}
CURRENT = SHORT | {"search": SEARCH | {"trials": 2}}


@pytest.fixture(scope="module")
def worked_on(tmp_path_factory):
    """A campaign whose job has had another search, an arm with the user's code, and one more trial."""
    folder = tmp_path_factory.mktemp("worked-on")
    (folder / "net.py").write_text(USERS_MODEL)
    tables = [run_job(folder, job)[0] for job in (EARLIER, SHORT | {"search": SEARCH}, CURRENT)]
    return folder, *tables


@pytest.fixture
def campaign(worked_on, tmp_path):
    return shutil.copytree(worked_on[0], tmp_path, dirs_exist_ok=True) / "out"


def clean(campaign, *options, answer=None):
    return CliRunner().invoke(app, ["clean", str(campaign), *options], input=answer, catch_exceptions=False)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def test_it_keeps_just_what_the_tables_and_the_current_search_use(worked_on, campaign):
    _, earlier, longer, current = worked_on
    assert {file.name for file in campaign.glob("runs/*/*")} <= {*OWN_FILES, "code"}
    assert clean(campaign, "--yes").exit_code == 0
    kept = {folder.name for folder in (campaign / "runs").iterdir()}
    assert kept == {*current["runs"]["run_id"], *longer["trials"]["run_id"]} > set(current["runs"]["run_id"])
    assert len(list((campaign / "searches").iterdir())) == 1
    assert "Nothing to remove" in clean(campaign).output

    again, steps = run_job(campaign.parent, CURRENT)
    assert steps == []
    pd.testing.assert_frame_equal(again["runs"], current["runs"])
    # The earlier search has gone with its runs, so going back to it trains them again.
    assert list(run_job(campaign.parent, EARLIER)[0]["runs"]["run_id"]) == list(earlier["runs"]["run_id"])


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_it_lists_and_asks_first(worked_on, campaign, answer):
    before = contents(campaign)
    said = clean(campaign, answer=answer).output
    assert contents(campaign) == before
    assert all(run_id in said for run_id in worked_on[1]["trials"]["run_id"]) and "net:Net, seed 0, fold 1" in said
    assert "Freed" in clean(campaign, answer="y\n").output and len(contents(campaign)) < len(before)


def test_it_touches_no_file_of_the_users_and_follows_no_link(worked_on, campaign, tmp_path):
    runs, elsewhere = worked_on[1]["runs"], tmp_path / "elsewhere"
    first, second = (campaign / "runs" / run_id for run_id in runs.query("arm == 'mine'")["run_id"])
    linked, forged = (campaign / "runs" / run_id for run_id in runs.query("arm == 'base'")["run_id"])
    elsewhere.mkdir()
    for path in (linked, second / "code", second / "model.pt"):
        path.symlink_to(path.rename(elsewhere / path.name))
    (elsewhere / "precious.py").write_text("mine")
    config = json.loads((forged / "config.json").read_text())
    outside = ["../../../../elsewhere/precious.py", str(elsewhere / "precious.py")]
    (forged / "config.json").write_text(json.dumps(config | {"code_files": outside}))
    (forged / "code").mkdir()
    mine = [first / "notes.txt", first / "code/mine.py", campaign / "runs/notes.txt"]
    mine += [campaign / "runs" / name / "config.json" for name in ("favourite", "0123456789abcdef")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("{}")
    (first / f".model.pt.{'0' * 32}").write_text("a killed writer's draft")
    before = contents(elsewhere)

    assert f"{first} stays" in clean(campaign, "--yes").output
    assert contents(elsewhere) == before and all(file.read_text() == "{}" for file in mine)
    assert set(contents(first)) == set(mine[:2])
    assert linked.is_symlink() and {file.name for file in second.iterdir()} == {"code", "model.pt"}


def test_it_refuses_a_linked_folder_of_runs(campaign, tmp_path):
    (campaign / "runs").symlink_to((campaign / "runs").rename(tmp_path / "shared"))
    with pytest.raises(InputError, match="is a link"):
        clean(campaign, "--yes")


def test_it_refuses_while_a_driver_is_at_work_or_has_not_finished(campaign, tmp_path):
    with exclusive(campaign), pytest.raises(InputError, match="is running"):
        clean(campaign, "--yes")
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, CURRENT | {"seeds": [5]}, stop_after=0)
    with pytest.raises(InputError, match="Run its job to the end"):
        clean(campaign, "--yes")
    with pytest.raises(InputError, match="not a campaign"):
        clean(tmp_path, "--yes")
    assert not (tmp_path / ".lock").exists()


def test_a_run_that_is_used_again_while_it_asks_stays(worked_on, campaign):
    agreed = find_unused(campaign)
    run_job(campaign.parent, EARLIER)
    remove_unused(campaign, agreed)
    assert all((campaign / "runs" / run_id / "config.json").exists() for run_id in worked_on[1]["runs"]["run_id"])
