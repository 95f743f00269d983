"""What a campaign does next: search, then confirm the finalists, then ablate the winner. It knows nothing of Ray."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import count
from statistics import fmean
from typing import TYPE_CHECKING

from polsweep.campaign.rescoring import TrainedRuns
from polsweep.campaign.specs import SpecFactory
from polsweep.config.objectives import sign
from polsweep.job.changes import Changes
from polsweep.job.plan import Plan
from polsweep.records.manifest import MAIN, Arm, ArmRun, Choice, Manifest, Role, Study, Trial
from polsweep.records.results import Results
from polsweep.records.run_folder import RunFolder
from polsweep.records.run_record import read_records
from polsweep.support.storage import Place
from polsweep.training.spec import RunSpec

if TYPE_CHECKING:
    from polsweep.campaign.search import Search

# The settings that each search chose, by the arm that it was for. The base is the arm None.
Winners = dict[str | None, Changes]


class Scheduler:
    """An executor takes runs with `next_group`, and gives each back with `release` once it has ended or paused.

    The stages are a generator, which fills the `queue` and yields whenever it has to wait for runs.
    """

    def __init__(self, plan: Plan, factory: SpecFactory, manifest: Manifest, campaign: Place) -> None:
        self.plan, self.manifest = plan, manifest
        self._factory, self._campaign, self._trained = factory, campaign, TrainedRuns(campaign)
        self.active: dict[str, RunSpec] = {}
        self.queue: deque[RunSpec] = deque()
        self._queued: set[str] = set()
        self._searches = self._open_searches()
        manifest.studies = [
            Study(
                search.name, arm, {key: each.model_dump(mode="json") for key, each in plan.searches[arm].space.items()}
            )
            for arm, search in self._searches.items()
        ]
        manifest.arms, manifest.complete = [], False
        self._stages = self._run_stages()

    @property
    def finished(self) -> bool:
        return self.manifest.complete

    @property
    def trials_left(self) -> int:
        return sum(search.trials_left for search in set(self._searches.values()))

    def has_work(self) -> bool:
        """Return whether a run is ready to start. If none is, the campaign is finished or waits for active runs."""
        if self._first_ready() is None:
            next(self._stages, None)
        return self._first_ready() is not None

    def next_group(self, size: int = 1) -> list[RunSpec]:
        """Return up to `size` runs for one worker to advance together."""
        group: list[RunSpec] = []
        while len(group) < size and self.has_work():
            spec = self.queue[place := self._first_ready() or 0]
            del self.queue[place]
            self._trained.start_from_twin(spec)
            self.active[spec.run_id] = spec
            group.append(spec)
        if group:
            self._save()
        return group

    def release(self, run_id: str) -> None:
        spec = self.active.pop(run_id)
        for search in set(self._searches.values()):
            search.release(spec)
        # On one of the job's seeds, a pruned trial may yet go on as a finalist.
        if not spec.test and self._trial_states(run_id) == {"pruned"} and spec.settings.seed not in self.plan.seeds:
            spec.folder.prune_checkpoints()
        self._save()

    def is_paused(self, run_id: str) -> bool:
        """Return whether the run is a trial that waits to go on."""
        if run_id in self.active or "open" not in self._trial_states(run_id):
            return False
        return not RunFolder(self._campaign / "runs" / run_id).failure()

    def _open_searches(self) -> dict[str | None, "Search"]:
        if not self.plan.searches:
            return {}
        from polsweep.campaign.search import Search

        opened = {
            arm: Search(self.plan, each, self._factory, self._campaign) for arm, each in self.plan.searches.items()
        }
        # Arms with the same changes share one search.
        by_name = {search.name: search for search in opened.values()}
        return {arm: by_name[search.name] for arm, search in opened.items()}

    def _trial_states(self, run_id: str) -> set[str]:
        return {search.trials[run_id].state for search in self._searches.values() if run_id in search.trials}

    def _first_ready(self) -> int | None:
        # Two searches may want the same trial, and then take turns.
        return next((place for place, spec in enumerate(self.queue) if spec.run_id not in self.active), None)

    def _run_stages(self) -> Iterator[None]:
        yield from self._search()
        winners = yield from self._confirm()
        finalists, seeds = list(self.manifest.arms), list(self.plan.seeds)
        while True:
            self.manifest.arms = list(finalists)
            for protocol in self.plan.protocols:
                self._add_protocol(protocol, winners, seeds)
            yield from self._wait()
            if len(seeds) >= self.plan.most_seeds or self._is_precise_enough():
                break
            seeds.append(next(seed for seed in count() if seed not in seeds))
        self._remove_checkpoints_of_pruned_trials()
        self.manifest.complete = True
        self._save()

    def _is_precise_enough(self) -> bool:
        from polsweep.reporting.analysis.effects import needs_more_seeds

        results = Results(self.manifest, read_records(self._campaign, self.manifest))
        return not needs_more_seeds(results, self.plan.job.compare.precision or math.inf)

    def _wait(self) -> Iterator[None]:
        while self.queue or self.active:
            yield

    def _search(self) -> Iterator[None]:
        """Hand out one trial at a time, so that each is proposed with all the results so far."""
        searches = list(dict.fromkeys(self._searches.values()))
        while True:
            if spec := next(filter(None, (search.next_trial() for search in searches)), None):
                self._factory.prepare_folder(spec)
                self.queue.append(spec)
                if spec.run_id in self.active:
                    continue
            elif not (self.queue or self.active):
                return
            yield

    def _confirm(self) -> Generator[None, None, Winners]:
        """Choose among each search's finalists. The choice follows from the job alone, whatever came before."""
        seeds, contests = self.plan.confirming_seeds, []
        for study in self.manifest.studies:
            finalists = self._searches[study.arm].finalists()
            runs = {trial.run_id: self._add_finalist(study, trial) for trial in finalists} if finalists[1:] else {}
            contests.append((study, {trial.run_id: trial for trial in finalists}, runs))
        yield from self._wait()

        winners: Winners = {}
        for study, trials, runs in contests:
            best, means = self._best(runs) if runs else (next(iter(trials), None), {})
            if best is not None:
                study.choice = Choice(best, list(seeds), means)
                winners[study.arm] = trials[best].point
        return winners

    def _add_finalist(self, study: Study, trial: Trial) -> list[RunSpec]:
        plan = self.plan
        settings = [plan.settings(trial.point, study.arm, seed) for seed in plan.confirming_seeds]
        # Under folds a finalist trains once a seed, as its trial did, and only the winner goes on to be tested.
        specs = [self._factory.make(each, test=each.split.kind != "folds") for each in settings]
        changes = plan.arms.get(study.arm or "", {}) | trial.point
        self._add_arm(Arm(study.finalist_name(trial), "finalist", "confirm", changes, trials=plan.trials), specs)
        return specs

    def _best(self, finalists: dict[str, list[RunSpec]]) -> tuple[str | None, dict[str, float]]:
        """Return the finalist with the best mean of those with the most finished seeds, and each finalist's mean."""
        objective, counts, means = self.plan.job.objectives[0], {}, {}
        for name, specs in finalists.items():
            measured = [spec.folder.objectives() or {} for spec in specs]
            if scores := [found[objective] for found in measured if objective in found]:
                counts[name], means[name] = len(scores), fmean(scores)
        return max(means, key=lambda name: (counts[name], sign(objective) * means[name]), default=None), means

    def _add_protocol(self, protocol: str, winners: Winners, seeds: list[int]) -> None:
        plan = self.plan
        for arm in [None, *plan.arms]:
            search = plan.search_of(arm)
            if search is not None and search.arm not in winners:
                continue
            point = winners[search.arm] if search else {}
            is_tuned = arm in self._searches
            role: Role = "base" if arm is None else "arm"
            entry = Arm(
                arm or plan.job.base_under(protocol),
                role,
                "confirm" if is_tuned and protocol == MAIN else "ablate",
                plan.arms.get(arm or "", {}) | (point if is_tuned else {}),
                protocol=protocol,
                trials=plan.trials if is_tuned else 0,
            )
            specs = [self._factory.make(each) for each in plan.runs(point, arm, seeds, protocol)]
            self._add_arm(entry, specs)
            if arm is None:
                self._factory.write_maps(specs[0])
        for control in plan.controls(protocol):
            specs = [self._factory.make(each) for each in plan.runs({}, control, seeds, protocol)]
            self._add_arm(Arm(control, "control", "control", protocol=protocol), specs)

    def _add_arm(self, arm: Arm, specs: list[RunSpec]) -> None:
        """Enter the arm in the manifest, and queue those of its runs that are not done."""
        runs = [ArmRun(spec.run_id, spec.settings.seed, spec.split.fold, spec.split.scene) for spec in specs]
        # An arm that equals a finalist takes over the runs that they share, which are mostly all of the finalist's.
        arms = []
        for other in self.manifest.arms:
            if other.role != "finalist":
                arms.append(other)
            elif left := [run for run in other.runs if run not in runs]:
                arms.append(replace(other, runs=left))
        twins = (other.name for other in arms if other.runs == runs and other.protocol == arm.protocol)
        place = 0 if (arm.role, arm.protocol) == ("base", MAIN) else len(arms)
        arms.insert(place, replace(arm, runs=runs, same_as=next(twins, None), tested=specs[0].test))
        self.manifest.arms = arms
        for spec in specs:
            if spec.run_id not in self._queued:
                self._queued.add(spec.run_id)
                self._factory.prepare_folder(spec)
                if not spec.is_settled():
                    self.queue.append(spec)

    def _remove_checkpoints_of_pruned_trials(self) -> None:
        if self.plan.job.search is None or self.plan.job.search.seed not in self.plan.seeds:
            return
        for search in self._searches.values():
            for run_id in search.trials.keys() - self._queued:
                if self._trial_states(run_id) == {"pruned"}:
                    RunFolder(self._campaign / "runs" / run_id).prune_checkpoints()

    def _save(self) -> None:
        for study in self.manifest.studies:
            study.trials = list(self._searches[study.arm].trials.values())
        self.manifest.active = list(self.active)
        self.manifest.write(self._campaign)
