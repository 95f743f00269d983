"""What a campaign ran on."""

import platform
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from polsweep.campaign.execution.placement import Node, Placement
from polsweep.support.memory import memory_limit

_PACKAGES = ("polsweep", "torch", "numba", "numpy", "ray", "optuna", "mlflow")


def describe_machine(placement: Placement, nodes: list[Node], gpus: list[str]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor, cpus = named[1] if named else platform.machine(), sum(node.cpus for node in nodes)
    machine = f"{cpus} × {processor}, {memory_limit() / 2**30:.0f} GiB"
    cluster = f"{len(nodes)} nodes with {cpus} CPUs, driven from a {processor}"
    each_run = f"{placement.workers} worker(s) with {placement.cpus} CPU(s) and {placement.gpus:g} GPU(s) each"
    if placement.group_size > 1:
        each_run += f", shared by up to {placement.group_size} runs"
    return {
        "Last trained": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": ", ".join([f"Python {platform.python_version()}", *(f"{n} {version(n)}" for n in _PACKAGES)]),
        "Hardware": ", ".join([cluster if nodes[1:] else machine, *gpus, platform.system()]),
        "Each run": each_run,
    }
