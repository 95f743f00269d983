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

from polsweep.campaign.scheduler import Director
from polsweep.campaign.specs import Order
from polsweep.records.run_record import Record, read_records
from polsweep.support.storage import Place

_REFRESH_SECONDS = 1


def _epoch_work(order: Order) -> int:
    # In forward passes; a training step costs about three.
    return 3 * len(order.split.train) + len(order.split.val)


def _work_left(order: Order, epochs_done: float) -> float:
    if order.settings.control:
        return 0
    return (order.settings.train.epochs - epochs_done) * _epoch_work(order) + order.test * len(order.split.test)


class Progress(Live):
    def __init__(self, director: Director, campaign: Place, console: Console) -> None:
        self._director, self._campaign = director, campaign
        self._running: dict[str, tuple[Order, Record]] = {}
        self._read: dict[str, float] = {}
        self._began = time.monotonic()
        self._done, self._left = 0.0, 0.0
        # Start-up and compilation would distort the rate, so it is measured from the first finished epoch on.
        self._first_step: tuple[float, float] | None = None
        self._end: float | None = None
        super().__init__(console=console, transient=True, refresh_per_second=1 / _REFRESH_SECONDS)

    def notice(self, run_id: str) -> None:
        ended = run_id not in self._director.active
        if not ended and run_id in self._running and time.monotonic() - self._read.get(run_id, 0) < _REFRESH_SECONDS:
            return
        (record,) = read_records(self._campaign, self._director.manifest, {run_id})
        running = dict(self._running)  # The display's thread reads the old one meanwhile.
        self._read = {key: self._read[key] for key in running} | {run_id: time.monotonic()}
        if run_id in running:
            order, before = running.pop(run_id)
            self._done += (len(record.history) - len(before.history)) * _epoch_work(order)
            self._done += ended * (record.status == "finished") * _work_left(order, order.settings.train.epochs)
        if not ended:
            running[run_id] = (self._director.active[run_id], record)
        self._running = running
        self._estimate()
        if ended:
            tail = "" if self.console.is_terminal else f"  ({self._time_left()})"
            self.console.print(Text(f"{record.name}: {record.outcome()}{tail}"), soft_wrap=True)

    def _estimate(self) -> None:
        director, now = self._director, time.monotonic()
        plan, manifest = director.plan, director.manifest
        left = sum(_work_left(order, len(record.history)) for order, record in self._running.values())
        left += sum(_work_left(order, 0) for order in director.queue)
        typical = next((order for order, _ in self._running.values()), None)
        if typical is None and not director.queue and not director.finished:
            return
        if typical is not None:
            epochs, ended = typical.settings.train.epochs, [role.epochs for role in manifest.trials if role.epochs]
            trials = 0 if manifest.arms else plan.trials - len(manifest.trials)
            left += trials * fmean([epochs, *ended]) * _epoch_work(typical)
            runs = (plan.most_arms - len(manifest.arms)) * len(plan.seeds)
            left += max(runs, 0) * (epochs * _epoch_work(typical) + len(typical.split.test))
        self._left = left
        if self._first_step is None and self._done:
            self._first_step = (now, self._done)
        elif self._first_step and self._done > self._first_step[1] and now - self._first_step[0] > 3:
            self._end = now + left * (now - self._first_step[0]) / (self._done - self._first_step[1])
            self._end = min(self._end, now + self._most_seconds())

    def _most_seconds(self) -> float:
        """What the time limits of the runs that are left allow, once all of those are known."""
        director = self._director
        spent = [(order, record.costs["seconds"] or 0) for order, record in self._running.values()]
        runs = [each for each in [*spent, *((order, 0) for order in director.queue)] if not each[0].settings.control]
        if len(director.manifest.arms) < director.plan.most_arms:
            return math.inf
        seconds = sum(60 * (order.settings.train.max_minutes or math.inf) - used for order, used in runs)
        return seconds / max(len(spent), 1)

    def _time_left(self) -> str:
        if self._end is None:
            return "estimating the time left"
        return f"about {timedelta(seconds=round(max(self._end - time.monotonic(), 0)))} left"

    def get_renderable(self) -> RenderableType:
        overall = Table.grid(padding=(0, 2))
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        bar = ProgressBar(max(self._done + self._left, 1), self._done, width=24)
        overall.add_row(Text(self._director.manifest.name, "bold"), bar, f"{elapsed} elapsed, {self._time_left()}")
        runs = Table.grid(padding=(0, 2))
        for order, record in self._running.values():
            done, epochs = len(record.history), order.settings.train.epochs
            step = "testing" if record.result or order.settings.control else f"epoch {done + 1}/{epochs}"
            runs.add_row("", Text(record.name), step, *record.headline())
        return Group(overall, runs)
