"""A run with its role: the one view of a campaign folder that tables, MLflow and the display all share."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from polsweep.config.settings import CONTROLS
from polsweep.records.manifest import Arm, Manifest, Trial
from polsweep.records.run_folder import Epoch, Result, RunFolder, training_totals
from polsweep.support.dotted import flatten
from polsweep.support.phrases import counted
from polsweep.support.storage import Place

_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Record:
    """`status` is finished, pruned, diverged, failed or, in a campaign that has not ended, unfinished.

    A run with several roles has its first in the manifest's arms: a trial that became a finalist is of stage
    `confirm`, and keeps its `trial` number.
    """

    folder: RunFolder
    arm: Arm
    trial: int | None
    status: str
    reason: str | None
    config: dict[str, Any]
    history: list[Epoch]
    parameters: int | None
    result: Result | None

    @property
    def run_id(self) -> str:
        return self.folder.path.name

    @property
    def seed(self) -> int:
        return self.config["settings"]["seed"]

    @property
    def fold(self) -> int | None:
        return self.config["settings"].get("fold")

    @property
    def name(self) -> str:
        if self.arm.role == "trial":
            return f"{self.arm.name.removesuffix('search')}trial {self.trial}"
        name = f"{self.arm.title}, seed {self.seed}"
        return name if self.fold is None else f"{name}, fold {self.fold}"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The dotted settings that the run used, without its seed and its fold."""
        return {key: value for key, value in flatten(self.config["settings"]).items() if key not in ("seed", "fold")}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The scores of the kept epoch or, if training has not ended, of the latest. A trial shows no test score."""
        if self.result is not None:
            return {key: value for key, value in self.result.metrics.items() if self.shows(key.partition("_")[0])}
        latest: Epoch = self.history[-1] if self.history else {}
        return {key: value for key, value in latest.items() if key.startswith("val_")}

    @property
    def has_lost_history(self) -> bool:
        """Whether the run trained, and its `history.json` has been deleted since."""
        has_trained = self.result is not None or self.status == "pruned"
        return has_trained and self.parameters is None and self.config["settings"]["model"]["name"] not in CONTROLS

    @property
    def costs(self) -> dict[str, float | None]:
        """The run's costs. Those that only a lost history held are None."""
        found: dict[str, Any] = {} if self.has_lost_history else {"epochs": 0, "training_seconds": 0}
        found |= training_totals(self.history, self.parameters) | (self.result.costs if self.result else {})
        training, evaluation = found.pop("training_seconds", None), found.pop("evaluation_seconds", 0)
        return {
            "epochs": None,
            "kept_epoch": self.result.kept_epoch if self.result else None,
            "seconds": None if training is None else training + evaluation,
            "parameters": None,
            **found,
        }

    @property
    def trained_with(self) -> dict[str, str]:
        return self.result.trained_with if self.result else {}

    @property
    def cut_short(self) -> bool:
        return bool(self.result and self.result.cut_short)

    @property
    def subsampled(self) -> bool:
        """Whether it is tested on a seeded sample of the test data."""
        return not self.settings.keys().isdisjoint(["split.test", "split.scale"])

    @property
    def is_self_trained(self) -> bool:
        return "train.self_training.rounds" in self.settings

    def shows(self, part: str) -> bool:
        return part != "test" or self.arm.tested

    def headline(self) -> list[str]:
        """Return the main scores, as text."""
        forms = {"val_oa": "val OA {:.2f}", "test_oa": "test OA {:.2f}"}
        forms |= {"val_mse": "val MSE {:.3g}", "test_mse": "test MSE {:.3g}"}
        return [form.format(self.metrics[key]) for key, form in forms.items() if key in self.metrics]

    def outcome(self, status: str | None = None) -> str:
        """Return the status and main scores, in a line for a person."""
        count = self.costs["epochs"]
        epochs = f" after {counted(int(count), 'epoch')}" if count else ""
        summary = ", ".join([(status or self.status) + epochs, *self.headline()])
        return f"{summary}. {self.reason}" if self.reason else summary


def _read(campaign: Place, run_id: str, arm: Arm, trial: Trial | None) -> Record:
    folder = RunFolder(campaign / "runs" / run_id)
    result, reason = folder.result(), folder.failure()
    if result is not None and result.settles(arm.tested):
        status, reason = str(result.status), result.reason
    elif reason is not None:
        status = "failed"
    else:
        status = "pruned" if arm.role == "trial" and trial and trial.state == "pruned" else "unfinished"
    number, (history, parameters) = trial.number if trial else None, folder.training()
    return Record(folder, arm, number, status, reason, folder.config(), history, parameters, result)


def read_records(campaign: Place, manifest: Manifest, only: set[str] | None = None) -> list[Record]:
    """Return the arms' runs and then the other trials, or `only` some of them. A deleted run is left out."""
    trials = {trial.run_id: trial for study in reversed(manifest.studies) for trial in study.trials}
    arms: dict[str, Arm] = {}
    for arm in manifest.arms:
        arms |= {run_id: arm for run_id in arm.run_ids if run_id not in arms}
    for study in manifest.studies:
        searching = study.as_arm()
        arms |= {trial.run_id: searching for trial in study.trials if trial.run_id not in arms}
    wanted = [key for key in arms if only is None or key in only]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        each = map if isinstance(campaign, Path) else pool.map
        records = each(lambda key: _read(campaign, key, arms[key], trials.get(key)), wanted)
        return [record for record in records if record.config]
