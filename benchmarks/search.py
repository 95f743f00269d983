"""How soon the default search reaches the best validation score of a full-length random search."""

import math
from statistics import median
from typing import Any

import polsweep
from benchmarks.measure import Bench
from polsweep.support.dotted import assign

_REPEATS, _TRIALS = 10, 30
_SMALL_KAN = {
    "data.patch_size": 8,
    "split.train": 0.002,
    "model": {"name": "cv-cpkan", "domain": "real", "block": "plain"},
    "train.batch_size": 64,
    "search.space": {
        "model.grid_size": {"low": 3, "high": 10},
        "model.grid_range": {"low": 1, "high": 3},
        "model.kernel_size": [1, 3, 5],
        "train.lr": {"low": 5e-4, "high": 2e-2, "log": True},
        "train.weight_decay": {"low": 1e-3, "high": 1, "log": True},
    },
}


def _timeline(bench: Bench, name: str, job: dict[str, Any], **search: Any) -> list[tuple[float, float]]:
    """For each trial in order, the wall seconds since the first began, and its score if it trained to its end."""
    search = job.get("search", {}) | {"finalists": 1, **search}
    tables = polsweep.run(job | {"search": search}, out=bench.scratch / name, quiet=True)
    ends = [(tables.folder / "runs" / run_id / "history.json").stat().st_mtime for run_id in tables.trials["run_id"]]
    first = tables.epochs[tables.epochs["run_id"] == tables.trials["run_id"][0]]
    scores = tables.trials["val_oa"].where(tables.trials["status"] == "finished", -math.inf)
    return [(end - ends[0] + first["seconds"].sum(), score) for end, score in zip(ends, scores, strict=True)]


def search(bench: Bench) -> None:
    _compare(bench, {})


def search_kan(bench: Bench) -> None:
    _compare(bench, _SMALL_KAN)


def _compare(bench: Bench, changes: dict[str, Any]) -> None:
    job: dict[str, Any] = {
        "data": {"name": "san-francisco" if bench.large else "flevoland"},
        "split": {"kind": "blocks", "train": 0.0025 if bench.large else 0.005, "test": 0.001},
        "model": "mlp",
        "train": {"epochs": 27},
        "resources": {"parallel": 1, "cpus": 1},
    }
    job, shares = assign(job, changes), []
    for seed in range(1, _REPEATS + 1):
        random = _timeline(bench, f"random-{seed}", job, trials=_TRIALS, seed=seed, sampler="random", prune=False)
        whole, best = random[-1][0], max(score for _, score in random)
        # Enough trials for well over a quarter of that time.
        ours = _timeline(bench, f"default-{seed}", job, trials=70, seed=seed)
        reached = next((seconds for seconds, score in ours if score >= best), math.inf)
        in_time = max(score for seconds, score in ours if seconds <= whole / 4)
        shares.append(reached / whole)
        matched = f"matches it after {shares[-1]:.0%}" if reached < math.inf else "does not match it"
        bench.say(
            f"seed {seed}: random finds {best:.2f} in {whole:.0f} s | the default has {in_time:.2f} after a quarter of "
            f"that, and {matched} (it ran for {ours[-1][0] / whole:.0%})"
        )
    bench.say(f"median: {median(shares):.0%} of the time", median(shares) <= 0.25)
