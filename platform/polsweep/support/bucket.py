"""A place in S3, with the few methods of `pathlib.Path` that a campaign folder needs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

from polsweep.errors import InputError, without_credentials
from polsweep.support.urls import with_encoded_credentials

_MOST_READS = 12


@cache
def _connect(url: str) -> tuple[Any, str]:
    from pyarrow import ArrowException, fs

    separator = "&" if "?" in url else "?"
    try:
        # Otherwise each small file is a multipart upload of three requests.
        return fs.FileSystem.from_uri(f"{url}{separator}allow_delayed_open=true")
    except (ArrowException, OSError) as error:
        raise InputError(without_credentials(f"Cannot open {url}: {error}")) from None


@dataclass(frozen=True, repr=False)
class BucketPath:
    """A bucket path is `inner` below `url`. The URL may hold credentials and options, which are never shown."""

    url: str
    inner: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", with_encoded_credentials(self.url))

    def __truediv__(self, name: str) -> Self:
        return replace(self, inner=f"{self.inner}/{name}")

    def __repr__(self) -> str:
        return without_credentials(self.url).partition("?")[0].rstrip("/") + self.inner

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Self:
        if self.inner:
            return replace(self, inner=self.inner.rpartition("/")[0])
        address, mark, options = self.url.partition("?")
        return replace(self, url=address.rstrip("/").rpartition("/")[0] + mark + options)

    @property
    def _store(self) -> Any:
        return _connect(self.url)[0]

    @property
    def _key(self) -> str:
        return _connect(self.url)[1].rstrip("/") + self.inner

    def exists(self) -> bool:
        return self._store.get_file_info(self._key).type.name != "NotFound"

    def is_file(self) -> bool:
        return self._store.get_file_info(self._key).is_file

    def read_bytes(self) -> bytes:
        """Return one whole version. Arrow asks for the size and then the bytes, and a writer may come between."""
        for attempt in range(1, _MOST_READS + 1):
            try:
                with self._store.open_input_file(self._key) as file:
                    content, version = file.read(), file.metadata()
                with self._store.open_input_file(self._key) as file:
                    if file.metadata() == version:
                        return content
            except OSError as error:
                if isinstance(error, FileNotFoundError) or attempt == _MOST_READS:
                    raise
            time.sleep(0.02 * attempt)
        raise OSError(f"{self} keeps changing while it is read.")

    def write_bytes(self, content: bytes) -> None:
        with self._store.open_output_stream(self._key, compression=None) as stream:
            stream.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self._store.delete_file(self._key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    def rmdir(self) -> None:
        """Remove an empty folder. Arrow leaves a marker object behind when it deletes a folder's last file."""
        if self.modified():
            raise OSError(f"{self} is not empty.")
        self._store.delete_dir(self._key)

    def size(self) -> int:
        return self._store.get_file_info(self._key).size

    def modified(self) -> dict[str, datetime]:
        """Return what lies directly under this path, by name, with its last write on the server's clock."""
        from pyarrow.fs import FileSelector

        found = self._store.get_file_info(FileSelector(self._key, allow_not_found=True))
        return {entry.base_name: entry.mtime for entry in found}

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self.modified())

    @contextmanager
    def downloaded(self) -> Iterator[Path]:
        from tempfile import TemporaryDirectory

        from pyarrow.fs import FileSelector

        with TemporaryDirectory() as scratch:
            copy = Path(scratch, self.name)
            entry = self._store.get_file_info(self._key)
            entries = [entry] if entry.is_file else self._store.get_file_info(FileSelector(self._key, recursive=True))
            for each in entries:
                below = each.path.removeprefix(self._key)
                if each.is_file and ".." not in below.split("/"):
                    Path(f"{copy}{below}").parent.mkdir(parents=True, exist_ok=True)
                    Path(f"{copy}{below}").write_bytes(replace(self, inner=self.inner + below).read_bytes())
            yield copy
