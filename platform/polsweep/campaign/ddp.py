"""A Ray Train DDP group that stays up from run to run.

A trainer per run would cost half a minute each time, and stopping one early would leave its CPUs reserved. Here one
`TorchTrainer` serves steps from a mailbox, so a pruned run is simply not advanced again.
"""

import asyncio
import os
import re
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import psutil

from polsweep.campaign.ray_session import ray, scratch_folder, without_placement_group_cleaner

# isort: split
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch.config import TorchConfig

from polsweep.campaign.cluster import on_node
from polsweep.campaign.faults import WorkersLostError
from polsweep.campaign.placement import Placement
from polsweep.campaign.worker import Start, Ticket, Worker

_READY, _STOP = "ready", "stop"
# Ranks wait for one another through whole test passes. A dead rank is noticed by other means.
_PATIENCE = timedelta(hours=6)
_CLOSING_SECONDS = 10
_LOSSES = ray.exceptions.RayError, dist.DistError
_LOST_PEER = re.compile("gloo|NCCL|by peer|health check", re.IGNORECASE)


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
    worker = Worker(config["threads"], ray.train.torch.get_device())
    while (message := ray.get(mailbox.take.remote(rank))) != _STOP:
        mailbox.answer.remote(rank, None if message == _READY else worker.advance(message))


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
        has_cuda = backend_config.backend == "nccl" and all(worker_group.execute(torch.cuda.is_available))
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
    """Has the interface of `Worker`. After an error the group is gone, and a new one is needed."""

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

        self._post(_READY)

    def advance(self, ticket: Ticket | None) -> Start | None:
        starts = self._post(ticket)
        return Start([seat for start in starts for seat in start.seats], starts[0].notices) if ticket else None

    def close(self) -> None:
        if not self._fit.done():
            self._mailbox.post.remote(_STOP)
            wait([self._fit], timeout=_CLOSING_SECONDS)
        ray.kill(self._mailbox)

    def _post(self, message: Any) -> list[Any]:
        done = self._mailbox.post.remote(message)
        while not ray.wait([done], timeout=0.2)[0]:
            if self._fit.done():
                self._raise_cause()
        try:
            return ray.get(done)
        except ray.exceptions.RayError as error:
            raise WorkersLostError from error

    def _raise_cause(self) -> None:
        error = self._fit.exception()
        # When one rank fails, the others report only that they lost it.
        for failure in getattr(error, "worker_failures", {}).values():
            if not isinstance(failure, _LOSSES) and not _LOST_PEER.search(str(failure)):
                raise failure from error
        raise WorkersLostError from error
