"""A campaign's mlflow.db after an interruption or damage, with real MLflow."""

import shutil
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import polsweep.tracking  # noqa: F401 (switches telemetry off)
from campaigns import assert_mlflow_agrees, run_job
from polsweep.errors import InputError
from polsweep.support.storage import sqlite_url
from polsweep.tracking.server import address

SHORT = {"train.epochs": 1}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A campaign whose database also holds an experiment of the user's."""
    folder = tmp_path_factory.mktemp("finished")
    run_job(folder, SHORT, mlflow=True)
    assert_mlflow_agrees(folder / "out")[0].create_experiment("my own")
    return folder


@pytest.fixture
def database(finished, tmp_path):
    return shutil.copytree(finished / "out", tmp_path / "out") / "mlflow.db"


def interrupted_migration():
    """Stop MLflow inside the first migration that adds a table, once the table is there."""
    from alembic import op

    create_table = op.create_table

    def create_and_stop(*arguments, **options):
        create_table(*arguments, **options)
        op.get_bind().connection.commit()
        raise KeyboardInterrupt

    return patch.object(op, "create_table", create_and_stop)


def test_a_database_whose_creation_was_interrupted_is_rebuilt(database, tmp_path, caplog):
    from mlflow import MlflowClient

    database.unlink()
    with interrupted_migration(), pytest.raises(KeyboardInterrupt):
        MlflowClient(sqlite_url(database))
    with pytest.raises(InputError, match="Run the job again"):
        address(database.parent, 0)
    assert run_job(tmp_path, SHORT, mlflow=True)[1] == []
    assert_mlflow_agrees(database.parent)
    assert "kept as mlflow-broken-1.db" in caplog.text


def test_an_interrupted_creation_leaves_no_database(database, tmp_path):
    database.unlink()
    with interrupted_migration(), pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, SHORT, mlflow=True)
    assert list(database.parent.glob("*mlflow*")) == []


@pytest.mark.slow
def test_a_damaged_database_is_kept_beside_the_new_one(database, tmp_path):
    assert_mlflow_agrees(database.parent)  # This process now has connections to the old file.
    half, earlier = database.read_bytes()[: database.stat().st_size // 2], database.with_name("mlflow-broken-1.db")
    database.write_bytes(half)
    earlier.write_bytes(b"earlier")
    run_job(tmp_path, SHORT, mlflow=True)
    assert_mlflow_agrees(shutil.copytree(database.parent, tmp_path / "as-on-disk"))
    assert (earlier.read_bytes(), database.with_name("mlflow-broken-2.db").read_bytes()) == (b"earlier", half)


@pytest.mark.parametrize(
    ("statement", "message"),
    [("BEGIN EXCLUSIVE", "locked"), ("UPDATE alembic_version SET version_num = 'of another release'", "out-of-date")],
)
def test_a_sound_database_that_cannot_be_used_is_left_alone(database, tmp_path, monkeypatch, statement, message):
    monkeypatch.setattr("polsweep.tracking.database._LOCK_SECONDS", 0.01)
    with closing(sqlite3.connect(database, isolation_level=None)) as other:
        other.execute(statement)
        with pytest.raises(AssertionError, match=f"MLflow is behind(?s:.*){message}"):
            run_job(tmp_path, SHORT, mlflow=True)
    with closing(sqlite3.connect(database)) as after:
        assert ("my own",) in after.execute("SELECT name FROM experiments").fetchall()
    assert list(database.parent.glob("*broken*")) == []


@example(0, b"not a database")
@example(44, b"\xff" * 4)
@given(st.integers(0, 2**20), st.binary(min_size=1, max_size=64))
def test_no_damage_keeps_a_database_from_being_judged(finished, tmp_path_factory, start, noise):
    from polsweep.tracking.database import is_broken

    content, file = bytearray((finished / "out/mlflow.db").read_bytes()), tmp_path_factory.mktemp("db") / "mlflow.db"
    start %= len(content) - len(noise)
    content[start : start + len(noise)] = noise
    file.write_bytes(content)
    if not is_broken(file):
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("SELECT count(*) FROM experiments").fetchone() == (3,)
