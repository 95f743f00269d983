"""An embedded Ray that talks to nothing outside the machine. Every use of a private Ray API is in this module.

Ray reads its settings as it is imported, so import this module before any other part of Ray.
"""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from polsweep.errors import InputError

os.environ.update(
    {
        # Bind loopback, and do not look for this machine's address by opening a socket towards 8.8.8.8.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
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
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
)
# A token in the environment keeps other users of the machine out, and Ray from writing one into the home folder.
os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

import ray
import ray._private.node
import ray._private.ray_constants


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Run Ray for the length of the block, and leave no process behind. Inside another such block, share its Ray."""
    if ray.is_initialized():
        yield
        return
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise InputError("Ray was imported before polsweep could confine it to this machine. Import it afterwards.")
    on_termination = signal.getsignal(signal.SIGTERM)
    before = set(psutil.Process().children(recursive=True))
    # Ray's sockets live here, and their paths may have 107 bytes at most.
    short_root = "/tmp" if len(tempfile.gettempdir()) > 24 and Path("/tmp").is_dir() else None
    with tempfile.TemporaryDirectory(prefix="ps-", dir=short_root, ignore_cleanup_errors=True) as scratch:
        try:
            # The API process asks cloud metadata addresses where it is, whatever the settings.
            with patch.object(ray._private.node.Node, "start_api_server"):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    resources={"TPU": 0},
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,
                    _temp_dir=scratch,
                )
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler aborts, leaving all its processes.
            yield
        finally:
            started = set(psutil.Process().children(recursive=True)) - before
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=3)


def scratch_folder() -> Path:
    """A folder that goes when Ray does."""
    return Path(ray._private.worker.global_worker.node.get_session_dir_path())


def without_placement_group_cleaner(trainer: Any) -> Any:
    """The cleaner needs the API process, and without it stalls each start and leaks an actor."""
    defaults = trainer._create_default_callbacks
    trainer._create_default_callbacks = lambda: [
        callback for callback in defaults() if type(callback).__name__ != "PlacementGroupCleanerCallback"
    ]
    return trainer
