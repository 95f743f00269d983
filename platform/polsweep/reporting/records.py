"""A run with its role: the one view of a campaign folder that tables, MLflow and the display all share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polsweep.dotted import flatten
from polsweep.reporting.manifest import Manifest, TrialRole
from polsweep.training.folder import Epoch, Result, RunFolder


@dataclass(frozen=True)
class Record:
    """`status` is finished, pruned, diverged, failed or, in a campaign that has not ended, unfinished.

    A run with several roles has its last: a trial that became a finalist is of stage `confirm`, and keeps `trial`.
    """

    run_id: str
    stage: str
    arm: str
    trial: int | None
    status: str
    reason: str | None
    config: dict[str, Any]
    history: list[Epoch]
    parameters: int | None
    result: Result | None

    @property
    def seed(self) -> int:
        return self.config["settings"]["seed"]

    @property
    def name(self) -> str:
        return f"trial {self.trial}" if self.stage == "search" else f"{self.arm}, seed {self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """The dotted settings that the run used, without its seed."""
        return {key: value for key, value in flatten(self.config["settings"]).items() if key != "seed"}

    @property
    def metrics(self) -> dict[str, float]:
        """The scores of the kept epoch or, if training has not ended, of the latest. A trial shows no test score."""
        if self.result is not None:
            return {key: value for key, value in self.result.metrics.items() if self.shows(key.partition("_")[0])}
        return {key: value for key, value in (self.history or [{}])[-1].items() if key.startswith("val_")}

    @property
    def costs(self) -> dict[str, float | None]:
        return {
            "epochs": len(self.history),
            "kept_epoch": self.result.kept_epoch if self.result else None,
            "seconds": sum(epoch["seconds"] for epoch in self.history)
            + (self.result.test_seconds if self.result else 0),
            "parameters": self.parameters,
        }

    def shows(self, part: str) -> bool:
        return part != "test" or self.stage != "search"

    def outcome(self) -> str:
        """The status and main scores, in a line for a person."""
        scores = [f"{key[:-3]} OA {self.metrics[key]:.2f}" for key in ("val_oa", "test_oa") if key in self.metrics]
        summary = ", ".join([f"{self.status} after {len(self.history)} epoch(s)", *scores])
        return f"{summary}. {self.reason}" if self.reason else summary


def _read(campaign: Path, run_id: str, stage: str, arm: str, trial: TrialRole | None) -> Record:
    folder = RunFolder(campaign / "runs" / run_id)
    result, reason = folder.result(), folder.failure()
    if result is not None and result.settles(test=stage != "search"):
        status, reason = str(result.status), result.reason
    elif reason is not None:
        status = "failed"
    else:
        status = "pruned" if stage == "search" and trial and trial.state == "pruned" else "unfinished"
    number = trial.number if trial else None
    return Record(
        run_id, stage, arm, number, status, reason, folder.config(), folder.history(), folder.parameters(), result
    )


def roles(manifest: Manifest) -> dict[str, tuple[str, str, TrialRole | None]]:
    """Each run's stage, arm and trial: the arms' runs first, then the other trials."""
    trials = {trial.run_id: trial for trial in manifest.trials}
    found = {run_id: (arm.stage, arm.name, trials.get(run_id)) for arm in manifest.arms for run_id in arm.run_ids}
    return found | {run_id: ("search", "search", trial) for run_id, trial in trials.items() if run_id not in found}


def read_record(campaign: Path, manifest: Manifest, run_id: str) -> Record:
    return _read(campaign, run_id, *roles(manifest)[run_id])


def read_records(campaign: Path, manifest: Manifest, only: set[str] | None = None) -> list[Record]:
    """The runs of the manifest, or `only` some of them. One whose folder was deleted is left out."""
    records = (_read(campaign, key, *role) for key, role in roles(manifest).items() if only is None or key in only)
    return [record for record in records if record.config]
