"""A campaign's files, on a disk or in S3. A crash leaves a file's old version or its new one, never half of one."""

import io
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote
from zipfile import BadZipFile

from polsweep.errors import InputError
from polsweep.support.bucket import BucketPath

FORMAT_VERSION = 2

Place = Path | BucketPath


def place_of(given: str | Place) -> Place:
    """An S3 URL, or an absolute path."""
    if isinstance(given, BucketPath):
        return given
    scheme, separator, rest = str(given).partition("://")
    if separator and scheme.lower() != "s3":
        raise InputError(f"A campaign lies in a folder or at an s3:// URL, not at {scheme}://.")
    return BucketPath(f"s3://{rest}") if separator else Path(os.path.abspath(given))  # noqa: PTH100


def on_disk(place: Place) -> AbstractContextManager[Path]:
    """For libraries that read only local files."""
    return nullcontext(place) if isinstance(place, Path) else place.downloaded()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Place, content: bytes) -> None:
    if isinstance(path, BucketPath):
        path.write_bytes(content)
    else:
        with replacing(path) as file:
            file.write(content)


def write_json(path: Place, content: dict[str, Any]) -> None:
    write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, **content}).encode())


def read_json(path: Place, upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None) -> dict[str, Any] | None:
    """Return what `write_json` was given, or None if there is no such file. A file of format 1 is `upgrade`d."""
    try:
        content = json.loads(path.read_bytes())
        is_old = isinstance(content, dict) and content.get("format_version") == 1
        content = check_format(content, path)
        return upgrade(content) if upgrade and is_old else content
    except FileNotFoundError:
        return None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or delete it and run the job again.") from None


def write_arrays(path: Place, arrays: dict[str, Any]) -> None:
    import numpy as np

    np.savez_compressed(content := io.BytesIO(), **arrays)
    write_bytes(path, content.getvalue())


def read_arrays(path: Place) -> dict[str, Any]:
    """What `write_arrays` was given; nothing if there is no such file."""
    import numpy as np

    if not path.exists():
        return {}
    try:
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except (BadZipFile, zlib.error, ValueError, EOFError):
        raise InputError(f"{path} is damaged. Restore it, or delete it; only figures need it.") from None


def check_format(content: Any, path: Place) -> dict[str, Any]:
    """`content` without its format version, which must be one that this release reads."""
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by polsweep.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this polsweep reads up to {FORMAT_VERSION}. Upgrade it.")
    return content


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path.absolute()), safe='/: ')}"
