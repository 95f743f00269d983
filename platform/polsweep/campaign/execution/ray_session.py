"""Ray, embedded and confined to this machine, or a cluster's. Every use of a private Ray API is in this module.

Ray reads its settings as it is imported, so import this module before any other part of Ray.
"""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from polsweep.errors import InputError
from polsweep.support.memory import memory_limit
from polsweep.support.threads import limit_spinning

os.environ.update(
    {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        # Run folders are the record; Tune's own is thrown away.
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "RAY_AIR_NEW_OUTPUT": "0",  # The older console output is the one that can be silenced.
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # The dispatcher sets the limit, and all its actors start together.
    }
)

import ray
import ray._private.node
import ray._private.ray_constants
import ray._private.utils

limit_spinning()

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
_session = {"is_local": False}
_CONNECT_SECONDS = 5


@contextmanager
def _connected(**settings: Any) -> Iterator[None]:
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        # Ray would print pages about each dead worker, which the campaign reports in a line.
        with patch("ray._private.worker.listen_error_messages"):
            ray.init(**_QUIET, **settings)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler aborts, leaving all its processes.
        yield
    finally:
        ray.shutdown()


@contextmanager
def _node_settings() -> Iterator[None]:
    """Amend how Ray starts a node within the block."""
    # Ray sizes its object store by this. It sees a container's limit, but not that of a SLURM job or a systemd unit.
    memory = min(ray._private.utils.estimate_available_memory(), memory_limit())
    with (
        patch.object(ray._private.utils, "estimate_available_memory", return_value=memory),
        # The API process asks cloud metadata addresses where it is, whatever the settings.
        patch.object(ray._private.node.Node, "start_api_server"),
    ):
        yield


def start_node(options: list[str]) -> None:
    """Do what `ray start` does with `options`, but within this job's memory and without the API process."""
    from ray.scripts.scripts import start

    with _node_settings():
        start(options, prog_name="ray start")


def is_on_this_machine() -> bool:
    """Return whether Ray is one that `local_ray` started, and so cannot have a node elsewhere."""
    return _session["is_local"]


@contextmanager
def local_ray(cpus: int, gpus: int | None = None) -> Iterator[None]:
    """Run Ray for the length of the block, and leave no process behind. If Ray is up already, share it."""
    if ray.is_initialized():
        yield
        return
    # A token in the environment keeps other users of the machine out, and Ray from writing one into the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Bind loopback, and do not look for this machine's address by opening a socket towards 8.8.8.8.
    confined = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
    before = set(psutil.Process().children(recursive=True))
    started: set[psutil.Process] = set()
    # Ray's sockets live here, and their paths may have 107 bytes at most.
    short_root = "/tmp" if len(tempfile.gettempdir()) > 24 and Path("/tmp").is_dir() else None
    with (
        tempfile.TemporaryDirectory(prefix="ps-", dir=short_root, ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, confined),
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.dict(_session, is_local=True),
        _node_settings(),
        # Nothing here is autoscaled or has its logs forwarded, and both would poll beside the training.
        patch.object(ray._private.node.Node, "start_monitor"),
        patch.object(ray._private.node.Node, "start_log_monitor"),
    ):
        machine = {"num_cpus": cpus, "num_gpus": gpus, "resources": {"TPU": 0}}
        try:
            with _connected(address="local", include_dashboard=False, _temp_dir=scratch, **machine):
                try:
                    yield
                finally:
                    started = set(psutil.Process().children(recursive=True))  # Shutting down orphans some.
        finally:
            started = (started | set(psutil.Process().children(recursive=True))) - before
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=3)


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Join a running cluster from one of its nodes. `address` is HOST:PORT, or auto."""
    if ray.is_initialized():
        yield
        return
    host, _, port = address.rpartition(":")
    if address != "auto" and ("/" in address or not port.isdecimal()):
        raise InputError("--address takes the head's HOST:PORT, or auto. For a dashboard's URL, use 'polsweep submit'.")
    is_joined = False
    try:
        if address != "auto":  # Ray would keep trying for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        with _connected(address=address):
            is_joined = True
            yield
    except (OSError, RuntimeError, OverflowError, ray.exceptions.RayError) as error:
        if is_joined:
            raise
        advice = "Run this on one of its nodes, with its token in RAY_AUTH_TOKEN."
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}\n{advice}") from None


def scratch_folder() -> Path:
    """A folder on this node that goes when Ray does."""
    return Path(ray._private.worker.global_worker.node.get_session_dir_path())


def error_log() -> Path:
    """Return the file on this node to which Ray sends this worker process's standard error."""
    return Path(ray._private.worker.global_worker.get_err_file_path())


def keeping_idle_actors(count: int) -> AbstractContextManager[Any]:
    """Between stages Tune would end all idle actors but one, and each new one imports torch again."""
    from ray.tune.utils.object_cache import _ObjectCache

    class Cache(_ObjectCache):
        def __init__(self, may_keep_one: bool = True) -> None:
            super().__init__(may_keep_one)
            assert hasattr(self, "_max_num_objects")
            self._max_num_objects = defaultdict(lambda: count)  # type: ignore[assignment]

    return patch("ray.tune.execution.tune_controller._ObjectCache", Cache)


def forget_results(trial: Any) -> None:
    """Tune keeps every ended trial, with copies of its settings and statistics that nothing reads."""
    trial.config.clear()
    trial.run_metadata = type(trial.run_metadata)()


def free_orphaned_groups() -> None:
    """A trainer that is killed leaves its workers' resources reserved for as long as the job lasts."""
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
    from ray.util.placement_group import PlacementGroup

    state, job = ray._private.state.state, ray.get_runtime_context().get_job_id()
    for stored in state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(stored)
        creator = ray.ActorID(group.creator_actor_id)
        is_ours = group.creator_job_id.hex() == job and group.state != group.REMOVED and not creator.is_nil()
        if is_ours and ray._private.state.actors(creator.hex())["State"] == "DEAD":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


def without_placement_group_cleaner(trainer: Any) -> Any:
    """The cleaner needs the API process, and without it stalls each start and leaks an actor."""
    defaults = trainer._create_default_callbacks
    trainer._create_default_callbacks = lambda: [
        callback for callback in defaults() if type(callback).__name__ != "PlacementGroupCleanerCallback"
    ]
    return trainer
