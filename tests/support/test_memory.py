"""The memory limit, on the files and variables that the kernel and SLURM give."""

import os
from types import SimpleNamespace

import pytest

from polsweep.support.memory import memory_allowance

GIB = 2**30
UNLIMITED = 9223372036854771712  # What version 1 shows where no limit is set.


@pytest.fixture(autouse=True)
def a_host_of_64_gib(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("own", "files", "gibibytes"),
    [
        ("0::/", {"memory.max": 4 * GIB}, 4),
        ("0::/", {"memory.max": "max", "memory.high": "max"}, 64),
        ("0::/", {"memory.max": 999 * GIB}, 64),
        ("0::/user.slice/a:b.scope", {"user.slice/memory.high": 5 * GIB}, 5),
        ("0::/job_7/step/task", {"job_7/memory.max": 8 * GIB, "job_7/step/task/memory.max": "max"}, 8),
        ("0::/job_7", {"job_8/memory.max": GIB}, 64),
        ("4:memory:/docker/abc\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": 2 * GIB}, 2),
        (
            "4:cpu,memory:/slurm/job_7/step",
            {"memory/memory.limit_in_bytes": UNLIMITED, "memory/slurm/job_7/memory.limit_in_bytes": 6 * GIB},
            6,
        ),
        (None, {}, 64),
    ],
)
def test_a_cgroups_limit_counts(tmp_path, monkeypatch, own, files, gibibytes):
    monkeypatch.setattr("polsweep.support.memory._OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("polsweep.support.memory._CGROUP_ROOT", tmp_path)
    for name, content in (files | {"own": own} if own else files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory_allowance() == gibibytes * GIB / 4


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [
        ({"MEM_PER_NODE": 900}, 900),
        ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 8, "CPUS_PER_TASK": 4}, 800),
        ({"MEM_PER_CPU": 100, "CPUS_PER_TASK": 4}, 400),
        ({"MEM_PER_GPU": 300, "GPUS_ON_NODE": 2}, 600),
        ({"MEM_PER_NODE": 0}, None),
    ],
)
def test_a_slurm_allocation_counts(monkeypatch, variables, mebibytes):
    outside = memory_allowance()
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory_allowance() == (mebibytes * 2**20 / 4 if mebibytes else outside)
