"""A Ray Train DDP group that stays up from run to run.

A trainer per run would cost half a minute each time, and stopping one early would leave its CPUs reserved. Here one
`TorchTrainer` serves steps from a mailbox, so a pruned run is simply not advanced again.
"""

import asyncio
import os
import re
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from polsweep.campaign.execution.ray_session import error_log, ray, scratch_folder, without_placement_group_cleaner

# isort: split
import ray.train.torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch.config import TorchConfig

from polsweep.campaign.execution.cluster import ask_nodes, on_node
from polsweep.campaign.execution.faults import PEER_IS_GONE, CommunicationError, WorkersLostError, error_text
from polsweep.campaign.execution.placement import Placement
from polsweep.campaign.execution.remote import RemoteWorker, check_gpu, own_gpu_ids
from polsweep.campaign.execution.worker import Step
from polsweep.training.spec import RunSpec

_READY, _STOP = "ready", "stop"
# Ranks wait for one another through whole test passes. A dead rank is noticed by other means.
_PATIENCE = timedelta(hours=6)
_CLOSING_SECONDS = 10
_COMMUNICATION = re.compile("gloo|NCCL|by peer", re.IGNORECASE)
# What C++ prints as an uncaught exception aborts a process, up to the stack.
_LAST_WORDS = re.compile(
    r"what\(\): +(.*?)(?:^Exception raised from|^frame #|^\*\*\* SIG|\Z)", re.DOTALL | re.MULTILINE
)
_LOG_TAIL_BYTES = 2**16


class _Mailbox:
    def __init__(self, workers: int) -> None:
        self._queues: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]
        self._answers: list[Any] = [None] * workers

    async def post(self, message: Any) -> list[Any]:
        """Give every worker the message, and return the answer of each."""
        for queue in self._queues:
            queue.put_nowait(message)
        await asyncio.gather(*(queue.join() for queue in self._queues))
        return self._answers

    async def take(self, rank: int) -> Any:
        return await self._queues[rank].get()

    async def answer(self, rank: int, answer: Any) -> None:
        self._answers[rank] = answer
        self._queues[rank].task_done()


def _serve(config: dict[str, Any]) -> None:
    mailbox, rank = config["mailbox"], ray.train.get_context().get_world_rank()
    device = ray.train.torch.get_device() if dist.get_backend() == "nccl" else "cpu"
    worker = RemoteWorker(config["threads"], device, own_gpu_ids(), _check_own_gpu() if own_gpu_ids() else [])
    log = ray.get_runtime_context().get_node_id(), error_log()
    while (message := ray.get(mailbox.take.remote(rank))) != _STOP:
        mailbox.answer.remote(rank, log if message == _READY else worker.advance(message))


def _check_own_gpu() -> list[str]:
    return check_gpu(ray.train.torch.get_device())


def _use_rays_interface() -> None:
    """Gloo would take the one that the host's name resolves to, which is often loopback, or public on a laptop."""
    address = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            if _is_confined():
                os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = name


def _is_confined() -> bool:
    return ip_address(ray.util.get_node_ip_address()).is_loopback


def _join_by_file(backend: str, file: str) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    dist.init_process_group(backend, store=dist.FileStore(file, size), rank=rank, world_size=size, timeout=_PATIENCE)


class _Rendezvous(Backend):
    """Torch's usual one listens on every interface, outside Ray's authentication. Only a cluster needs that."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_use_rays_interface)
        has_cuda = backend_config.backend == "nccl" and not any(worker_group.execute(_check_own_gpu))
        usual = TorchConfig(backend="nccl" if has_cuda else "gloo", timeout_s=_PATIENCE.seconds)
        if _is_confined():
            worker_group.execute(_join_by_file, usual.backend, str(scratch_folder() / f"rendezvous-{uuid.uuid4().hex}"))
        else:
            usual.backend_cls().on_start(worker_group, usual)


@dataclass
class RendezvousConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Rendezvous


class WorkerGroup:
    """A group has the interface of `Worker`. After an error the group is gone, and a new one is needed."""

    def __init__(self, placement: Placement) -> None:
        self._mailbox: Any = (
            ray.remote(_Mailbox).options(num_cpus=0, scheduling_strategy=on_node()).remote(placement.workers)
        )
        trainer = ray.train.torch.TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self._mailbox, "threads": placement.cpus},
            torch_config=RendezvousConfig(backend="nccl" if placement.gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=bool(placement.gpus),
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(
                name=f"group-{uuid.uuid4().hex}",
                storage_path=str(scratch_folder()),
                failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=0),  # type: ignore[call-arg]
            ),
        )
        self._fit = ThreadPoolExecutor(1).submit(without_placement_group_cleaner(trainer).fit)
        self._logs: list[tuple[str, Path]] = []
        self._logs = self._post(_READY)

    def advance(self, group: list[RunSpec]) -> Step:
        steps: list[Step] = self._post(group)
        notices = dict.fromkeys(notice for step in steps for notice in step.notices)
        return replace(steps[0], workers=[each for step in steps for each in step.workers], notices=list(notices))

    def close(self) -> None:
        if not self._fit.done():
            self._mailbox.post.remote(_STOP)
            wait([self._fit], timeout=_CLOSING_SECONDS)
        ray.kill(self._mailbox)

    def _post(self, message: Any) -> list[Any]:
        done = self._mailbox.post.remote(message)
        while not ray.wait([done], timeout=0.2)[0]:
            if self._fit.done():
                error = self._fit.exception()
                raise cause_of(error, self._read_logs()) from error
        try:
            return ray.get(done)
        except ray.exceptions.RayError as error:
            raise WorkersLostError(error_text(error)) from error

    def _read_logs(self) -> list[str]:
        """Return the end of each rank's standard error, as far as its node is still there."""
        return [text for node_id, log in self._logs for text in ask_nodes(_reader_of(log), [node_id]).values()]


def _reader_of(log: Path) -> Any:
    def read_tail() -> str:  # Nested, so that its process need not import torch.
        if not log.is_file():
            return ""
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
            return file.read().decode(errors="replace")

    return read_tail


def cause_of(error: BaseException | None, logs: list[str]) -> BaseException:
    """Return why a group has ended, given Ray Train's error and the ranks' standard error.

    When one rank fails, the others report only that they lost it. So a run's own error comes first, then a death,
    and only then an error of communication.
    """
    deaths, broken_links = [], []
    for failure in getattr(error, "worker_failures", {}).values():
        if isinstance(failure, ray.exceptions.RayError) or "health check" in str(failure).lower():
            deaths.append(failure)
        elif _is_communication(failure):
            broken_links.append(failure)
        else:
            return failure
    # NCCL's watchdog ends its process instead of raising.
    for words in (found[1] for log in logs if (found := _LAST_WORDS.search(log))):
        if _COMMUNICATION.search(words):
            return CommunicationError(words)
    # A group that fails to form has no rank to blame.
    at_start = getattr(error, "controller_failure", error)
    if isinstance(at_start, ray.exceptions.RayTaskError) and _is_communication(at_start.cause):
        broken_links.append(at_start.cause)
    if broken_links and not deaths:
        first_hand = (each for each in broken_links if not PEER_IS_GONE.search(str(each)))
        return CommunicationError(error_text(next(first_hand, broken_links[0])))
    return WorkersLostError(error_text(deaths[0] if deaths else at_start or RuntimeError("The workers have ended.")))


def _is_communication(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or bool(_COMMUNICATION.search(str(error)))
