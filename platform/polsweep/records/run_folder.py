"""A run's folder: the truth from which MLflow and the tables are derived."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from polsweep.records import migrations
from polsweep.records.metrics import Evaluation
from polsweep.support.storage import Place, read_arrays, read_json, write_arrays, write_bytes, write_json

if TYPE_CHECKING:
    from polsweep.data.sampling.layouts import Geography

Epoch = dict[str, float]
# Every file that polsweep writes into a run's folder, apart from `code/`. `polsweep clean` removes no other.
OWN_FILES = (
    *("result.json", "model.pt", "test.npz", "maps.npz", "history.json", "resume-even.pt", "resume-odd.pt"),
    *("workers.json", "failure.json", "config.json"),
)
_PROGRESS_FILES = {"history.json", "result.json", "failure.json"}


# Test units are tallied by their distance to training data, in bins that start at these numbers of pixels.
DISTANCE_BINS = (0, 2, 3, 5, 9, 13, 17, 25, 33, 49, 65, 129)


def _tally(groups: np.ndarray, scores: np.ndarray) -> dict[str, list[float]]:
    names, members = np.unique(groups, return_inverse=True)
    return {
        "group": names.tolist(),
        "count": np.bincount(members).tolist(),
        "sum": np.bincount(members, scores).tolist(),
    }


def training_totals(epochs: list[Epoch], parameters: int | None) -> dict[str, float]:
    """Return what a history adds up to, or nothing if there is none. A result keeps these too."""
    if parameters is None:
        return {}
    seconds = sum(epoch["seconds"] for epoch in epochs)
    return {"epochs": len(epochs), "training_seconds": seconds, "parameters": parameters}


@dataclass(frozen=True)
class Result:
    """How training ended, and the scores of each part so far.

    `confusion` maps "val" and "test" to their matrices by name. `by_cell`, `by_distance` and `by_scene` tally the test
    units' scores: for each group its name, its count and its sum. `trained_with` names the code, the device and
    how it computed.
    """

    status: Literal["finished", "diverged"]
    reason: str | None = None
    kept_epoch: int | None = None
    cut_short: bool = False
    tested: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    confusion: dict[str, dict[str, list[list[int]]]] = field(default_factory=dict)
    by_cell: dict[str, list[float]] | None = None
    by_distance: dict[str, list[float]] | None = None
    trained_with: dict[str, str] = field(default_factory=dict)
    by_scene: dict[str, list[float]] | None = None

    def settles(self, test: bool) -> bool:
        """Return whether nothing is left to do for a run that must, or need not, be tested."""
        return self.status == "diverged" or not test or self.tested

    def scored(self, part: str, evaluation: Evaluation, geography: "Geography") -> Self:
        result = replace(
            self,
            metrics=self.metrics | {f"{part}_{name}": value for name, value in evaluation.metrics.items()},
            confusion=self.confusion | {part: {name: cells.tolist() for name, cells in evaluation.confusions.items()}},
        )
        if part != "test":
            return result
        result = replace(result, tested=True, by_cell=_tally(geography.cells, evaluation.unit_scores))
        if geography.scenes is not None:
            result = replace(result, by_scene=_tally(geography.scenes, evaluation.unit_scores))
        if geography.to_train is None:
            return result
        bins = np.take(DISTANCE_BINS, np.digitize(geography.to_train, DISTANCE_BINS) - 1)
        return replace(result, by_distance=_tally(bins, evaluation.unit_scores))

    def with_costs(self, **costs: float) -> Self:
        return replace(self, costs=self.costs | costs)


class RunFolder:
    """`result.json` is written last and commits the run. A failure is kept apart, and cleared by the next attempt."""

    def __init__(self, path: Place) -> None:
        self.path = path
        self.model_file = path / "model.pt"
        self.maps_file = path / "maps.npz"
        # Epochs alternate between them, so that a damaged one costs one epoch.
        self.resume_files = path / "resume-even.pt", path / "resume-odd.pt"

    def file_names(self) -> set[str]:
        try:
            return {file.name for file in self.path.iterdir()}
        except FileNotFoundError:
            return set()

    def last_progress(self) -> float | None:
        """Return when the run last wrote an epoch, a result or a failure, in seconds since 1970, if it has."""
        if isinstance(self.path, Path):
            times = [(self.path / name).stat().st_mtime for name in self.file_names() & _PROGRESS_FILES]
        else:
            times = [written.timestamp() for name, written in self.path.modified().items() if name in _PROGRESS_FILES]
        return max(times, default=None)

    def refresh(self) -> None:
        """NFS may hide a file that another node has just written, until its folder is listed."""
        if isinstance(self.path, Path):
            self.file_names()

    def write_sources(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            write_bytes(self.path / "code" / name, text.encode())

    def config(self) -> dict[str, Any]:
        return read_json(self.path / "config.json", migrations.upgrade_config) or {}

    def write_config(self, config: dict[str, Any]) -> None:
        write_json(self.path / "config.json", config)

    def training(self) -> tuple[list[Epoch], int | None]:
        """Return the epochs so far, and the model's number of real parameters."""
        stored = read_json(self.path / "history.json") or {}
        return stored.get("epochs", []), stored.get("parameters")

    def objectives(self) -> dict[str, float] | None:
        """Return all that a search may optimise, if training has finished."""
        result = self.result()
        if result is None or result.status != "finished":
            return None
        totals = training_totals(*self.training()) | result.costs
        names = {"parameters": "parameters", "seconds": "training_seconds"}
        return result.metrics | {name: totals[key] for name, key in names.items() if key in totals}

    def write_history(self, epochs: list[Epoch], parameters: int) -> None:
        write_json(self.path / "history.json", {"parameters": parameters, "epochs": epochs})

    def result(self) -> Result | None:
        stored = read_json(self.path / "result.json", migrations.upgrade_result)
        return Result(**stored) if stored else None

    def commit(self, result: Result) -> None:
        write_json(self.path / "result.json", vars(result))

    def prune_checkpoints(self) -> None:
        """Remove all that only resuming needs, and the drafts that killed writers left."""
        for name in self.file_names():
            if name.startswith(("resume-", ".resume-", ".model.pt.", ".test.npz.")):
                (self.path / name).unlink(missing_ok=True)

    def workers(self) -> list[dict[str, Any]]:
        """Return the node and the GPUs of each worker of the latest attempt."""
        return (read_json(self.path / "workers.json", migrations.upgrade_workers) or {}).get("workers", [])

    def write_workers(self, workers: list[dict[str, Any]]) -> None:
        write_json(self.path / "workers.json", {"workers": workers})

    def failure(self) -> str | None:
        return (read_json(self.path / "failure.json") or {}).get("reason")

    def write_failure(self, reason: str, details: str) -> None:
        write_json(self.path / "failure.json", {"reason": reason, "details": details.splitlines()})

    def clear_failure(self) -> None:
        (self.path / "failure.json").unlink(missing_ok=True)

    def write_maps(self, maps: dict[str, Any]) -> None:
        write_arrays(self.maps_file, maps)

    def maps(self) -> dict[str, np.ndarray]:
        return read_arrays(self.maps_file)

    def write_arrays(self, arrays: dict[str, Any]) -> None:
        write_arrays(self.path / "test.npz", arrays)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the test's predictions, and what the report draws."""
        return read_arrays(self.path / "test.npz")
