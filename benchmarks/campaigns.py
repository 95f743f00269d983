"""Whole commands: start-up, the demo, the training rate through `polsweep run`, and the cost of compiling."""

import os
import sys
import time
from typing import Any

import torch

import polsweep
from benchmarks.measure import POLSWEEP, Bench, cost_of_command
from polsweep.records.run_folder import RunFolder
from polsweep.training.optimizer import adamw


def start_up(bench: Bench) -> None:
    def best(command: list[Any], status: int = 0) -> Any:
        return min((cost_of_command(command, status=status) for _ in range(5)), key=lambda cost: cost.seconds)

    python = best([sys.executable, "-c", "import typer"])
    cases = [
        ("--help", ["--help"], 0, 0.3),
        ("a misspelt key", ["run", "quickstart", "train.epoch=3"], 2, 1),
        ("an arm that cannot run", ["run", "cpkan-table-1", "ablate.arms.vit.model.depth=0"], 2, 1),
        ("a space that cannot run", ["run", "full-search", "search.space.model.kernel_size.choices=[3,4]"], 2, 1),
    ]
    for name, words, status, goal in cases:
        ours = best([POLSWEEP, *words], status)
        bench.say(f"{name:24} {ours} | importing typer {python}", ours.seconds <= goal)


def _cold_and_warm(bench: Bench, job: dict[str, Any]) -> list[Any]:
    return [
        cost_of_command(bench.job(name, job), NUMBA_CACHE_DIR=bench.scratch / "kernels") for name in ("cold", "warm")
    ]


def demo(bench: Bench) -> None:
    cold, warm = _cold_and_warm(bench, {"extends": "quickstart"})
    bench.say(f"quickstart from an empty cache {cold} | compiled {warm}", cold.seconds < 180)


def compiling(bench: Bench) -> None:
    """Random points without pruning, so that both searches train the same."""
    space = {"model.grid_size": {"low": 3, "high": 10}, "model.kernel_size": [1, 3, 5], "data.patch_size": [8, 12, 16]}
    space |= {"model.width": {"low": 2, "high": 8}, "model.blocks": [1, 2]}
    job = {"data": {"name": "flevoland"}, "split": {"kind": "blocks", "train": 0.005, "val": 0.002, "test": 0.01}}
    job |= {"search": {"space": space, "trials": 30, "finalists": 1, "sampler": "random", "prune": False}}
    cold, warm = _cold_and_warm(bench, job | {"train": {"epochs": 30 if bench.large else 4}})
    share = 1 - warm.seconds / cold.seconds
    bench.say(f"30 trials over shapes from an empty cache {cold} | compiled {warm} | {share:.1%} more", share < 0.1)


def _campaign_rate(bench: Bench, name: str, cores: int, seeds: int) -> tuple[float, Any]:
    """Patches a second on the wall clock, from each run's second epoch to its last."""
    job = {
        "data": {"name": "flevoland"},
        "split": {"kind": "blocks", "train": 0.04 if bench.large else 0.01, "val": 0, "test": 0.001},
    }
    job |= {"train": {"epochs": 8}, "seeds": list(range(seeds))}
    ends: dict[str, dict[int, float]] = {}

    def watch(_: Any) -> None:
        for file in (bench.scratch / name).glob("runs/*/history.json"):
            ends.setdefault(file.parent.name, {}).setdefault(len(RunFolder(file.parent).training()[0]), time.time())

    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    cost = cost_of_command(["taskset", "-c", cpus, *bench.job(name, job)], watch)
    items = polsweep.read_tables(bench.scratch / name).leakage["train_items"][0]
    rates = [items * 6 / (times[8] - times[2]) for times in ends.values()]
    return sum(rates), cost


def _bare_rate() -> float:
    """Sustained, as a campaign's is, over about as many steps."""
    model = polsweep.create_model("cv-cpkan", in_channels=6, num_classes=15)
    z, optimizer, ends = torch.randn(32, 6, 16, 16, dtype=torch.complex64), adamw(model, 0.01), []
    for _ in range(210):
        optimizer.zero_grad()
        model(z).abs().square().mean().backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return 200 * len(z) / (ends[-1] - ends[9])


def loop(bench: Bench) -> None:
    before, (one, cost), after = _bare_rate(), _campaign_rate(bench, "one", cores=1, seeds=1), _bare_rate()
    bare = (before + after) / 2
    line = f"one core {one:.0f}/s, {cost.mib:.0f} MiB | the bare model {before:.0f}/s before, {after:.0f}/s after"
    bench.say(f"{line} | {one / bare:.0%}", one >= 0.9 * bare)
    for seeds in (2, 1):
        two, cost = _campaign_rate(bench, f"two-{seeds}", cores=2, seeds=seeds)
        bench.say(
            f"two cores, {seeds} run(s) {two:.0f}/s, {cost.mib:.0f} MiB | {two / one:.2f}× one core", two >= 1.7 * one
        )
