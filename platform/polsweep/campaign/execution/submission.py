"""Handing a job to a cluster through the Ray Jobs API, with the files that it needs."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import yaml

from polsweep.campaign.execution.ray_session import ray
from polsweep.data.readers import read_layers
from polsweep.errors import InputError, without_credentials
from polsweep.job.loading import CODE_KEYS, PATH_KEYS, SCENE_PATH_KEYS, is_one_of, rewritten
from polsweep.job.plan import Plan
from polsweep.support.storage import Place
from polsweep.support.urls import with_encoded_credentials
from polsweep.user_code import is_reference
from polsweep.user_code.loading import sources_of
from polsweep.user_code.sources import module_name

# Ray's dashboard takes no larger request. One MiB of it is kept for the job file and the code.
_UPLOAD_MIB = 100
_MOST_DATA_BYTES = (_UPLOAD_MIB - 1) * 2**20
_ZIP_HEADER_BYTES = 76
_RAY_ERRORS = OSError, RuntimeError, ray.exceptions.RayError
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
        named += [file for layer in read_layers(path) for file in layer.files] if is_scene else ()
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
        if "://" in text:
            return text
        return self._pack_data(Path(text), is_one_of(key, SCENE_PATH_KEYS)) if is_one_of(key, PATH_KEYS) else text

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
        size = sum(self._zipped_size(file, copy) for file, copy in copies.items() if not copy.exists())
        if self._bytes + size > _MOST_DATA_BYTES:
            self.left_behind[str(path)] = f"Ray lets a job bring {_UPLOAD_MIB} MiB in all"
            return str(path)
        self._bytes += size
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return f"{home}/{path.name}"

    def _zipped_size(self, file: Path, copy: Path) -> int:
        # The archive holds each name twice, which adds up in a folder of small patches.
        return file.stat().st_size + _ZIP_HEADER_BYTES + 2 * len(bytes(copy.relative_to(self._folder)))


def _zip(folder: Path, archive: Path) -> None:
    """Given a folder, Ray would leave out what a .gitignore among the scene's files names."""
    with ZipFile(archive, "w") as zipped:
        for file in folder.rglob("*"):
            if file.is_file():
                zipped.write(file, file.relative_to(folder))


def _refusal(address: str, error: Exception, advice: str) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    if "status code 413" in cause:
        advice = "The job's files are too large for it, or for a proxy before it. Put the scene on the cluster."
    elif isinstance(error, ray.exceptions.AuthenticationError):
        advice = "Check that RAY_AUTH_TOKEN holds the cluster's token."
    return InputError(without_credentials(f"The Ray cluster at {address} did not take the job: {cause}\n{advice}"))


def _connect(address: str) -> Any:
    if not address.startswith(("http://", "https://")):
        raise InputError("--address takes the URL of the cluster's dashboard, such as http://HEAD:8265.")
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    try:
        return JobSubmissionClient(address)
    except _RAY_ERRORS as error:
        raise _refusal(address, error, "Check the address.") from None


def submit(plan: Plan, address: str, out: Place) -> tuple[str, dict[str, str]]:
    """Return the job's id on the cluster, and why each of the paths that did not travel stayed behind."""
    address = with_encoded_credentials(address)
    client = _connect(address)
    with TemporaryDirectory() as scratch:
        folder, archive = Path(scratch, "job"), Path(scratch, "job.zip")
        folder.mkdir()
        parcel = _Parcel(folder)
        job = rewritten(plan.job.written(), parcel.pack)
        (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False), encoding="utf-8")
        (folder / "out.txt").write_text(str(out) if isinstance(out, Path) else out.url, encoding="utf-8")
        _zip(folder, archive)
        mebibytes = archive.stat().st_size / 2**20
        if mebibytes >= _UPLOAD_MIB:
            raise InputError(
                f"The job's code and data take {mebibytes:.1f} MiB, and Ray takes {_UPLOAD_MIB}. "
                "Put the scene on the cluster, and give its path there."
            )
        try:
            environment = {"working_dir": str(archive), "env_vars": _SETTINGS}
            return client.submit_job(entrypoint=_COMMAND, runtime_env=environment), parcel.left_behind
        except _RAY_ERRORS as error:
            advice = f"It answers, but failed on the job with its {mebibytes:.1f} MiB of files."
            raise _refusal(address, error, advice) from None
