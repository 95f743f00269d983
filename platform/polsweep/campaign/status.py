"""Where a campaign stands, in lines for a person: once, or as it goes on."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from polsweep.campaign.lock import is_driven
from polsweep.records.manifest import Manifest
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.records.standings import ranked
from polsweep.reporting.analysis.leaderboard import Leaderboard, best_validated_run
from polsweep.support.storage import Place

WATCH_SECONDS = 2.0


@dataclass(frozen=True)
class _Status:
    """A campaign at one moment."""

    results: Results
    has_driver: bool

    @classmethod
    def read(cls, campaign: Place) -> Self:
        Manifest.read(campaign)  # Asking for the driver would write a lock into any folder.
        # In this order, a driver that ends in between is not taken for one that was stopped.
        has_driver = is_driven(campaign)
        return cls(Results.read(campaign), has_driver)

    def state(self, record: Record) -> str:
        if self.has_driver and record.status == "unfinished":
            return "running" if record.run_id in self.results.manifest.active else "waiting"
        return record.status

    def line(self, record: Record) -> str:
        state = self.state(record)
        return (
            f"{record.run_id}  {record.name}: {record.outcome(state)}{_workers(record) if state == 'running' else ''}"
        )

    def best(self) -> tuple[list[Record], str]:
        """Return the best run, and what makes it that. Test scores rank the arms, but never pick one of their runs."""
        results, manifest = self.results, self.results.manifest
        so_far = "" if manifest.complete else " so far"
        if winner := Leaderboard(results).winner():
            if run := best_validated_run(results, winner):
                return [run], f"The best run{so_far}, by validation among those of the leading arm, {winner.name}."
            return results.finished(winner), f"The leading arm{so_far}, {winner.name}. It has no validation scores."
        leaders = {
            trial.run_id for study in manifest.studies for trial in ranked(study.trials, manifest.objectives)[:1]
        }
        return [record for record in results.records if record.run_id in leaders], f"The best trial{so_far}."

    def summary(self) -> str:
        manifest, states = self.results.manifest, Counter(map(self.state, self.results.records))
        counts = ", ".join(f"{count} {name}" for name, count in states.items()) or "no runs yet"
        if manifest.complete or self.has_driver:
            return f"{manifest.name} {'has ended' if manifest.complete else 'is running'}: {counts}."
        return f"{manifest.name} was stopped: {counts}. Run its job again to resume it."

    def marked_lines(self, records: list[Record] | None = None) -> list[str]:
        """Return the lines of `records`, or else only those of the best, then what their mark means and the summary."""
        best, meaning = self.best()
        marked = {record.run_id for record in best}
        lines = [self.line(run) + ("  *" if run.run_id in marked else "") for run in records or best]
        return [*lines, f"* {meaning}", self.summary()] if best else [*lines, self.summary()]


def _workers(record: Record) -> str:
    places = [
        f"{worker['node']} (GPU {', '.join(worker['gpus'])})" if worker["gpus"] else worker["node"]
        for worker in record.folder.workers()
    ]
    return f". On {', '.join(places)}." if places else ""


def status_lines(campaign: Place) -> list[str]:
    """Return a line for each run, with the best one marked, and last a summary."""
    status = _Status.read(campaign)
    return status.marked_lines(status.results.records)


def watch(campaign: Place, console: Console) -> None:
    """Print each run as it ends, for as long as a driver is at work. A terminal also shows those that are running."""
    printed: set[str] = set()
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            started, status = time.monotonic(), _Status.read(campaign)
            records = status.results.records
            for record in records:
                if record.status != "unfinished" and record.run_id not in printed:
                    printed.add(record.run_id)
                    console.print(Text(status.line(record)), soft_wrap=True)
            if not status.has_driver:
                break
            running = [status.line(record) for record in records if status.state(record) == "running"]
            live.update(Text("\n".join([*running, status.summary()])), refresh=True)
            # Reading a large campaign must not take its machine or its bucket from it.
            time.sleep(max(WATCH_SECONDS, 10 * (time.monotonic() - started)))
    console.print(Text("\n".join(["", *status.marked_lines()])), soft_wrap=True)
