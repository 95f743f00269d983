"""What runs in a worker process, alone or as one rank of a DDP group."""

from dataclasses import dataclass
from typing import Any

from polsweep.campaign.execution.faults import StorageError
from polsweep.campaign.execution.ray_session import ray
from polsweep.config.settings import RunSettings
from polsweep.records.run_folder import RunFolder
from polsweep.user_code.loading import adopt_sources
from polsweep.user_code.sources import Sources


@dataclass(frozen=True)
class Ticket:
    """An order as it travels. The parts of its assignment stay in Ray's object store, one copy on each node."""

    settings: RunSettings
    folder: RunFolder
    test: bool
    sources: dict[str, Sources]
    data: Any
    split: Any
    geography: Any


@dataclass(frozen=True)
class Start:
    """Where a run's workers sit, and what they found amiss in its folder."""

    seats: list[dict[str, Any]]
    notices: list[str]


class Worker:
    """Advances one run at a time, and stays warm between runs. `notices` reach the user with its first run."""

    def __init__(self, threads: int, device: Any, gpu_ids: list[str], notices: list[str]) -> None:
        from polsweep.training import workers

        workers.prepare_process(threads)
        self._device, self._gpu_ids, self._notices = device, gpu_ids, notices
        self._run: Any = None

    def advance(self, ticket: Ticket | None) -> Start | None:
        """Do the first step of the ticket's run or, with no ticket, the next step of the current one."""
        start = self._take_up(ticket) if ticket else None
        self._run.advance()
        return start

    def close(self) -> None:
        self._run = None

    def _take_up(self, ticket: Ticket) -> Start:
        import torch

        from polsweep.training.controls import ControlRun
        from polsweep.training.loop import Run
        from polsweep.training.spec import Assignment

        self._run = None  # Free the last run's memory first, also for others on this GPU.
        torch.cuda.empty_cache()
        node = ray.util.get_node_ip_address()
        if "config.json" not in ticket.folder.file_names():
            raise StorageError(
                f"The node {node} cannot see {ticket.folder.path}. Give --out a shared folder or an S3 URL."
            )
        adopt_sources(ticket.sources)
        given = ticket.settings, Assignment(*ray.get([ticket.data, ticket.split, ticket.geography])), ticket.folder
        self._run = ControlRun(*given) if ticket.settings.control else Run(*given, ticket.test, self._device)
        notices, self._notices = [*self._notices, *self._run.notices], []
        return Start([{"node": node, "gpus": self._gpu_ids}], notices)


def own_gpu_ids() -> list[str]:
    return [str(gpu_id) for gpu_id in ray.get_gpu_ids()]


def check_gpu(device: Any) -> list[str]:
    """Try this process's GPU. Return a notice for the user if torch cannot compute on it, and else none."""
    from polsweep.training.devices import gpu_problem

    if not (problem := gpu_problem(device)):
        return []
    return [f"Torch cannot use a GPU of {ray.util.get_node_ip_address()}, so its runs train on CPUs: {problem}"]
