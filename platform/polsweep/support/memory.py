"""How much memory this process may use, which in a container or a SLURM job is less than the machine has."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

DATA_SHARE = 0.25  # Ray's object store holds a second copy, and has 30% of the memory.

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """Return, in bytes, the least of the machine's memory, its cgroups' limits and the SLURM allocation."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])


def memory_allowance() -> float:
    """Return the most bytes of data that training keeps in memory."""
    return DATA_SHARE * memory_limit()


def _cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and of those above it. SLURM and systemd set theirs on a parent."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for all controllers.
            root, names = _CGROUP_ROOT, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, names = _CGROUP_ROOT / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        # A container may be told its path on the host, and yet see its own cgroup as the root.
        own = PurePosixPath(path.lstrip("/"))
        for file in (root / cgroup / name for cgroup in (own, *own.parents) for name in names):
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()) != "max":
                yield int(limit)


def _slurm_limits() -> Iterator[int]:
    """Yield what the job was given on this node. Not every SLURM enforces that with a cgroup."""
    cpus = _number("SLURM_CPUS_ON_NODE") or _number("SLURM_CPUS_PER_TASK")
    for mebibytes in (
        _number("SLURM_MEM_PER_NODE"),
        _number("SLURM_MEM_PER_CPU") * cpus,
        _number("SLURM_MEM_PER_GPU") * _number("SLURM_GPUS_ON_NODE"),
    ):
        if mebibytes:  # --mem=0 asks for all of the node's memory.
            yield mebibytes * 2**20


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
