"""A run's folder: the truth from which MLflow and the tables are derived."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from polsweep.storage import read_json, replacing, write_json

Epoch = dict[str, float]


@dataclass(frozen=True)
class Result:
    """How training ended. `confusion` holds a matrix for each part scored so far, "val" and "test"."""

    status: Literal["finished", "diverged"]
    reason: str | None = None
    kept_epoch: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    confusion: dict[str, list[list[int]]] = field(default_factory=dict)
    test_seconds: float = 0.0

    def settles(self, test: bool) -> bool:
        """Whether nothing is left to do for a run that must, or need not, be tested."""
        return self.status == "diverged" or not test or "test" in self.confusion


class RunFolder:
    """`result.json` is written last and commits the run. A failure is kept apart, and cleared by the next attempt."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_file = path / "model.pt"
        self.resume_file = path / "resume.pt"
        self.predictions_file = path / "predictions.npz"

    def config(self) -> dict[str, Any]:
        return read_json(self.path / "config.json") or {}

    def write_config(self, config: dict[str, Any]) -> None:
        write_json(self.path / "config.json", config)

    def history(self) -> list[Epoch]:
        return (read_json(self.path / "history.json") or {}).get("epochs", [])

    def parameters(self) -> int | None:
        return (read_json(self.path / "history.json") or {}).get("parameters")

    def write_history(self, epochs: list[Epoch], parameters: int) -> None:
        write_json(self.path / "history.json", {"parameters": parameters, "epochs": epochs})

    def result(self) -> Result | None:
        stored = read_json(self.path / "result.json")
        return Result(**stored) if stored else None

    def commit(self, result: Result) -> None:
        write_json(self.path / "result.json", asdict(result))
        self.resume_file.unlink(missing_ok=True)

    def failure(self) -> str | None:
        return (read_json(self.path / "failure.json") or {}).get("reason")

    def write_failure(self, reason: str, details: str) -> None:
        write_json(self.path / "failure.json", {"reason": reason, "details": details.splitlines()})

    def clear_failure(self) -> None:
        (self.path / "failure.json").unlink(missing_ok=True)

    def write_predictions(self, items: np.ndarray, predicted: np.ndarray) -> None:
        with replacing(self.predictions_file) as file:
            np.savez_compressed(file, items=items, predicted=predicted)
