"""One driver for a campaign at a time: a file lock on a disk, a lease in S3."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from polsweep.errors import InputError
from polsweep.support.bucket import BucketPath
from polsweep.support.storage import Place

LEASE_SECONDS, RENEWAL_SECONDS = 30.0, 3.0


def _refusal(campaign: Place) -> InputError:
    return InputError(f"Another polsweep is running in {campaign}. Wait for it, or give another --out.")


@contextmanager
def exclusive(campaign: Place) -> Iterator[Callable[[], None]]:
    """Gives a check that raises if the campaign has since passed to another driver."""
    if isinstance(campaign, BucketPath):
        with _Lease(campaign) as lease:
            yield lease.check
        return
    campaign.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(campaign / ".lock").acquire(timeout=1)  # `is_driven` holds it for a moment.
    except Timeout:
        raise _refusal(campaign) from None
    with held:
        yield lambda: None


def is_driven(campaign: Place) -> bool:
    if not isinstance(campaign, Path):
        ages = (datetime.now(UTC) - written for written in (campaign / "leases").modified().values())
        return any(age.total_seconds() < LEASE_SECONDS for age in ages)
    try:
        with FileLock(campaign / ".lock", timeout=0):
            return False
    except OSError as error:  # A folder that is not ours to write cannot be asked.
        return isinstance(error, Timeout)


class _Lease:
    """Each driver writes a file of its own and then looks for others, so of two that start together one at most runs.

    A file that is not renewed is a dead driver's. Only the server's clock is used to tell its age.
    """

    def __init__(self, campaign: BucketPath) -> None:
        self._campaign, self._folder = campaign, campaign / "leases"
        self._file = self._folder / uuid.uuid4().hex
        self._stop, self._is_lost = threading.Event(), False
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> "_Lease":
        first = self._renew()
        try:
            while rivals := self._renew():
                if any(name in first and written != first[name] for name, written in rivals.items()):
                    raise _refusal(self._campaign)
                first = rivals | first
                time.sleep(RENEWAL_SECONDS / 3)
        except BaseException:
            self._file.unlink(missing_ok=True)
            raise
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._keeper.join()
        with suppress(OSError):
            self._file.unlink()

    def check(self) -> None:
        # A driver that slept or was cut off may have been taken for dead, and its file removed.
        if self._is_lost or (self._is_overdue() and not self._file.exists()):
            raise InputError(f"Another polsweep took over {self._campaign} while this one could not reach it.")

    def _is_overdue(self) -> bool:
        return time.time() - self._renewed > LEASE_SECONDS - 2 * RENEWAL_SECONDS

    def _renew(self) -> dict[str, datetime]:
        """Returns the live leases of others, and removes the dead ones."""
        started = time.time()
        self._file.write_bytes(b"lease")
        self._renewed, rivals = started, self._folder.modified()
        now = rivals.pop(self._file.name)
        for name in [name for name, written in rivals.items() if (now - written).total_seconds() > LEASE_SECONDS]:
            (self._folder / name).unlink(missing_ok=True)
            del rivals[name]
        return rivals

    def _keep(self) -> None:
        while not (self._stop.wait(RENEWAL_SECONDS) or self._is_lost):
            with suppress(OSError):
                self._is_lost = not self._file.exists()
                if not self._is_lost:
                    started = time.time()
                    self._file.write_bytes(b"lease")
                    self._renewed = started
