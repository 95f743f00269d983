"""The MLflow UI for a campaign folder."""

import os
import socket
import sqlite3
import sys
from pathlib import Path
from typing import NoReturn

from polsweep.errors import InputError
from polsweep.records.manifest import Manifest
from polsweep.support.storage import sqlite_url
from polsweep.tracking import ARTIFACTS_FOLDER, DATABASE_FILE
from polsweep.tracking.database import is_broken, relocate_artifacts
from polsweep.tracking.view import VIEW_TAG, runs_page

_HOST = "127.0.0.1"
_UNWANTED = ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "MLFLOW_ENABLE_AI_GATEWAY")


def address(campaign: Path, port: int) -> str:
    """Return the address of the campaign's runs in the UI, after checking that the UI can be started."""
    manifest = Manifest.read(campaign)
    if not (campaign / DATABASE_FILE).exists():
        raise InputError(
            f"{campaign} has no {DATABASE_FILE}. If its job names a tracking server, open that; else run it."
        )
    try:
        if is_broken(campaign / DATABASE_FILE):
            raise InputError(f"{campaign / DATABASE_FILE} is broken. Run the job again, which rebuilds it.")
    except sqlite3.OperationalError as error:
        raise InputError(f"Cannot open {campaign / DATABASE_FILE}: {error}.") from None
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(f"Cannot listen on port {port} ({error.strerror}). Give another with --port.") from None

    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        experiment = MlflowClient(sqlite_url(campaign / DATABASE_FILE)).get_experiment_by_name(manifest.name)
    except MlflowException as error:
        raise InputError(f"Cannot open {campaign / DATABASE_FILE}: {error.message}") from None
    page = runs_page(experiment.experiment_id, VIEW_TAG in experiment.tags) if experiment else "/experiments"
    return f"http://{_HOST}:{port}/#{page}"


def serve(campaign: Path, port: int) -> NoReturn:
    """Become MLflow's server, on loopback only."""
    campaign = campaign.absolute()
    relocate_artifacts(campaign)
    options = {
        "--backend-store-uri": sqlite_url(campaign / DATABASE_FILE),
        "--artifacts-destination": str(campaign / ARTIFACTS_FOLDER),
        "--host": _HOST,
        "--port": str(port),
        "--workers": "1",
        "--allowed-hosts": "localhost,localhost:*,127.0.0.1,127.0.0.1:*",
    }
    command = [sys.executable, "-m", "mlflow", "server", *(word for option in options.items() for word in option)]
    os.execve(sys.executable, command, os.environ | dict.fromkeys(_UNWANTED, "false"))
