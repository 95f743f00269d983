"""The time, memory and disk that a whole campaign will take, as `polsweep run --dry-run` prints them."""

import json
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch

from polsweep.campaign.execution.faults import Fault
from polsweep.campaign.execution.placement import Node, Placement, available_cpus, least_placement, place
from polsweep.campaign.outline import INDENT
from polsweep.campaign.runner import Campaign
from polsweep.campaign.search import first_rung, watched_metric
from polsweep.campaign.timing import Rates, control_seconds, measure_rates
from polsweep.job.changes import Changes
from polsweep.job.search_plan import SearchPlan
from polsweep.job.space import Dimension
from polsweep.records.manifest import BASE, MAIN, arm_title
from polsweep.support.memory import memory_limit
from polsweep.support.phrases import byte_size, counted, duration
from polsweep.training.experience import experience_bytes
from polsweep.training.spec import RunSpec, layout_of
from polsweep.training.workers import prepare_process

_POINTS = 4  # of a search's space, which stand for all its trials
_MOST_TIMED = 16  # Further settings borrow the rates of their model.
_OF_A_STEP = ("batch_size", "precision", "flips")
# What no step shows was measured on whole campaigns: see docs/jobs.md.
_START_AND_REPORT_SECONDS, _RUN_OVERHEAD_SECONDS, _PROBED_ITEMS = 30, 0.3, 600
_RAY_BYTES, _WORKER_BYTES = 400e6, 450e6
_REPORT_BYTES, _PICTURED_ARM_BYTES, _RUN_BYTES, _EPOCH_BYTES, _PROBE_BYTES = 5e6, 1.5e6, 25e3, 2.5e3, 50e3


@dataclass
class Estimate:
    """What a campaign's runs add up to. `seconds` has the time of one worker for each search, arm and control."""

    seconds: dict[str, float] = field(default_factory=dict)
    longest_run: float = 0
    step_bytes: float = 0
    model_bytes: float = 0
    disk_bytes: float = 0


