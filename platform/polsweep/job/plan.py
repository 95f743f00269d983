"""From a job to the settings of its runs, checked as far as that is possible without reading data."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

from polsweep.config.settings import CONTROLS, Recipe, RunSettings, with_defaults
from polsweep.errors import InputError, suggest
from polsweep.job.changes import SECTIONS, Changes, apply_changes, explained
from polsweep.job.schema import MAX_RUNS, Job
from polsweep.job.space import Dimension
from polsweep.records.manifest import BASE, MAIN, arm_title
from polsweep.support.dotted import flatten

_FEWEST_SCALED_SEEDS, _FEWEST_SCALED_TRIALS = 2, 4
_CONFIRMING_SEEDS = 3


def _listed(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


class Plan:
    def __init__(self, job: Job) -> None:
        self.job, self.arms = job, job.ablate.expand()
        self.space = job.search.space if job.search else {}
        self.seeds = job.seeds[: max(math.ceil(job.scale * len(job.seeds)), _FEWEST_SCALED_SEEDS)]
        # Further seeds then sharpen the ablation without moving its base.
        self.confirming_seeds = tuple(sorted(self.seeds)[:_CONFIRMING_SEEDS])
        trials = job.search.trials if job.search else 0
        self.trials = min(max(math.ceil(job.scale * trials), _FEWEST_SCALED_TRIALS), trials)
        self.finalists = min(job.search.finalists, self.trials) if job.search else 1
        self.protocols: dict[str, Changes] = {MAIN: {}} | job.protocols
        self.most_arms = self.finalists - 1 + len(self.protocols) * (1 + len(self.arms))
        # Controls take a second, so they count neither against the limit nor for a share of the machine.
        beaten = self.finalists - 1
        self.most_runs = self.trials + (self.most_arms - beaten) * len(self.seeds) + beaten * len(self.confirming_seeds)
        if self.most_runs > MAX_RUNS:
            raise InputError(f"The job plans {self.most_runs:,} runs; the limit is {MAX_RUNS:,}. Split it in several.")
        self._written = {key: value for key, value in job.written().items() if key in Recipe.model_fields}
        self._base_keys = flatten(job.model_dump(include=set(Recipe.model_fields)))
        self.base = self._variant({}, None)
        self.whole_keys: set[str] = set()
        self._check_conditions()
        corners = {repr(point): point for point in self._corners()}
        variants = [self._variant(point, None, scale=False) for point in corners.values()]
        self._check_space(list(zip(corners.values(), variants, strict=True)))
        self.trial_variants = list(variants)
        by_code = {repr(each.references): point for point, each in zip(corners.values(), variants, strict=True)}
        self.code_points = list(by_code.values())
        # Patch size and filter add up to the footprint, so they are tried together under every arm and protocol.
        self.data_points = list(self._data_points())
        points = [point for point in corners.values() if self._is_single(point)] + self.data_points
        self.extreme_points = points
        variants += [self._variant(*each) for each in product(points, [None, *self.arms], self.protocols)]
        self.variants = list(variants)
        variants += [each.model_copy(update={"control": name}) for each in variants for name in each.controls]
        self._check_published()
        self._set_buffer([variant for variant in variants if variant.split.kind == "blocks"])

    def point(self, choose: Callable[[str, Dimension], Any]) -> Changes:
        """A point of the space: what `choose` gives for each key whose condition holds, in the order written."""
        chosen: Changes = {}
        for key, dimension in self.space.items():
            if dimension.applies(self._base_keys | chosen):
                chosen[key] = choose(key, dimension)
        return chosen

    def settings(self, point: Changes, arm: str | None, seed: int, protocol: str = MAIN) -> RunSettings:
        """The job's settings at a `point` of the space, under a `protocol`, with an `arm`'s changes or as a control."""
        control = arm if arm in CONTROLS else None
        settings = self._variant(point, None if control else arm, protocol)
        return settings.model_copy(update={"seed": seed, "control": control}).buffered(self.buffer)

    def controls(self, protocol: str) -> tuple[str, ...]:
        return self._variant({}, None, protocol).controls

    def _variant(self, point: Changes, arm: str | None, protocol: str = MAIN, scale: bool = True) -> RunSettings:
        """Simpler variants are checked first, so an error belongs to the last step that this one takes."""
        changes = {} if arm is None else self.arms[arm]
        model = point.get("model.name", self.job.model["name"])
        if changes.get("model.name", model) != model:
            point = {}  # What a search found for one model says nothing of another.
        where = f"search.space allows {_listed(point)}, which cannot run"
        if arm is not None or protocol != MAIN:
            where = f"The protocol '{protocol}'" if arm is None else f"The arm '{arm}'"
            where += " cannot run" + f" if the search picks {_listed(point)}" * bool(point)
        tree = self._written
        for step in filter(None, [point, self.protocols[protocol], changes]):
            for key in step:
                if not key.startswith(SECTIONS):
                    known = [name for name in self._base_keys if "." in name]
                    raise InputError(
                        f"{where}: '{key}' is not a key of data, split, model or train. {suggest(key, known)}"
                    )
            tree = apply_changes(tree, step)
        with explained(where):
            settings = RunSettings.model_validate(with_defaults(tree, self.job.defaults))
        return settings.scaled(self.job.scale) if scale else settings

    def _check_published(self) -> None:
        titles = [
            arm_title(arm, protocol)
            for protocol in self.protocols
            for arm in [BASE, self.job.base_under(protocol), *self.arms]
        ]
        published = self.job.published
        if published and not set(published.arms) & set(titles):
            raise InputError(f"published.arms names no arm of the job. {suggest(published.arms[0], titles)}")

    def _corners(self) -> Iterator[Changes]:
        """The job's own settings, then the extremes of each key and of each pair of keys, with their conditions."""
        yield {}
        for keys in [*combinations(self.space, 1), *combinations(self.space, 2)]:
            for values in product(*(self.space[key].probes() for key in keys)):
                wanted = dict(zip(keys, values, strict=True))
                for key in reversed(self.space):
                    if key in wanted:
                        needs = self.space[key].when.items()
                        wanted = {other: allowed[0] for other, allowed in needs if other in self.space} | wanted
                point = self.point(lambda key, _, wanted=wanted: wanted.get(key, self._base_keys.get(key)))  # type: ignore[misc]
                yield {key: value for key, value in point.items() if key in wanted}

    def _data_points(self) -> Iterator[Changes]:
        keys = [key for key in self.space if key.startswith("data.")]
        for values in product(*(self.space[key].probes() for key in keys)) if keys else ():
            yield dict(zip(keys, values, strict=True))

    def _is_single(self, point: Changes) -> bool:
        conditions = {other for key in point for other in self.space[key].when}
        return len(point.keys() - conditions) <= 1

    def _check_conditions(self) -> None:
        order = list(self.space)
        for key, dimension in self.space.items():
            for other in dimension.when:
                if other in order[order.index(key) :]:
                    raise InputError(f"search.space: {key} depends on {other}, so list {other} before it.")
                if other not in order and other not in self._base_keys:
                    raise InputError(f"search.space: {key} depends on '{other}'. {suggest(other, self._base_keys)}")

    def _check_space(self, corners: list[tuple[Changes, RunSettings]]) -> None:
        """Refuse a key that changes no run, and find the ranges of whole numbers."""
        for key, dimension in self.space.items():
            outcomes: dict[str, set[str]] = {}
            is_whole = dimension.choices is None
            for point, settings in corners:
                if key in point:
                    others = repr({other: value for other, value in point.items() if other != key})
                    outcomes.setdefault(others, set()).add(repr(settings.used()))
                    is_whole &= isinstance(flatten(settings.model_dump()).get(key), int)
            if not any(len(distinct) > 1 for distinct in outcomes.values()):
                cause = "with this job's other settings it changes no run" if outcomes else "its 'when' never holds"
                raise InputError(f"search.space: {key} reaches nothing: {cause}. Remove it, or change those.")
            if is_whole:
                self.whole_keys.add(key)
                self._check_whole_range(key, dimension, next(point for point, _ in corners if key in point))

    def _check_whole_range(self, key: str, dimension: Dimension, context: Changes) -> None:
        # The second value shows a range that holds impossible values between its ends, such as even kernels.
        assert dimension.low is not None
        self._variant(context | {key: dimension.low + (dimension.step or 1)}, None)

    def _set_buffer(self, variants: list[RunSettings]) -> None:
        self.buffer = max((variant.reach for variant in variants), default=0)
        for variant in variants:
            if variant.split.buffer is not None and variant.split.buffer < self.buffer:
                raise InputError(
                    f"split.buffer is {variant.split.buffer}, but patches and filters in this job overlap up to "
                    f"{self.buffer} pixels apart, so test data would leak. Raise it, or leave it out."
                )
