"""What a trial costs beyond its training."""

import time

import numpy as np
import psutil

import polsweep
from benchmarks.measure import Bench, Cost, cost_of_command

_TINY = {
    "data": {"simulate": {"height": 72, "width": 72, "classes": 3, "field_size": 10}, "patch_size": 4},
    "split": {"kind": "blocks", "train": 0.01, "val": 0.01, "test": 0.05},
    "model": {"layer": "conv", "block": "plain", "blocks": 1, "domain": "real"},
    "train": {"epochs": 1},
}


def _search(bench: Bench, trials: int, resources: dict[str, int]) -> tuple[float, Cost, list[tuple[int, float]]]:
    """Wall seconds for each trial after the first that are not training, and the driver's MiB as trials go by."""
    search = {"trials": trials, "finalists": 1, "space": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}}
    memory, looked = [], [0.0]

    def watch(driver: psutil.Process) -> None:
        if time.monotonic() - looked[0] > 0.5:
            looked[0], started = time.monotonic(), len(list(bench.scratch.glob("tiny/searches/*/*.json")))
            memory.append((started, driver.memory_info().rss / 2**20))

    cost = cost_of_command(bench.job("tiny", _TINY | {"search": search, "resources": resources}), watch)
    tables = polsweep.read_tables(bench.scratch / "tiny")
    runs = tables.runs.dropna(subset="trial").sort_values("trial")
    first, last = (
        (tables.folder / "runs" / run_id / "result.json").stat().st_mtime for run_id in runs["run_id"].iloc[[0, -1]]
    )
    return (last - first - runs["seconds"].iloc[1:].sum()) / (trials - 1), cost, memory


def trials(bench: Bench) -> None:
    count = 2000 if bench.large else 500
    overhead, cost, memory = _search(bench, count, {"parallel": 1, "cpus": 1})
    bench.say(f"{count} trials, one at a time: {overhead:.3f} s each beyond training; all {cost}", overhead <= 0.5)
    # By then MLflow has been imported.
    started, mib = np.array([sample for sample in memory if count // 4 <= sample[0] < count]).T
    growth = 1024 * np.polyfit(started, mib, 1)[0]
    line = f"the driver holds {mib[0]:.0f} MiB at trial {started[0]:.0f} and {mib[-1]:.0f} at {started[-1]:.0f}"
    bench.say(f"{line}: {growth:.0f} KiB a trial", mib[-1] < 1.1 * mib[0])


def _stock_seconds(count: int) -> float:
    """A trainer for each trial. It has our rendezvous, to stay on loopback, and no cleaner, which would stall it."""
    from polsweep.campaign.execution.ddp import RendezvousConfig
    from polsweep.campaign.execution.ray_session import local_ray, ray, scratch_folder, without_placement_group_cleaner

    def one_step() -> None:
        import torch

        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))(torch.ones(2, 4)).sum().backward()

    with local_ray(2):
        started = time.perf_counter()
        for _ in range(count):
            trainer = ray.train.torch.TorchTrainer(
                one_step,
                torch_config=RendezvousConfig(backend="gloo"),
                scaling_config=ray.train.ScalingConfig(num_workers=2),
                run_config=ray.train.RunConfig(storage_path=str(scratch_folder())),
            )
            without_placement_group_cleaner(trainer).fit()
        return (time.perf_counter() - started) / count


def ddp(bench: Bench) -> None:
    (overhead, cost, _), stock = _search(bench, 100 if bench.large else 20, {"workers": 2}), _stock_seconds(2)
    line = f"two workers: {overhead:.3f} s a trial beyond training; all {cost} | a trainer for each {stock:.1f} s"
    bench.say(f"{line} | {stock / overhead:.0f}×", overhead <= 2)
