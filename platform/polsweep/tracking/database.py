"""The SQLite file of a campaign without an MLflow server. It is derived, so a broken one is made anew."""

import logging
import sqlite3
from contextlib import closing
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory

from polsweep.support.storage import sqlite_url, write_bytes
from polsweep.tracking import ARTIFACTS_FOLDER, DATABASE_FILE

# SQLite would apply the journal of an old database to a new one of the same name.
_SUFFIXES = ("", "-journal", "-wal", "-shm")
_LOCK_SECONDS = 20  # As long as MLflow itself waits.
# The tables and columns in which MLflow stores where artifacts lie.
_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]


def is_broken(file: Path) -> bool:
    """Return whether the database is damaged, or its creation never ended.

    One that is locked or unreadable raises `sqlite3.OperationalError`. One of another MLflow version is sound.
    """
    try:
        with closing(sqlite3.connect(file, timeout=_LOCK_SECONDS)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return True
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            # MLflow adds its default experiment last of all.
            return not all(
                table in tables and database.execute(f"SELECT 1 FROM {table}").fetchone()
                for table in ("alembic_version", "experiments")
            )
    except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes.
        return True
    except sqlite3.DatabaseError as error:
        # Locks and failures of the disk are operational errors, and so is one kind of damaged header.
        if not isinstance(error, sqlite3.OperationalError) or "unsupported file format" in str(error):
            return True
        raise


def prepare_database(file: Path) -> None:
    """Make sure that `file` is a whole MLflow database. A broken one is renamed, for it may hold a user's notes."""
    if file.exists() and not is_broken(file):
        return
    from mlflow import MlflowClient

    _set_aside(file)
    # MLflow creates its tables in many steps, and cannot go on after an interruption between two of them.
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, file.name)
        MlflowClient(sqlite_url(draft)).search_experiments()
        write_bytes(file, draft.read_bytes())


def _set_aside(file: Path) -> None:
    names = (f"{file.stem}-broken-{number}{file.suffix}" for number in count(1))
    name = next(name for name in names if not any(file.parent.glob(f"{name}*")))
    if file.exists():
        logging.getLogger(__name__).warning("%s is broken, and is rebuilt. The old file is kept as %s.", file, name)
    for suffix in _SUFFIXES:
        if (part := file.with_name(file.name + suffix)).exists():
            part.rename(file.with_name(name + suffix))


def relocate_artifacts(campaign: Path) -> None:
    """Point the database at the campaign's artifacts where they are now, in case the folder has moved.

    This is the one place that writes to MLflow's tables. MLflow stores absolute locations and has no call to change
    them. Its only relative ones, `mlflow-artifacts:/`, need a running server, and a new database would lose the
    user's notes.
    """
    here = (campaign / ARTIFACTS_FOLDER).as_uri()
    with closing(sqlite3.connect(campaign / DATABASE_FILE, timeout=_LOCK_SECONDS)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        earlier = {location for (location,) in database.execute(query, [f"file:%/{ARTIFACTS_FOLDER}"])} - {here}
        for old, (table, column) in product(earlier, _LOCATIONS):
            database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here))
