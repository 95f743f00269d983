"""Writing files so that a crash leaves the old version or the new one, never half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from polsweep.errors import InputError

FORMAT_VERSION = 1


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, **content}).encode())


def read_json(path: Path) -> dict[str, Any] | None:
    """What `write_json` was given, or None if there is no such file."""
    try:
        return check_format(json.loads(path.read_bytes()), path)
    except FileNotFoundError:
        return None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or delete it and run the job again.") from None


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    import numpy as np

    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """What `write_arrays` was given; nothing if there is no such file."""
    import numpy as np

    if not path.exists():
        return {}
    with np.load(path) as arrays:
        return dict(arrays)


def check_format(content: Any, path: Path) -> dict[str, Any]:
    """`content` without its format version, which must be one that this release reads."""
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by polsweep.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this polsweep reads up to {FORMAT_VERSION}. Upgrade it.")
    return content


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path.absolute()), safe='/: ')}"
