"""A Ray Train DDP group that stays up from run to run.

A trainer per run would cost half a minute each time, and stopping one early would leave its CPUs reserved. Here one
`TorchTrainer` serves steps from a mailbox, so a pruned run is simply not advanced again.
"""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from polsweep.campaign.ray_session import ray, scratch_folder, without_placement_group_cleaner

# isort: split
import ray.train.torch
import torch.distributed as dist
from ray.train.backend import Backend

from polsweep.campaign.placement import Placement
from polsweep.campaign.worker import Ticket, Worker

_STOP = "stop"


class _Mailbox:
    def __init__(self, workers: int) -> None:
        self._queues: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]

    async def post(self, message: Any) -> None:
        """Give every worker the message, and return once each has dealt with it."""
        for queue in self._queues:
            queue.put_nowait(message)
        await asyncio.gather(*(queue.join() for queue in self._queues))

    async def take(self, rank: int) -> Any:
        return await self._queues[rank].get()

    async def acknowledge(self, rank: int) -> None:
        self._queues[rank].task_done()


def _serve(config: dict[str, Any]) -> None:
    mailbox, rank = config["mailbox"], ray.train.get_context().get_world_rank()
    worker = Worker(config["threads"], ray.train.torch.get_device())
    while (message := ray.get(mailbox.take.remote(rank))) != _STOP:
        worker.advance(message)
        mailbox.acknowledge.remote(rank)


def _join_group(backend: str, file: str) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    # Ranks wait for one another through whole test passes, so the time-out is long; a dead rank is noticed at once.
    dist.init_process_group(
        backend, store=dist.FileStore(file, size), rank=rank, world_size=size, timeout=timedelta(hours=6)
    )


class _FileRendezvous(Backend):
    """Torch's usual TCP rendezvous listens on every interface, outside Ray's authentication."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file = str(scratch_folder() / f"rendezvous-{uuid.uuid4().hex}")
        worker_group.execute(_join_group, backend_config.backend, file)


@dataclass
class _LocalTorchConfig(ray.train.torch.TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _FileRendezvous


class WorkerGroup:
    """Has the interface of `Worker`. After an error the group is gone, and a new one is needed."""

    def __init__(self, placement: Placement) -> None:
        self._mailbox: Any = ray.remote(num_cpus=0)(_Mailbox).remote(placement.workers)
        trainer = ray.train.torch.TorchTrainer(
            _serve,
            train_loop_config={"mailbox": self._mailbox, "threads": placement.cpus},
            torch_config=_LocalTorchConfig(backend="nccl" if placement.gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=bool(placement.gpus),
                resources_per_worker={"CPU": placement.cpus},
            ),
            run_config=ray.train.RunConfig(
                name=f"group-{uuid.uuid4().hex}",
                storage_path=str(scratch_folder()),
                failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=2),  # type: ignore[call-arg]
            ),
        )
        self._fit = ThreadPoolExecutor(1).submit(without_placement_group_cleaner(trainer).fit)

    def advance(self, ticket: Ticket | None) -> None:
        done = self._mailbox.post.remote(ticket)
        while not ray.wait([done], timeout=0.2)[0]:
            if self._fit.done():
                self._raise_cause()
        ray.get(done)

    def close(self) -> None:
        if not self._fit.done():
            self._mailbox.post.remote(_STOP)
            self._fit.exception()
        ray.kill(self._mailbox)

    def _raise_cause(self) -> None:
        error = self._fit.exception() or RuntimeError("The DDP workers stopped early.")
        failures = getattr(error, "worker_failures", {}).values()
        # When one rank fails, the others report only that they lost it.
        raise min(failures, key=lambda failure: "by peer" in str(failure), default=error) from error