class Estimator:
    """Adds up the runs that a campaign has yet to do. Without a search, those that its folder holds are left out."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._plan = campaign, campaign.plan
        self._rates: dict[str, Rates] = {}
        self._rates_by_model: dict[str, Rates] = {}
        self._counted: set[str] = set()
        self._total = Estimate()

    def estimate(self) -> Estimate:
        plan = self._plan
        for search in plan.searches.values():
            self._add_search(search)
        for (protocol, name), specs in self._campaign.specs.items():
            if specs[0].settings.control:
                self._add_control(specs)
            else:
                self._add_arm(protocol, None if name == BASE else name, specs)
        return self._total

    def _rates_of(self, spec: RunSpec) -> Rates:
        """Return the run's rates. Settings that differ only in what costs nothing, such as `lr`, are timed once."""
        used = spec.settings.used()
        of_step = {key: value for key, value in used.get("train", {}).items() if key in _OF_A_STEP}
        sizes = [round(math.log(1 + len(items), 4)) for items in (spec.split.val, spec.split.test)]
        key, model = json.dumps([used["model"], used["data"], of_step, sizes]), used["model"]["name"]
        if key not in self._rates:
            if len(self._rates) >= _MOST_TIMED and model in self._rates_by_model:
                return self._rates_by_model[model]
            self._rates[key] = self._rates_by_model[model] = measure_rates(spec)
        return self._rates[key]

    def _add_runs(self, title: str, spec: RunSpec, count: float, rates: Rates, epochs: float | None = None) -> None:
        """Add `count` runs like this one. With `epochs` they are trials, which stop after so many on average."""
        total, train, split = self._total, spec.settings.schedule, spec.split
        epochs = min(epochs or math.inf, train.all_epochs)
        workers = self._plan.job.resources.workers
        training = min(epochs * rates.epoch_seconds(spec) / workers, 60 * (train.max_minutes or math.inf))
        seconds = rates.start + training + rates.finish + rates.val_item * len(split.val) + _RUN_OVERHEAD_SECONDS
        # A guess takes a forward pass, which is a third of a training step.
        seconds += train.stage(math.ceil(epochs)).round * spec.draw_count * rates.train_item / 3 / workers
        size = _RUN_BYTES + _EPOCH_BYTES * epochs + rates.model_bytes * min(epochs / train.all_epochs, 1)
        if spec.test:
            # The probes of the report pass some items through the model one by one, at a third of a training step.
            probed = min(len(split.test), _PROBED_ITEMS) * rates.train_item / 3 if spec.settings.task == "pixel" else 0
            seconds += rates.test_item * len(split.test) / workers + probed
            size += _PROBE_BYTES + _prediction_bytes(spec)
        total.seconds[title] = total.seconds.get(title, 0) + count * seconds
        total.disk_bytes += count * size
        total.longest_run = max(total.longest_run, seconds if count else 0)
        total.step_bytes = max(total.step_bytes, rates.step_bytes)
        total.model_bytes = max(total.model_bytes, rates.model_bytes)

    def _add_search(self, search: SearchPlan) -> None:
        plan, points = self._plan, _sample_points(search)
        assert plan.job.search is not None
        confirmed = plan.finalists if plan.finalists > 1 else 0
        for point in points:
            trial = self._campaign.factory.make(plan.settings(point, search.arm, plan.job.search.seed), test=False)
            tested = self._tested(point, search.arm, MAIN)
            rates = self._rates_of(tested)
            self._add_runs("searches", trial, plan.trials / len(points), rates, self._trial_epochs(trial))
            # Without folds the finalists are tested, and the winner's runs are counted with its arm.
            finalist, count = (trial, confirmed) if tested.split.fold else (tested, max(confirmed - 1, 0))
            self._add_runs("searches", finalist, count * len(plan.confirming_seeds) / len(points), rates)

    def _trial_epochs(self, trial: RunSpec) -> float:
        """Return a trial's mean number of epochs, if ASHA meets the trials in a random order of merit."""
        job, epochs = self._plan.job, trial.settings.train.all_epochs
        assert job.search is not None
        if not (job.search.prune and watched_metric(job)):
            return epochs
        going, done, rung, total = float(self._plan.trials), 0, first_rung(job, epochs), 0.0
        while rung < epochs:
            total += going * (rung - done)
            # The n-th trial to reach a rung goes on if it is among the best so far: a share of them, and at least one.
            going = sum(
                min(going - n + 1, 1) * max(n // job.search.reduction, 1) / n for n in range(1, math.ceil(going) + 1)
            )
            done, rung = rung, rung * job.search.reduction
        return (total + going * (epochs - done)) / self._plan.trials

    def _tested(self, point: Changes, arm: str | None, protocol: str) -> RunSpec:
        return self._campaign.factory.make(self._plan.runs(point, arm, self._plan.seeds[:1], protocol)[0])

    def _left(self, specs: list[RunSpec]) -> list[RunSpec]:
        """Return the runs that are neither done nor those of an arm that was counted before."""
        left = [spec for spec in specs if spec.run_id not in self._counted and not spec.is_settled()]
        self._counted |= {spec.run_id for spec in specs}
        return left

    def _add_arm(self, protocol: str, arm: str | None, specs: list[RunSpec]) -> None:
        title = arm_title(arm or self._plan.job.base_under(protocol), protocol)
        self._total.disk_bytes += _PICTURED_ARM_BYTES
        if search := self._plan.search_of(arm):
            points = _sample_points(search)
            # An arm that only inherits the search's choice is timed at fewer points, to save time.
            points = points if search.arm == arm else points[:2]
            candidates = [self._tested(point, arm, protocol) for point in points]
            for spec in candidates:
                if spec.run_id not in self._counted:
                    self._add_runs(title, spec, len(specs) / len(points), self._rates_of(spec))
            self._counted |= {spec.run_id for spec in candidates}
        elif left := self._left(specs):
            rates = self._rates_of(left[0])
            for spec in left:
                self._add_runs(title, spec, 1, rates)

    def _add_control(self, specs: list[RunSpec]) -> None:
        total = self._total
        total.disk_bytes += _PICTURED_ARM_BYTES
        if left := self._left(specs):
            seconds = control_seconds(left[0]) + _RUN_OVERHEAD_SECONDS
            total.seconds["controls"] = total.seconds.get("controls", 0) + len(left) * seconds
            total.disk_bytes += len(left) * (_RUN_BYTES + _prediction_bytes(left[0]))


def _prediction_bytes(spec: RunSpec) -> float:
    """Return the size of a classifier's compressed test predictions, and of the experience that is stored with it."""
    if not spec.data.classes:
        return 0
    return 1.7 * len(layout_of(spec.settings, spec.data).units(spec.split.test)) + experience_bytes(spec)


def _sample_points(search: SearchPlan) -> list[Changes]:
    """Return a few points that cover each key's range evenly. Every two in a row lie opposite each other."""
    generator = np.random.default_rng(0)
    middles = (np.arange(_POINTS // 2) + 0.5) / _POINTS
    quantiles = {}
    for key in search.space:
        firsts = np.where(generator.random(len(middles)) < 0.5, middles, 1 - middles)
        quantiles[key] = [share for first in generator.permutation(firsts) for share in (first, 1 - first)]

    def value(key: str, dimension: Dimension, place: int) -> Any:
        share = float(quantiles[key][place])
        if dimension.choices is not None:
            return dimension.choices[int(share * len(dimension.choices))]
        low, high = dimension.low, dimension.last
        assert low is not None and high is not None
        found = low * (high / low) ** share if dimension.log else low + share * (high - low)
        if step := dimension.step or (1 if key in search.whole_keys else None):
            found = low + step * round((found - low) / step)
        return int(found) if key in search.whole_keys else found

    return [search.point(partial(value, place=place)) for place in range(_POINTS)]


def _placement(campaign: Campaign, is_on_cluster: bool) -> tuple[Placement, int]:
    """Return what each worker gets, and how many runs go at once. Of a cluster nothing is known."""
    plan = campaign.plan
    nodes = [Node(available_cpus(), plan.job.resources.workers if plan.job.resources.gpus else 0)]
    if is_on_cluster:
        return least_placement(plan, nodes), 1
    placement = place(plan, nodes)
    return placement, placement.parallel_runs(nodes)


def estimate_lines(campaign: Campaign, is_on_cluster: bool = False) -> list[str]:
    """Return the estimate as further lines of the plan. It starts no Ray, and writes nothing into the campaign."""
    placement, parallel = _placement(campaign, is_on_cluster)
    driver_bytes = psutil.Process().memory_info().rss
    threads = torch.get_num_threads()
    prepare_process(min(placement.cpus, available_cpus()))
    try:
        estimate = Estimator(campaign).estimate()
    except Exception as error:  # A real run would fail alone, and so the job is not refused for it.
        return [f"Time     unknown, because a timed step failed. {Fault.of(error).reason}"]
    finally:
        torch.set_num_threads(threads)
    if not estimate.seconds:
        return ["Time     only the report is left to write"]

    work = sum(estimate.seconds.values())
    seconds = _START_AND_REPORT_SECONDS + max(work / parallel, estimate.longest_run)
    where = f"with {counted(parallel, 'run')} at once on this machine's CPUs, if they are otherwise idle"
    if is_on_cluster:
        where = "one run after another on CPUs like this machine's; a cluster divides that"
    largest = sorted(estimate.seconds.items(), key=lambda item: -item[1])[:4]
    lines = [f"Time     about {duration(seconds)}, {where}"]
    lines.append(f"{INDENT}of that, " + ", ".join(f"{name} {share / work:.0%}" for name, share in largest))
    lines += [f"{INDENT}{note}" for note in _notes(campaign)]

    scenes = {id(spec.data): spec.data for specs in campaign.specs.values() for spec in specs}.values()
    shared = sum(array.nbytes for data in scenes for array in vars(data).values() if isinstance(array, np.ndarray))
    workers = parallel * placement.workers
    memory = driver_bytes + _RAY_BYTES + shared + workers * _WORKER_BYTES + parallel * 2 * estimate.step_bytes
    lines.append(f"Memory   about {byte_size(memory)}, of this machine's {byte_size(memory_limit())}")
    # A run in progress keeps two checkpoints, each with the weights twice and the optimiser's two moments.
    kept, checkpoints = _REPORT_BYTES + estimate.disk_bytes, parallel * 8 * estimate.model_bytes
    return [*lines, f"Disk     about {byte_size(kept)}, and {byte_size(checkpoints)} more for the runs in progress"]


def _notes(campaign: Campaign) -> list[str]:
    """Return what may make the campaign take another time than the estimate."""
    plan, notes = campaign.plan, []
    if plan.searches:
        notes.append("the searches' choices may change that, and what they have done before is not taken off")
    if plan.most_seeds > len(plan.seeds):
        notes.append(f"that is for {counted(len(plan.seeds), 'seed')}; compare.precision may add more")
    if any(settings.train.patience for settings in plan.variants):
        notes.append("train.patience may end runs sooner")
    if plan.job.resources.gpus or (plan.job.resources.gpus is None and torch.cuda.is_available()):
        notes.append("the runs will use GPUs, which are not timed here")
    return notes
