"""`polsweep clean`, and runs named by a prefix, in a real S3 bucket."""

import time

import pytest

from campaigns import USERS_MODEL, run_job
from polsweep.campaign.lock import exclusive
from polsweep.errors import InputError
from polsweep.records.run_folder import RunFolder
from polsweep.records.run_names import resolve_run
from polsweep.support.storage import on_disk, place_of

pytestmark = pytest.mark.cluster


def test_a_campaign_in_a_bucket_is_cleaned(testbed, tmp_path, polsweep):
    (tmp_path / "net.py").write_text(USERS_MODEL)
    job = {"train.epochs": 1, "seeds": [0, 1]}
    earlier = run_job(tmp_path, job | {"ablate.arms": {"mine": {"model.name": "net.py:Net"}}})[0]["runs"]
    kept, url = set(run_job(tmp_path, job)[0]["runs"]["run_id"]), testbed.bucket("cleaned")
    first, _ = earlier.query("arm == 'mine'")["run_id"]
    (tmp_path / "out/runs" / first / "notes.txt").write_text("mine")
    for file in [tmp_path / "out/campaign.json", *tmp_path.glob("out/runs/**/*.*")]:
        (place_of(url) / str(file.relative_to(tmp_path / "out"))).write_bytes(file.read_bytes())

    runs = place_of(url) / "runs"
    assert resolve_run(runs / first[:8]) == runs / first
    assert RunFolder(runs / first).last_progress() == pytest.approx(time.time(), abs=300)
    with exclusive(place_of(url)), pytest.raises(InputError, match="is running"):
        polsweep("clean", url, "--yes")
    assert f"{first} stays" in polsweep("clean", url, "--yes")
    assert {entry.name for entry in runs.iterdir()} == kept | {first}
    with on_disk(runs) as copy:
        left = {file.relative_to(copy) for file in copy.rglob("*.*")}
    stored = {file.relative_to(tmp_path / "out/runs") for file in tmp_path.glob("out/runs/**/*.*")}
    assert left == {file for file in stored if file.parts[0] in kept or file.name == "notes.txt"}
