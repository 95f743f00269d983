"""How many runs go at once, and what each worker gets."""

from dataclasses import dataclass

from polsweep.campaign.plan import Plan
from polsweep.errors import InputError


@dataclass(frozen=True)
class Placement:
    """`cpus` and `gpus` are per worker."""

    parallel_runs: int
    workers: int
    cpus: int
    gpus: float


def available_cpus() -> int:
    """The CPUs that this process may use, within its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def place(plan: Plan, cpus: int, gpus: int | None) -> Placement:
    """Divide the machine. `gpus` is None while their number is not known yet."""
    asked = plan.job.resources
    if asked.workers * (asked.cpus or 1) > cpus:
        raise InputError(
            f"A run needs {asked.workers * (asked.cpus or 1)} CPUs for its {asked.workers} worker(s), but only {cpus} "
            "are available. Lower resources.workers or resources.cpus."
        )
    share = asked.gpus if asked.gpus is not None else 1 if gpus else 0
    if gpus is not None and share * asked.workers > gpus:
        raise InputError(
            f"A run needs {share * asked.workers:g} GPU(s), but torch can use {gpus}. "
            "Lower resources.workers, or set resources.gpus to 0 to train on CPUs."
        )
    # From the plan, not from what is left to do: the thread count shows in a result's rounding.
    parallel = min(plan.most_runs, cpus // (asked.workers * (asked.cpus or 1)))
    if share and gpus:
        parallel = min(parallel, gpus * int(1 / share) // asked.workers)
    return Placement(parallel, asked.workers, asked.cpus or cpus // (parallel * asked.workers), share)
