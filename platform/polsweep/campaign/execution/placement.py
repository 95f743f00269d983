"""How many runs go at once, and what each worker gets."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polsweep.config.settings import RunSettings
from polsweep.errors import InputError
from polsweep.job.plan import Plan

# A batch of up to this many pixels leaves most of a GPU idle, and takes a few gigabytes of it at most.
_SMALL_BATCH_PIXELS, _SMALL_RUNS_ON_A_GPU = 2**15, 4
_MOST_CPUS_BESIDE_A_GPU = 4
# No more have been timed side by side. The worker starts fewer if the card lacks the memory.
_RUNS_IN_A_GPU_WORKER = 8


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Placement:
    """`cpus` and `gpus` are per worker. No more than `most_runs` go at once, however the cluster grows.

    A worker advances up to `group_size` runs together.
    """

    most_runs: int
    workers: int
    cpus: int
    gpus: float
    group_size: int = 1

    @property
    def resources(self) -> dict[str, float]:
        """One worker's needs, as Ray names them."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    @property
    def advice(self) -> str:
        """What to change in a job whose runs do not fit."""
        advice = "Lower resources.workers or resources.cpus"
        return f"{advice}, or set resources.gpus to 0." if self.gpus else f"{advice}."

    def workers_on(self, node: Node) -> int:
        by_cpus = node.cpus // self.cpus
        return min(by_cpus, node.gpus * int(1 / self.gpus)) if self.gpus else by_cpus

    def parallel_runs(self, nodes: Sequence[Node]) -> int:
        """Return how many runs can go at once with workers of their own, and so how many groups can."""
        return min(self.most_runs, sum(map(self.workers_on, nodes)) // self.workers)

    def shortage(self, nodes: Sequence[Node]) -> str:
        needed = f"{self.workers} worker(s) with {self.cpus} CPU(s)"
        found = f"{sum(node.cpus for node in nodes)} CPUs"
        if self.gpus:
            needed += f" and {self.gpus:g} GPU(s)"
            found += f" and {sum(node.gpus for node in nodes)} usable GPUs"
        return f"A run needs {needed} each, but {len(nodes)} node(s) have {found}."


def available_cpus() -> int:
    """The CPUs that this process may use, within its affinity, its container's quota and its SLURM allocation."""
    import joblib

    # Not every SLURM confines a job to what it was given.
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(joblib.cpu_count(), int(allotted)) if allotted else joblib.cpu_count()


def _is_small(settings: RunSettings) -> bool:
    pixels = settings.train.batch_size * (settings.data.patch_size or 0) ** 2
    return settings.task == "pixel" and pixels <= _SMALL_BATCH_PIXELS and "model" not in settings.references


def _gains_from_groups(plan: Plan) -> bool:
    """Return whether the runs overlap when they take turns on one GPU, and cannot tell that they do."""
    asked = plan.job.resources
    if asked.workers > 1 or not asked.cuda_graphs or "seconds" in plan.job.objectives:
        return False
    if any(settings.train.max_minutes for settings in plan.variants):
        return False
    networks = [settings for settings in plan.variants if not settings.model_entry.is_fitted]
    return bool(networks) and all(settings.is_graph_safe for settings in networks)


def _group_size(plan: Plan, gpus: float) -> int:
    if plan.job.resources.runs_per_worker:
        return plan.job.resources.runs_per_worker
    return _RUNS_IN_A_GPU_WORKER if gpus == 1 and _gains_from_groups(plan) else 1


def _gpu_share(plan: Plan, most_runs: int, nodes: Sequence[Node]) -> float:
    asked, gpus = plan.job.resources, sum(node.gpus for node in nodes)
    if asked.gpus is not None or not gpus:
        return asked.gpus or 0
    if asked.workers > 1 or _group_size(plan, gpus=1) > 1 or not all(map(_is_small, plan.variants)):
        return 1
    runs = min(most_runs, sum(node.cpus // (asked.cpus or 1) for node in nodes if node.gpus))
    return 1 / max(1, min(_SMALL_RUNS_ON_A_GPU, -(-runs // gpus)))


def least_placement(plan: Plan, nodes: Sequence[Node]) -> Placement:
    """Return the least that each of the plan's runs needs, whether or not the nodes have it."""
    asked = plan.job.resources
    most_runs = min(plan.most_runs, asked.parallel or plan.most_runs)
    gpus = _gpu_share(plan, most_runs, nodes)
    return Placement(most_runs, asked.workers, asked.cpus or 1, gpus, _group_size(plan, gpus))


def place(plan: Plan, nodes: Sequence[Node]) -> Placement:
    """Divide the nodes, by the plan and not by what is left to do: the thread count shows in a result's rounding."""
    least = least_placement(plan, nodes)
    if not (parallel := least.parallel_runs(nodes)):
        raise InputError(f"{least.shortage(nodes)} {least.advice}")
    if plan.job.resources.cpus:
        return least
    most_cpus = _MOST_CPUS_BESIDE_A_GPU if least.gpus else max(node.cpus for node in nodes)
    wider = (replace(least, cpus=cpus) for cpus in range(most_cpus, 0, -1))
    return next(each for each in wider if each.parallel_runs(nodes) == parallel)
