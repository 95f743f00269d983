"""`campaign.json`: the role of each run in a campaign. A run folder that it does not name is in no table."""

import uuid
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from polsweep.errors import InputError
from polsweep.records.migrations import upgrade_manifest
from polsweep.support.storage import Place, read_json, write_json

MANIFEST_FILE = "campaign.json"
BASE, MAIN = "base", "main"
TO_REPEAT = "To repeat it"

Role = Literal["base", "arm", "control", "finalist", "trial"]


def arm_title(name: str, protocol: str) -> str:
    """Return an arm's name with its protocol, unless that is the main one."""
    return name if protocol == MAIN else f"{name} [{protocol}]"


@dataclass(frozen=True)
class Trial:
    """A trial as the search saw it. `state` is open, finished or pruned.

    `scores` has one value for each objective: of the epoch that it kept, or would keep, among its `epochs`.
    """

    number: int
    run_id: str
    point: dict[str, Any]
    state: str = "open"
    scores: list[float] | None = None
    epochs: int = 0


@dataclass(frozen=True)
class ArmRun:
    """One of an arm's runs. Under a split of folds it tests one `fold`, which may be one whole `scene`."""

    run_id: str
    seed: int
    fold: int | None = None
    scene: str | None = None


@dataclass(frozen=True)
class Arm:
    """Runs that differ by seed and fold alone.

    `trials` is the size of the search that tuned these very settings, and 0 if they were inherited or written by hand.
    An arm that is not `tested` has validation scores only. One that turns out to equal an earlier one of its protocol
    names it in `same_as`.
    """

    name: str
    role: Role
    stage: str
    changes: dict[str, Any] = field(default_factory=dict)
    runs: list[ArmRun] = field(default_factory=list)
    protocol: str = MAIN
    same_as: str | None = None
    trials: int = 0
    tested: bool = True

    @property
    def title(self) -> str:
        return arm_title(self.name, self.protocol)

    @property
    def run_ids(self) -> list[str]:
        return [run.run_id for run in self.runs]


@dataclass(frozen=True)
class Choice:
    """Which finalist of a study won, on which seeds, and each finalist's mean of the first objective on them.

    Finalists are named by the run of their trial.
    """

    winner: str
    seeds: list[int]
    means: dict[str, float] = field(default_factory=dict)


@dataclass
class Study:
    """The search for one `arm`, or for the base if that is None. `name` is its folder under `searches/`."""

    name: str
    arm: str | None
    space: dict[str, dict[str, Any]]
    trials: list[Trial] = field(default_factory=list)
    choice: Choice | None = None

    def as_arm(self) -> Arm:
        """Return the arm that the tables list its trials under."""
        return Arm("search" if self.arm is None else f"{self.arm}: search", "trial", "search", tested=False)

    def finalist_name(self, trial: Trial) -> str:
        return f"trial-{trial.number}" if self.arm is None else f"{self.arm}: trial-{trial.number}"


@dataclass
class Manifest:
    """`job` holds the keys that the job set, and `objectives` are those of its searches.

    `margin` is the job's margin of equivalence. `active` has the runs that the latest driver was at when it last wrote.
    """

    name: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    task: str = "pixel"
    job: dict[str, Any] = field(default_factory=dict)
    objectives: list[str] = field(default_factory=list)
    margin: float | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    studies: list[Study] = field(default_factory=list)
    arms: list[Arm] = field(default_factory=list)
    active: list[str] = field(default_factory=list)
    complete: bool = False

    @classmethod
    def read(cls, campaign: Place) -> Self:
        stored = read_json(campaign / MANIFEST_FILE, upgrade_manifest)
        if stored is None:
            raise InputError(f"{campaign} is not a campaign folder: it has no {MANIFEST_FILE}. Give a run's --out.")
        for study in stored["studies"]:
            study["trials"] = [Trial(**trial) for trial in study["trials"]]
            study["choice"] = study["choice"] and Choice(**study["choice"])
        for arm in stored["arms"]:
            arm["runs"] = [ArmRun(**run) for run in arm["runs"]]
        stored["studies"] = [Study(**study) for study in stored["studies"]]
        stored["arms"] = [Arm(**arm) for arm in stored["arms"]]
        return cls(**stored)

    def write(self, campaign: Place) -> None:
        # Not `asdict`, whose deep copies would slow down a search of many trials.
        studies = [
            vars(study) | {"trials": list(map(vars, study.trials)), "choice": study.choice and vars(study.choice)}
            for study in self.studies
        ]
        arms = [vars(arm) | {"runs": list(map(vars, arm.runs))} for arm in self.arms]
        write_json(campaign / MANIFEST_FILE, vars(self) | {"studies": studies, "arms": arms})

    def bases(self) -> dict[str, Arm]:
        """Return each protocol's base. While finalists compete, there is none."""
        return {arm.protocol: arm for arm in self.arms if arm.role == "base"}

    def tuned_arm(self, study: Study) -> str:
        """Return what the tables call the arm that a study searched for."""
        if study.arm is not None:
            return study.arm
        return base.name if (base := self.bases().get(MAIN)) else BASE
