"""What a campaign ran on."""

import platform
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

from polsweep.campaign.placement import Placement

_PACKAGES = ("polsweep", "torch", "numba", "numpy", "ray", "optuna", "mlflow")


def describe_machine(placement: Placement, cpus: int, gpus: list[str]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return {
        "Last trained": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Versions": ", ".join([f"Python {platform.python_version()}", *(f"{n} {version(n)}" for n in _PACKAGES)]),
        "Hardware": ", ".join(
            [f"{cpus} × {named[1] if named else platform.machine()}", memory, *gpus, platform.system()]
        ),
        "Each run": f"{placement.workers} worker(s) with {placement.cpus} CPU(s) and {placement.gpus:g} GPU(s) each",
    }
