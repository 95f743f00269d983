"""`campaign.json`: the role of each run in a campaign. A run folder that it does not name is in no table."""

import re
import uuid
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from polsweep.errors import InputError
from polsweep.support.storage import Place, read_json, write_json

MANIFEST_FILE = "campaign.json"
BASE, MAIN = "base", "main"
TO_REPEAT = "To repeat it"


def arm_title(name: str, protocol: str) -> str:
    """An arm's name with its protocol, unless that is the main one."""
    return name if protocol == MAIN else f"{name} [{protocol}]"


@dataclass(frozen=True)
class TrialRole:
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
class Arm:
    """Runs that differ by seed alone. The first arm of a `protocol` is its base.

    An arm that turns out to equal an earlier one of its protocol names it in `same_as`.
    """

    name: str
    stage: str
    changes: dict[str, Any]
    run_ids: list[str]
    protocol: str = MAIN
    same_as: str | None = None

    @property
    def title(self) -> str:
        return arm_title(self.name, self.protocol)

    @property
    def is_finalist(self) -> bool:
        """Of a search, and not chosen as the base. In a comparison, its campaign's name comes first."""
        return self.stage == "confirm" and bool(re.search(r"(^|: )trial-\d+$", self.name))


@dataclass(frozen=True)
class Choice:
    """Which finalist of a study won, on which seeds. Finalists are named by the run of their trial."""

    winner: str
    study: str
    finalists: list[str]
    seeds: list[int]


@dataclass
class Manifest:
    """`job` holds the keys that the job set; `objectives` and `space` are its search's, with defaults filled in.

    `active` has the runs that the latest driver was at when it last wrote.
    """

    name: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    task: str = "pixel"
    job: dict[str, Any] = field(default_factory=dict)
    objectives: list[str] = field(default_factory=list)
    space: dict[str, dict[str, Any]] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
    trials: list[TrialRole] = field(default_factory=list)
    arms: list[Arm] = field(default_factory=list)
    choice: Choice | None = None
    active: list[str] = field(default_factory=list)
    complete: bool = False

    @classmethod
    def read(cls, campaign: Place) -> Self:
        stored = read_json(campaign / MANIFEST_FILE)
        if stored is None:
            raise InputError(f"{campaign} is not a campaign folder: it has no {MANIFEST_FILE}. Give a run's --out.")
        roles: dict[str, Any] = {
            "trials": [TrialRole(**trial) for trial in stored["trials"]],
            "arms": [Arm(**arm) for arm in stored["arms"]],
            "choice": stored["choice"] and Choice(**stored["choice"]),
        }
        return cls(**stored | roles)

    def write(self, campaign: Place) -> None:
        roles = {"trials": list(map(vars, self.trials)), "arms": list(map(vars, self.arms))}
        write_json(campaign / MANIFEST_FILE, vars(self) | roles | {"choice": self.choice and asdict(self.choice)})

    def bases(self) -> dict[str, Arm]:
        """Each protocol's base. While finalists compete, there is none."""
        first = {arm.protocol: arm for arm in reversed(self.arms)}
        return {
            name: first[name]
            for name in dict.fromkeys(arm.protocol for arm in self.arms)
            if first[name].stage != "control" and not first[name].is_finalist
        }
