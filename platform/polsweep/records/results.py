"""The runs of one campaign, or of several side by side, grouped in arms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from polsweep.config.objectives import EACH_EPOCH
from polsweep.errors import InputError
from polsweep.records.manifest import MAIN, Arm, Manifest
from polsweep.records.run_record import Record, read_records
from polsweep.support.storage import Place


@dataclass(frozen=True)
class Results:
    manifest: Manifest
    records: list[Record]

    @classmethod
    def read(cls, campaign: Place) -> Self:
        manifest = Manifest.read(campaign)
        return cls(manifest, read_records(campaign, manifest))

    @property
    def metric(self) -> str:
        """The main metric: `oa`, or `mse` for reconstruction."""
        return EACH_EPOCH[self.manifest.task][0]

    @property
    def margin(self) -> float:
        """The margin of equivalence. By default it is a point of accuracy, and nothing for an error of any scale."""
        return self.manifest.margin or (1.0 if self.metric == "oa" else 0.0)

    @cached_property
    def _by_id(self) -> dict[str, Record]:
        return {record.run_id: record for record in self.records}

    def runs(self, arm: Arm) -> list[Record]:
        return [self._by_id[run_id] for run_id in arm.run_ids if run_id in self._by_id]

    def finished(self, arm: Arm) -> list[Record]:
        return [record for record in self.runs(arm) if record.status == "finished"]

    def whole_seeds(self, arm: Arm) -> dict[int, list[Record]]:
        """Return the runs of each of the arm's seeds that has finished all its folds."""
        by_seed: dict[int, list[Record | None]] = {}
        for run in arm.runs:
            by_seed.setdefault(run.seed, []).append(self._by_id.get(run.run_id))
        finished = {seed: [run for run in runs if run and run.status == "finished"] for seed, runs in by_seed.items()}
        return {seed: runs for seed, runs in finished.items() if len(runs) == len(by_seed[seed])}

    def distinct_arms(self, protocol: str) -> list[Arm]:
        """Return the protocol's tested arms that have a finished seed and repeat no other."""
        arms = (arm for arm in self.manifest.arms if arm.protocol == protocol and arm.tested and not arm.same_as)
        return [arm for arm in arms if self.whole_seeds(arm)]

    def showcase(self, protocol: str = MAIN) -> Record | None:
        """Return the run that pictures show: the base's first finished one, whatever its score."""
        base = self.manifest.bases().get(protocol)
        return next(iter(self.finished(base)), None) if base else None


def side_by_side(campaigns: Sequence[Place]) -> Results:
    """Return several campaigns' arms as one set, without their searches.

    Protocols of the same name, scene and kind of split merge, so that their arms share the first one's base.
    """
    every = [Results.read(campaign) for campaign in campaigns]
    if len({results.manifest.task for results in every}) > 1:
        raise InputError("These campaigns have different tasks, so they cannot be compared. Report each alone.")
    names = [results.manifest.name for results in every]
    labels = (
        names
        if len(set(names)) == len(names)
        else [f"{number}. {path.name}" for number, path in enumerate(campaigns, 1)]
    )
    merged = Manifest(" vs ".join(labels), task=every[0].manifest.task, margin=every[0].manifest.margin)
    merged.complete = all(results.manifest.complete for results in every)
    protocols: dict[str, str] = {}
    records: dict[str, Record] = {}
    for label, results in zip(labels, every, strict=True):
        merged.provenance |= {f"{label}: {key}": value for key, value in results.manifest.provenance.items()}
        for protocol, base in results.manifest.bases().items():
            if not (runs := results.runs(base)):
                continue
            setting = repr([protocol, runs[0].config["labels_digest"], runs[0].settings["split.kind"]])
            shared = protocols.setdefault(setting, f"{label}, {protocol}" if protocols else MAIN)
            for arm in (arm for arm in results.manifest.arms if arm.protocol == protocol and arm.tested):
                twin = next((other.name for other in merged.arms if other.run_ids == arm.run_ids), None)
                if twin and arm.stage == "control":
                    continue
                role = "arm" if arm.role == "base" and shared in merged.bases() else arm.role
                merged.arms.append(replace(arm, name=f"{label}: {arm.name}", role=role, protocol=shared, same_as=twin))
                found = (record for record in results.runs(arm) if record.arm.role != "trial")
                records |= {run.run_id: replace(run, arm=merged.arms[-1]) for run in found if run.run_id not in records}
    return Results(merged, list(records.values()))
