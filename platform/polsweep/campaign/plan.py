"""From a job to the settings of its runs, checked as far as that is possible without reading data."""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

from polsweep.campaign.job import MAX_RUNS, Changes, Job, with_changes
from polsweep.campaign.space import Dimension
from polsweep.dotted import flatten
from polsweep.errors import InputError, suggest
from polsweep.reporting.manifest import MAIN
from polsweep.training.settings import RunSettings


def _listed(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


class Plan:
    def __init__(self, job: Job) -> None:
        self.job, self.arms = job, job.ablate.expand()
        self.space = job.search.space if job.search else {}
        self.trials = job.search.trials if job.search else 0
        self.finalists = min(job.search.finalists, self.trials) if job.search else 1
        self.protocols: dict[str, Changes] = {MAIN: {}} | job.protocols
        self.most_arms = self.finalists - 1 + len(self.protocols) * (1 + len(self.arms))
        # Controls take a second, so they count neither against the limit nor for a share of the machine.
        self.most_runs = self.trials + self.most_arms * len(job.seeds)
        if self.most_runs > MAX_RUNS:
            raise InputError(f"The job plans {self.most_runs:,} runs; the limit is {MAX_RUNS:,}. Split it in several.")
        self._base = job.base()
        self._base_keys = flatten(self._base.model_dump())
        self.whole_keys: set[str] = set()
        self._check_conditions()
        corners = {repr(point): point for point in self._corners()}
        variants = [self._variant(point, None) for point in corners.values()]
        self._check_space(list(zip(corners.values(), variants, strict=True)))
        # Patch size and filter add up to the footprint, so they are tried together under every arm and protocol.
        self.data_points = list(self._data_points())
        points = [point for point in corners.values() if self._is_single(point)] + self.data_points
        variants += [self._variant(*each) for each in product(points, [None, *self.arms], self.protocols)]
        variants += [each.model_copy(update={"control": name}) for each in variants for name in job.controls]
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
        control = arm if arm in self.job.controls else None
        settings = self._variant(point, None if control else arm, protocol)
        return settings.model_copy(update={"seed": seed, "control": control}).buffered(self.buffer)

    def _variant(self, point: Changes, arm: str | None, protocol: str = MAIN) -> RunSettings:
        settings = with_changes(self._base, point, f"search.space allows {_listed(point)}, which cannot run")
        if protocol != MAIN:
            settings = with_changes(settings, self.protocols[protocol], f"The protocol '{protocol}' cannot run")
        if arm is None:
            return settings
        where = f"The arm '{arm}' cannot run" + (f" if the search picks {_listed(point)}" if point else "")
        return with_changes(settings, self.arms[arm], where)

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
            for point, settings in corners:
                if key in point:
                    others = repr({other: value for other, value in point.items() if other != key})
                    outcomes.setdefault(others, set()).add(repr(settings.used()))
                    if dimension.choices is None and isinstance(flatten(settings.model_dump()).get(key), int):
                        self.whole_keys.add(key)
            if not any(len(distinct) > 1 for distinct in outcomes.values()):
                cause = "with this job's other settings it changes no run" if outcomes else "its 'when' never holds"
                raise InputError(f"search.space: {key} reaches nothing: {cause}. Remove it, or change those.")
            if key in self.whole_keys:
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
