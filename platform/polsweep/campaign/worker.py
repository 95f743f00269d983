"""What runs in a worker process, alone or as one rank of a DDP group."""

from dataclasses import dataclass
from typing import Any

from polsweep.campaign.ray_session import ray
from polsweep.training.folder import RunFolder
from polsweep.training.settings import RunSettings


@dataclass(frozen=True)
class Ticket:
    """An order as it travels. The scene and the split stay in Ray's object store, one copy for all workers."""

    settings: RunSettings
    folder: RunFolder
    test: bool
    scene: Any
    split: Any


class Worker:
    """Advances one run at a time, and stays warm between runs."""

    def __init__(self, threads: int, device: Any) -> None:
        from polsweep.training import workers

        workers.prepare_process(threads)
        self._device = device
        self._run: Any = None

    def advance(self, ticket: Ticket | None) -> None:
        """Do the first step of the ticket's run or, with no ticket, the next step of the current one."""
        from polsweep.training.loop import Run

        if ticket is not None:
            self._run = None  # Free the last run's memory first.
            scene, split = ray.get([ticket.scene, ticket.split])
            self._run = Run(ticket.settings, scene, split, ticket.folder, ticket.test, self._device)
        self._run.advance()

    def close(self) -> None:
        self._run = None
