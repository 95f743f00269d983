"""Handing a job to a cluster through the Ray Jobs API, with the files that it needs."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from polsweep.campaign.loading import CODE_KEYS, PATH_KEYS, is_one_of, rewritten
from polsweep.campaign.plan import Plan
from polsweep.data.readers import read_scene
from polsweep.errors import InputError, without_credentials
from polsweep.storage import Place
from polsweep.user_code import is_reference
from polsweep.user_code.loading import sources_of
from polsweep.user_code.sources import module_name

# Ray takes 512 MiB for a job.
_MOST_BYTES = 480 * 2**20
# The folder is read from a file because Ray shows the command to all its users, and an S3 URL may hold keys.
_COMMAND = 'exec polsweep run job.yaml --address auto --out "$(cat out.txt)"'
# Ray would kill a stopped job after 3 s, before it has written its report and closed its runs in MLflow.
_SETTINGS = {"RAY_JOB_STOP_WAIT_TIME_S": "300"}


def _files_of(path: Path, is_scene: bool) -> Iterator[Path]:
    if path.is_dir():
        yield from path.rglob("*")
        return
    named = [path]
    with suppress(InputError):  # A file that needs `bands` or `variable` is a scene by itself.
        named += read_scene(path).files if is_scene else ()
    for file in named:
        # Headers and world files share their file's stem.
        yield from (
            other for other in file.parent.iterdir() if other.stem in (file.stem, file.name, f"{file.name}.aux")
        )


class _Parcel:
    """A folder with a job whose paths point into it. What is absent or too large must be on the cluster."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._bytes = folder, 0
        self._homes: dict[object, str] = {}
        self.left_behind: dict[str, str] = {}

    def pack(self, key: str, text: str) -> str:
        if is_one_of(key, CODE_KEYS) and is_reference(text):
            return self._pack_code(text)
        return self._pack_data(Path(text), key.endswith("data.path")) if is_one_of(key, PATH_KEYS) else text

    def _home(self, origin: object) -> str:
        return self._homes.setdefault(origin, f"files/{len(self._homes)}")

    def _pack_code(self, reference: str) -> str:
        sources = sources_of(reference)
        if not sources.files:
            return reference
        home = self._home(reference.rpartition(":")[0])
        for name, text in sources.files.items():
            (self._folder / home / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / home / name).write_text(text, encoding="utf-8")
        main = next(file for file in sources.files if module_name(file) == sources.module)
        return f"{home}/{main}:{reference.rpartition(':')[2]}"

    def _pack_data(self, path: Path, is_scene: bool) -> str:
        if not path.exists():
            self.left_behind[str(path)] = "it is not on this machine"
            return str(path)
        files = {file for file in _files_of(path, is_scene) if file.is_file() and file.is_relative_to(path.parent)}
        home = self._home(path.parent)
        copies = {file: self._folder / home / file.relative_to(path.parent) for file in files}
        size = sum(file.stat().st_size for file, copy in copies.items() if not copy.exists())
        if self._bytes + size > _MOST_BYTES:
            self.left_behind[str(path)] = f"a job may bring {_MOST_BYTES // 2**20} MiB"
            return str(path)
        self._bytes += size
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return f"{home}/{path.name}"


@contextmanager
def jobs_client(address: str) -> Iterator[Any]:
    if not address.startswith(("http://", "https://")):
        raise InputError("--address takes the URL of the cluster's dashboard, such as http://HEAD:8265.")
    from polsweep.campaign.ray_session import ray

    # isort: split
    from ray.job_submission import JobSubmissionClient

    try:
        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        yield JobSubmissionClient(address)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        advice = "Check the address, and that RAY_AUTH_TOKEN holds the cluster's token."
        cause = without_credentials(str(error)).strip().partition("\n")[0]
        raise InputError(
            f"The Ray cluster at {without_credentials(address)} did not take the job: {cause}\n{advice}"
        ) from None


def submit(plan: Plan, address: str, out: Place) -> tuple[str, dict[str, str]]:
    """The job's id on the cluster, and why each of the paths that did not travel stayed behind."""
    with TemporaryDirectory() as folder, jobs_client(address) as client:
        parcel = _Parcel(Path(folder))
        job = rewritten(plan.job.written(), parcel.pack)
        Path(folder, "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False), encoding="utf-8")
        Path(folder, "out.txt").write_text(str(out) if isinstance(out, Path) else out.url, encoding="utf-8")
        return client.submit_job(
            entrypoint=_COMMAND, runtime_env={"working_dir": folder, "env_vars": _SETTINGS}
        ), parcel.left_behind
