"""One live display for a campaign. Off a terminal, it prints a line as each run ends."""

import math
import time
from datetime import timedelta
from statistics import fmean

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from polsweep.campaign.scheduler import Scheduler
from polsweep.records.run_record import Record, read_records
from polsweep.support.storage import Place
from polsweep.training.spec import RunSpec

_REFRESH_SECONDS = 1


def _epoch_work(spec: RunSpec) -> float:
    """Return an epoch's work in forward passes. A training step costs about three."""
    return 3 * spec.items_per_epoch + len(spec.split.val)


def _work_left(spec: RunSpec, epochs_done: float) -> float:
    if spec.settings.control:
        return 0
    testing = len(spec.split.test) if spec.test else 0
    return (spec.settings.schedule.all_epochs - epochs_done) * _epoch_work(spec) + testing


class Progress(Live):
    """The display is told of each step of a run, and estimates the time left from the work done so far.

    `base` is a tested run of the base. Until the searches have chosen, it stands for every run that follows them.
    """

    def __init__(self, scheduler: Scheduler, campaign: Place, console: Console, base: RunSpec) -> None:
        self._scheduler, self._campaign, self._base = scheduler, campaign, base
        self._running: dict[str, tuple[RunSpec, Record]] = {}
        self._read: dict[str, float] = {}
        self._began = time.monotonic()
        self._done, self._left = 0.0, 0.0
        # Start-up and compilation would distort the rate, so it is measured from the first finished epoch on.
        self._first_step: tuple[float, float] | None = None
        self._end: float | None = None
        super().__init__(console=console, transient=True, refresh_per_second=1 / _REFRESH_SECONDS)

    def notice(self, run_id: str) -> None:
        ended = run_id not in self._scheduler.active
        if not ended and run_id in self._running and time.monotonic() - self._read.get(run_id, 0) < _REFRESH_SECONDS:
            return
        (record,) = read_records(self._campaign, self._scheduler.manifest, {run_id})
        running = dict(self._running)  # The display's thread reads the old one meanwhile.
        self._read = {key: self._read[key] for key in running} | {run_id: time.monotonic()}
        if run_id in running:
            spec, before = running.pop(run_id)
            self._done += (len(record.history) - len(before.history)) * _epoch_work(spec)
            if ended and record.status == "finished":
                self._done += _work_left(spec, spec.settings.schedule.all_epochs)
        if not ended:
            running[run_id] = (self._scheduler.active[run_id], record)
        self._running = running
        self._estimate()
        if ended and not self._scheduler.is_paused(run_id):
            tail = "" if self.console.is_terminal else f"  ({self._time_left()})"
            self.console.print(Text(f"{record.name}: {record.outcome()}{tail}"), soft_wrap=True)

    def _estimate(self) -> None:
        scheduler, now = self._scheduler, time.monotonic()
        plan, manifest = scheduler.plan, scheduler.manifest
        left = sum(_work_left(spec, len(record.history)) for spec, record in self._running.values())
        left += sum(_work_left(spec, 0) for spec in scheduler.queue)
        typical = next((spec for spec, _ in self._running.values()), None)
        if typical is None and not scheduler.queue and not scheduler.finished:
            return
        if typical is not None:
            epochs = typical.settings.schedule.all_epochs
            ended = [trial.epochs for study in manifest.studies for trial in study.trials if trial.epochs]
            left += scheduler.trials_left * fmean([epochs, *ended]) * _epoch_work(typical)
            if not manifest.bases():
                runs = plan.most_runs - len(plan.searches) * plan.trials - sum(len(arm.runs) for arm in manifest.arms)
                left += max(runs, 0) * _work_left(self._base, 0)
        self._left = left
        if self._first_step is None and self._done:
            self._first_step = (now, self._done)
        elif self._first_step and self._done > self._first_step[1] and now - self._first_step[0] > 3:
            self._end = now + left * (now - self._first_step[0]) / (self._done - self._first_step[1])
            self._end = min(self._end, now + self._most_seconds())

    def _most_seconds(self) -> float:
        """Return what the time limits of the runs that are left allow, once all of those are known."""
        scheduler = self._scheduler
        spent = [(spec, record.costs["seconds"] or 0) for spec, record in self._running.values()]
        runs = [each for each in [*spent, *((spec, 0) for spec in scheduler.queue)] if not each[0].settings.control]
        if not scheduler.manifest.bases():
            return math.inf
        seconds = sum(60 * (spec.settings.train.max_minutes or math.inf) - used for spec, used in runs)
        return seconds / max(len(spent), 1)

    def _time_left(self) -> str:
        if self._end is None:
            return "estimating the time left"
        return f"about {timedelta(seconds=round(max(self._end - time.monotonic(), 0)))} left"

    def get_renderable(self) -> RenderableType:
        overall = Table.grid(padding=(0, 2))
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        bar = ProgressBar(max(self._done + self._left, 1), self._done, width=24)
        overall.add_row(Text(self._scheduler.manifest.name, "bold"), bar, f"{elapsed} elapsed, {self._time_left()}")
        runs = Table.grid(padding=(0, 2))
        for spec, record in self._running.values():
            done, epochs = len(record.history), spec.settings.schedule.all_epochs
            step = "testing" if record.result or spec.settings.control else f"epoch {done + 1}/{epochs}"
            runs.add_row("", Text(record.name), step, *record.headline())
        return Group(overall, runs)
