"""`campaign.json`: the role of each run in a campaign. A run folder that it does not name is in no table."""

import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from polsweep.errors import InputError
from polsweep.storage import read_json, write_json

MANIFEST_FILE = "campaign.json"
BASE = "base"


@dataclass(frozen=True)
class TrialRole:
    """A trial as the search saw it. `state` is open, finished or pruned; `score` is from its `epochs`-th epoch or,
    if finished, its kept one."""

    number: int
    run_id: str
    point: dict[str, Any]
    state: str = "open"
    score: float | None = None
    epochs: int = 0


@dataclass(frozen=True)
class Arm:
    """Runs that differ by seed alone. An arm that turns out to equal an earlier one names it, and has no runs."""

    name: str
    stage: str
    changes: dict[str, Any]
    run_ids: list[str]
    same_as: str | None = None


@dataclass(frozen=True)
class Choice:
    """Which finalist won, on which seeds. Finalists are named by the run of their trial."""

    winner: str
    finalists: list[str]
    seeds: list[int]


@dataclass
class Manifest:
    name: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    command: str = ""
    job: dict[str, Any] = field(default_factory=dict)
    trials: list[TrialRole] = field(default_factory=list)
    arms: list[Arm] = field(default_factory=list)
    choice: Choice | None = None
    complete: bool = False

    @classmethod
    def read(cls, campaign: Path) -> Self:
        stored = read_json(campaign / MANIFEST_FILE)
        if stored is None:
            raise InputError(f"{campaign} is not a campaign folder: it has no {MANIFEST_FILE}. Give a run's --out.")
        roles: dict[str, Any] = {
            "trials": [TrialRole(**trial) for trial in stored["trials"]],
            "arms": [Arm(**arm) for arm in stored["arms"]],
            "choice": stored["choice"] and Choice(**stored["choice"]),
        }
        return cls(**stored | roles)

    def write(self, campaign: Path) -> None:
        write_json(campaign / MANIFEST_FILE, asdict(self))
