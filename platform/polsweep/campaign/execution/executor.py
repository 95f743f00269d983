"""The interface between a campaign and what trains its runs, and the executor that needs no Ray."""

from typing import Protocol

from polsweep.campaign.execution.faults import Fault
from polsweep.campaign.execution.worker import Step, Worker
from polsweep.campaign.scheduler import Scheduler
from polsweep.errors import InputError


class Listener(Protocol):
    """What shows a campaign's progress."""

    def notice(self, run_id: str) -> None:
        """Take note that the run has started, advanced, paused or ended."""

    def say(self, message: str) -> None:
        """Tell the user something."""


class Executor(Protocol):
    def execute(self, scheduler: Scheduler, listener: Listener) -> None:
        """Take groups of runs from the scheduler, and train them, until the scheduler is finished."""


def record_step(step: Step, scheduler: Scheduler, listener: Listener, said: set[str]) -> None:
    """Do the driver's part of a worker's step, but for the runs that it ended. No notice in `said` is repeated."""
    for fault in step.ended.values():
        if fault and fault.ends_campaign:
            raise InputError(fault.reason)
    for notice in step.notices:
        if notice not in said:
            said.add(notice)
            listener.say(notice)
    for run_id in step.advanced:
        folder = scheduler.active[run_id].folder
        if step.workers:
            folder.write_workers(step.workers)
        folder.refresh()
        if run_id not in step.ended:
            listener.notice(run_id)


def end_run(run_id: str, fault: Fault | None, scheduler: Scheduler, listener: Listener) -> None:
    """Give a run back to the scheduler: it has ended or paused, or it has failed for good with a `fault`."""
    if fault:
        scheduler.active[run_id].folder.write_failure(fault.reason, fault.details)
    scheduler.release(run_id)
    listener.notice(run_id)


class InProcessExecutor:
    """Trains one group of `group_size` runs after another, in the calling process."""

    def __init__(self, worker: Worker, group_size: int = 1) -> None:
        self._worker, self._group_size = worker, group_size

    def execute(self, scheduler: Scheduler, listener: Listener) -> None:
        said: set[str] = set()
        while group := scheduler.next_group(self._group_size):
            for spec in group:
                listener.notice(spec.run_id)
            while scheduler.active:
                step, group = self._worker.advance(group), []
                record_step(step, scheduler, listener, said)
                for run_id, fault in step.ended.items():
                    end_run(run_id, fault, scheduler, listener)
