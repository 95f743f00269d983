"""Keeping MLflow up to date from a thread of the driver, so that a slow or absent server never holds up training."""

import threading
from typing import TYPE_CHECKING

from polsweep.errors import without_credentials
from polsweep.support.storage import Place
from polsweep.support.urls import with_encoded_credentials

if TYPE_CHECKING:
    from polsweep.tracking.mirror import Mirror

_INTERVAL_SECONDS = 2.0


class Follower:
    """A follower is told which runs have changed, and syncs them every few seconds."""

    def __init__(self, campaign: Place, uri: str | None) -> None:
        self._campaign = campaign
        self._uri = with_encoded_credentials(uri) if uri else None
        self._mirror: Mirror | None = None
        self._stale: set[str] = set()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def notice(self, run_id: str) -> None:
        self._stale.add(run_id)
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stop.set()

    def finish(self) -> str | None:
        """Sync everything, once the report is written. Return what went wrong, if anything did."""
        self.stop()
        if self._thread.ident is not None:
            self._thread.join()
        try:
            self._connected().sync_all()
        except Exception as error:
            return without_credentials(f"{type(error).__name__}: {error}").partition("\n")[0]
        return None

    def _connected(self) -> "Mirror":
        from polsweep.tracking.mirror import Mirror

        self._mirror = self._mirror or Mirror(self._campaign, self._uri)
        return self._mirror

    def _follow(self) -> None:
        while not self._stop.wait(_INTERVAL_SECONDS):
            run_ids = {self._stale.pop() for _ in range(len(self._stale))}
            try:
                if run_ids:
                    self._connected().sync(run_ids)
            except Exception:
                # A request may have landed without its answer, so ask the server afresh next time.
                self._mirror = None
                self._stale |= run_ids
