"""How scenes reach the workers: mapped from the driver's file on one machine, and through the store on a cluster."""

import io
import shutil
from unittest.mock import patch

import pytest
from rich.console import Console

import sites
from campaigns import run_job, write_job
from polsweep.campaign.runner import Campaign
from polsweep.data.labelled import load_labelled_scene
from polsweep.job.loading import load_job, rewritten
from polsweep.job.plan import Plan


def two_stacks(folder):
    scenes = {
        name: sites.three_dates(folder / name, shape)[0] for name, shape in {"a": (30, 24), "b": (24, 40)}.items()
    }
    return {
        "data": {"scenes": scenes, "patch_size": 3, "layers": ["may", "july"]},
        "split": {"by": "scene", "train": 0.2},
        "model": {"name": "mlp", "windows": [3]},
        "train": {"epochs": 1},
    }


@pytest.fixture(scope="module")
def one_ray():
    from polsweep.campaign.execution.ray_session import local_ray

    with local_ray(1):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("is_local", [True, False], ids=["mapped", "through the store"])
def test_workers_need_none_of_the_scenes_files(tmp_path, one_ray, is_local):
    from polsweep.campaign.execution import remote

    job = two_stacks(tmp_path / "data")
    expected = run_job(tmp_path / "here", base=job)[0]["scenes"].query("arm != 'random-forest'")
    with (
        patch("polsweep.support.mapped_arrays._LEAST_BYTES", 1),
        patch.object(remote, "is_on_this_machine", return_value=is_local),
        patch.object(remote, "by_reference", wraps=remote.by_reference) as by_reference,
    ):
        campaign = Campaign(Plan(load_job(write_job(tmp_path, base=job))), tmp_path / "out")
        shutil.rmtree(tmp_path / "data")
        _, tables = campaign.run(Console(file=io.StringIO()))
    assert by_reference.called == is_local and set(tables["runs"]["status"]) == {"finished"}
    assert tables["scenes"].query("arm != 'random-forest'")["mean"].tolist() == pytest.approx(expected["mean"].tolist())


def test_a_submitted_job_brings_every_layer_of_every_scene(tmp_path):
    from polsweep.campaign.execution.submission import _Parcel

    job = load_job(two_stacks(tmp_path / "data"))
    digest, parcel = load_labelled_scene(job.data.source()).digest, _Parcel(tmp_path / "parcel")
    file = write_job(tmp_path / "parcel", base=rewritten(job.written(), parcel.pack))
    shutil.rmtree(tmp_path / "data")
    assert not parcel.left_behind and load_labelled_scene(load_job(file).data.source()).digest == digest
