"""Faults that need no Ray. Those that do are in test_on_ray.py and tests/cluster."""

import errno
import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from campaigns import assert_mlflow_agrees, run_job, start_run, write_job
from polsweep.campaign.execution.faults import Fault
from polsweep.data.scene import Scene
from polsweep.errors import InputError, without_credentials
from polsweep.job.loading import load_job
from tiers import one_in

LONG = {"train.epochs": 6}


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(b"/data/0") + 100] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("damage", one_in(2, [flip_a_bit, lambda file: file.write_bytes(file.read_bytes()[:999])]))
@pytest.mark.parametrize(("steps", "name"), [(3, "resume-odd.pt"), (4, "resume-even.pt"), (6, "model.pt")])
def test_a_damaged_checkpoint_costs_one_epoch(tmp_path, damage, steps, name):
    whole, run = start_run(tmp_path / "whole", LONG).finish(), start_run(tmp_path, LONG)
    for _ in range(steps):
        run.advance()
    damage(run.folder.path / name)
    resumed = start_run(tmp_path, LONG)
    assert (len(resumed.history), len(resumed.notices)) == (steps - 1, 1)
    assert f"{name} is damaged" in resumed.notices[0]
    assert resumed.finish().metrics == whole.metrics
    assert resumed.folder.file_names() == {"history.json", "model.pt", "result.json", "test.npz"}


def test_a_full_disk_costs_one_epoch(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, LONG, stop_after=2)
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        patch("polsweep.inference.checkpoint.write_bytes", side_effect=full),
        pytest.raises(InputError, match="is full"),
    ):
        run_job(tmp_path, LONG)
    assert Fault.of(full).ends_campaign
    assert len(run_job(tmp_path, LONG)[1]) == len(run_job(tmp_path / "whole", LONG)[1]) - 2


@pytest.mark.parametrize("seed", [0, 1000])
def test_no_checkpoint_outlives_its_use(tmp_path, seed):
    search = {"space": {"train.lr": {"low": 1e-6, "high": 0.1, "log": True}}, "trials": 6, "seed": seed, "finalists": 1}
    assert "pruned" in set(run_job(tmp_path, {"search": search})[0]["runs"]["status"])
    assert list(tmp_path.glob("out/runs/*/resume-*")) == []


def test_changed_data_under_the_same_name_is_trained_on_again(tmp_path):
    generator = np.random.default_rng(0)
    values = generator.normal(size=(72, 72, 4, 2)).astype(np.float32).view(np.complex64)[..., 0]
    labels, changes = (
        generator.integers(1, 3, (72, 72)),
        {"data": {"path": "s.npy", "labels": "l.npy", "patch_size": 4}},
    )
    seen = []
    for array in (values, values, labels):
        array[0, 0] = 3 - array[0, 0]
        values[0, 0] += len(seen) == 1
        np.save(tmp_path / "s.npy", values)
        np.save(tmp_path / "l.npy", labels)
        tables, steps = run_job(tmp_path, changes | {"data.bands": "HH HV VH VV"})
        assert set(steps) == set(tables["runs"]["run_id"]) and not set(steps) & set(seen)
        seen += steps


def test_an_mlflow_outage_stops_nothing_and_is_caught_up_without_twins(tmp_path):
    import polsweep.tracking  # noqa: F401 (switches telemetry off)

    # isort: split
    from mlflow import MlflowClient

    calls, log_batch, create_run = [], MlflowClient.log_batch, MlflowClient.create_run

    def lands_without_an_answer(*arguments, **options):
        log_batch(*arguments, **options)
        raise ConnectionError("http://me:secret@127.0.0.1:1 went away")

    def is_sent_twice(*arguments, **options):
        calls.append(create_run(*arguments, **options))
        return create_run(*arguments, **options)

    with (
        patch.multiple(MlflowClient, log_batch=lands_without_an_answer, create_run=is_sent_twice),
        pytest.raises(AssertionError, match="MLflow is behind") as warning,
    ):
        run_job(tmp_path, mlflow=True)
    assert calls and "secret" not in str(warning.value)
    before = pd.read_parquet(tmp_path / "out/report/runs.parquet")
    assert before["status"].tolist() == ["finished"] * 4
    assert run_job(tmp_path, mlflow=True)[1] == []
    assert_mlflow_agrees(tmp_path / "out")


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126, exclude_characters='"'), min_size=1))
def test_credentials_leave_any_url(password):
    text = json.dumps({"uri": f"see https://me:{password}@host:5000/x?region=eu&secret_key=hush", "to": "a@b"})
    assert json.loads(without_credentials(text)) == {
        "uri": "see https://host:5000/x?region=eu&secret_key=***",
        "to": "a@b",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 200_000, "16 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "16 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "50,000 values"),
        ("a: &a [*a]", "recursive"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=["deep", "deep aliases", "many aliases", "recursive", "long"],
)
def test_yaml_beyond_the_limits_is_refused(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_job(tmp_path / "job.yaml")


def test_overrides_and_scenes_beyond_the_limits_are_refused(tmp_path):
    for override in ("seeds=" + "[" * 9999, "model." * 9999 + "x=1"):
        with pytest.raises(InputError):
            load_job(write_job(tmp_path), [override])
    for shape in ((2_000_000, 8), (900_000, 900_000)):
        with pytest.raises(InputError, match="the limits are"):
            Scene("S2", ("HH",), shape, np.empty)
