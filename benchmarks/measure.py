"""Time and peak memory, of a function in this process or of a command."""

import ctypes
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

POLSWEEP = Path(sys.executable).with_name("polsweep")


@dataclass
class Bench:
    """What a suite is given. `scratch` is an empty folder."""

    scratch: Path
    large: bool
    device: str
    polsartools: str | None
    missed: int = 0

    def say(self, line: str, meets_goal: bool = True) -> None:
        print(line + "   MISSED" * (not meets_goal), flush=True)
        self.missed += not meets_goal

    def job(self, name: str, content: dict[str, Any]) -> list[Any]:
        """The command that runs it, in the folder `name`."""
        (self.scratch / f"{name}.yaml").write_text(json.dumps(content))
        return [POLSWEEP, "run", self.scratch / f"{name}.yaml", "--out", self.scratch / name]


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float

    def __str__(self) -> str:
        time = f"{self.seconds:6.2f} s " if self.seconds >= 1 else f"{1000 * self.seconds:6.1f} ms"
        return f"{time} {self.mib:6.0f} MiB"

    def beside(self, name: str, other: "Cost") -> str:
        return f"{self} | {name} {other} | {other.seconds / self.seconds:.2f}×"


def _resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def cost_of(work: Callable[[], object], device: str = "cpu", repeats: int = 3) -> Cost:
    """The best time after a warm-up, and the most memory that it takes beyond what was held before."""
    work()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, times = _resident_mib("VmRSS"), []
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
    while len(times) < repeats or sum(times) < 0.2:
        started = time.perf_counter()
        work()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return Cost(
        min(times), _resident_mib("VmHWM") - before if device == "cpu" else torch.cuda.max_memory_allocated() / 2**20
    )


def cost_of_command(
    command: Sequence[Any], watch: Callable[[psutil.Process], None] | None = None, status: int = 0, **environment: Any
) -> Cost:
    """Its wall time, and the peak of its processes' summed resident memory, in which shared pages count for each."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL if status else None
    )
    looked = 0.0
    while process.poll() is None:
        elapsed = time.perf_counter() - started
        with suppress(psutil.Error):
            if elapsed - looked > min(elapsed / 10, 1):
                looked, family = elapsed, [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            if watch:
                watch(process)
        time.sleep(min(0.002 + elapsed / 200, 0.05))
    if process.returncode != status:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, peak / 2**20)
