"""The order in which arms are shown, and which arm and run are the best."""

import math
from dataclasses import dataclass
from functools import cached_property

from polsweep.config.objectives import sign
from polsweep.records.manifest import MAIN, Arm
from polsweep.records.results import Results
from polsweep.records.run_record import Record
from polsweep.reporting.analysis.ranks import ArmKey, arm_ranks


@dataclass(frozen=True)
class Leaderboard:
    """A campaign's arms and controls by rank. Finalists belong to the search, and are not on it."""

    results: Results

    @cached_property
    def _ranks(self) -> dict[ArmKey, int]:
        return arm_ranks(self.results)

    @cached_property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(arm.protocol for arm in self.results.manifest.arms if arm.role != "finalist"))

    def rank(self, arm: Arm) -> int | None:
        return self._ranks.get((arm.protocol, arm.name))

    def arms(self, protocol: str | None = None) -> list[Arm]:
        """Return the arms and controls of one protocol, or of each in turn. Those without a rank come last."""
        if protocol is None:
            return [arm for each in self.protocols for arm in self.arms(each)]
        arms = [arm for arm in self.results.manifest.arms if arm.protocol == protocol and arm.role != "finalist"]
        return sorted(arms, key=lambda arm: self.rank(arm) or math.inf)

    def scored(self, protocol: str = MAIN) -> list[Arm]:
        """Return those of the protocol's arms and controls that have a finished seed and repeat no other."""
        return [arm for arm in self.arms(protocol) if not arm.same_as and self.results.whole_seeds(arm)]

    def winner(self, protocol: str = MAIN) -> Arm | None:
        """Return the best ranked arm that is no control. While none has a rank, the base stands in if it has scores."""
        for arm in self.scored(protocol):
            if arm.role == "base" or (arm.role == "arm" and self.rank(arm)):
                return arm
        return None


def best_validated_run(results: Results, arm: Arm) -> Record | None:
    """Return the arm's finished run with the best validation score, or None if no run has one."""
    metric = f"val_{results.metric}"
    runs = [run for run in results.finished(arm) if metric in run.metrics]
    return max(runs, key=lambda run: sign(metric) * run.metrics[metric], default=None)
