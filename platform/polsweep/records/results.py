"""The runs of one campaign, or of several side by side, grouped in arms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from polsweep.config.objectives import EACH_EPOCH
from polsweep.errors import InputError
from polsweep.records.manifest import BASE, MAIN, Arm, Manifest
from polsweep.records.run_record import Record, read_records
from polsweep.support.storage import Place


@dataclass(frozen=True)
class Results:
    """A manifest with its runs. Where campaigns are combined, `sources` has the original of each arm, by its title."""

    manifest: Manifest
    records: list[Record]
    sources: dict[str, Arm] = field(default_factory=dict)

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

    def source(self, arm: Arm) -> Arm:
        """Return the arm as its own campaign knows it."""
        return self.sources.get(arm.title, arm)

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
        """Return the base's first finished run, whatever its score."""
        base = self.manifest.bases().get(protocol)
        return next(iter(self.finished(base)), None) if base else None


def side_by_side(campaigns: Sequence[Place]) -> Results:
    """Return several campaigns' arms as one set, without their searches.

    Protocols of the same name, scene and kind of split merge, so that their arms share the first one's base.
    """
    campaigns = list(dict.fromkeys(campaigns))
    every = [Results.read(campaign) for campaign in campaigns]
    if len({results.manifest.task for results in every}) > 1:
        raise InputError("These campaigns have different tasks, so they cannot be compared. Report each alone.")
    labels = _labels([results.manifest.name for results in every], campaigns)
    merged = Manifest(" vs ".join(labels), task=every[0].manifest.task, margin=every[0].manifest.margin)
    merged.complete = all(results.manifest.complete for results in every)
    protocols: dict[str, str] = {}
    records: dict[str, Record] = {}
    sources: dict[str, Arm] = {}
    for label, results in zip(labels, every, strict=True):
        merged.provenance |= {f"{label}: {key}": value for key, value in results.manifest.provenance.items()}
        for protocol, base in results.manifest.bases().items():
            if not (runs := results.runs(base)):
                continue
            setting = repr([protocol, runs[0].config["labels_digest"], runs[0].settings["split.kind"]])
            if setting not in protocols:
                names = [protocol, label] if protocol == MAIN else [protocol]
                protocols[setting] = _first_free(names, f"{label}, {protocol}", protocols.values())
            for arm in results.manifest.arms:
                if arm.protocol != protocol or arm.role == "finalist":
                    continue
                if entry := _merged_arm(merged, arm, label, protocols[setting]):
                    merged.arms.append(entry)
                    sources[entry.title] = arm
                    records |= {
                        run.run_id: replace(run, arm=entry) for run in results.runs(arm) if run.run_id not in records
                    }
    return Results(merged, list(records.values()), sources)


def _labels(job_names: list[str], campaigns: list[Place]) -> list[str]:
    """Return what tells the campaigns apart: their jobs' names, their folders' names, or else their whole paths."""
    folders, parents = [path.name for path in campaigns], [path.parent.name for path in campaigns]
    for names in (job_names, folders, parents):
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in campaigns]


def _first_free(names: list[str], last_resort: str, taken: Collection[str]) -> str:
    return next((name for name in names if name not in taken), last_resort)


def _merged_arm(merged: Manifest, arm: Arm, label: str, protocol: str) -> Arm | None:
    """Return a campaign's arm as the combined report lists it, or None for a control that is there already.

    An unnamed base goes by its campaign's `label`, and a control by its own name, as long as those are free.
    """
    if arm.role == "control" and any(set(arm.run_ids) <= set(other.run_ids) for other in merged.arms):
        return None
    twin = next((other.name for other in merged.arms if other.run_ids == arm.run_ids), None)
    short_names = [arm.name] if arm.role == "control" else [label] if arm.name == BASE else []
    name = _first_free(
        short_names, f"{label}: {arm.name}", [each.name for each in merged.arms if each.protocol == protocol]
    )
    role = "arm" if arm.role == "base" and protocol in merged.bases() else arm.role
    return replace(arm, name=name, role=role, protocol=protocol, same_as=twin)
