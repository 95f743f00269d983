"""What runs in a worker process, alone or as one rank of a DDP group."""

from dataclasses import dataclass
from typing import Any

from polsweep.campaign.ray_session import ray
from polsweep.training.folder import RunFolder
from polsweep.training.settings import RunSettings


@dataclass(frozen=True)
class Ticket:
    """An order as it travels. The parts of its assignment stay in Ray's object store, one copy for all workers."""

    settings: RunSettings
    folder: RunFolder
    test: bool
    data: Any
    split: Any
    geography: Any


class Worker:
    """Advances one run at a time, and stays warm between runs."""

    def __init__(self, threads: int, device: Any) -> None:
        from polsweep.training import workers

        workers.prepare_process(threads)
        self._device = device
        self._run: Any = None

    def advance(self, ticket: Ticket | None) -> None:
        """Do the first step of the ticket's run or, with no ticket, the next step of the current one."""
        from polsweep.training.assignment import Assignment
        from polsweep.training.controls import ControlRun
        from polsweep.training.loop import Run

        if ticket is not None:
            self._run = None  # Free the last run's memory first.
            given = ticket.settings, Assignment(*ray.get([ticket.data, ticket.split, ticket.geography])), ticket.folder
            self._run = ControlRun(*given) if ticket.settings.control else Run(*given, ticket.test, self._device)
        self._run.advance()

    def close(self) -> None:
        self._run = None
