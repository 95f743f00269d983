"""One search of a job: its space, checked at the extremes against the settings that it starts from."""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

from polsweep.config.settings import RunSettings
from polsweep.errors import InputError, suggest
from polsweep.job.changes import Changes
from polsweep.job.space import Dimension
from polsweep.support.dotted import flatten


class SearchPlan:
    """The search for the base, or for an `arm`. `variant` gives the unscaled settings at a point of the `space`.

    A key that changes no run is a mistake in the job's own space. From an arm's it is dropped, since the arm's changes
    may be what leaves it idle.

    `variants` are the settings at the space's extremes, and `whole_keys` the ranges of whole numbers. `extreme_points`
    are enough to find the widest footprint, `data_points` cover every way to read the data, and `code_points` all of
    the user's code that a trial may need.
    """

    def __init__(self, arm: str | None, space: dict[str, Dimension], variant: Callable[[Changes], RunSettings]) -> None:
        self.arm, self.space, self._variant = arm, space, variant
        self._start = flatten(variant({}).model_dump(include={"task", "data", "split", "model", "train"}))
        if arm is None:
            self._check_conditions()
        corners = self._corners()
        while idle := {key: cause for key in self.space if (cause := self._why_idle(key, corners))}:
            if arm is None:
                key, cause = next(iter(idle.items()))
                raise InputError(f"search.space: {key} reaches nothing: {cause}. Remove it, or change those.")
            self.space = {key: dimension for key, dimension in self.space.items() if key not in idle}
            corners = self._corners()
        self.whole_keys = {key for key in self.space if self._is_whole(key, corners)}
        self.variants = [settings for _, settings in corners]
        self.code_points = list({repr(settings.references): point for point, settings in corners}.values())
        # Patch size and filter add up to the footprint, so they are tried together.
        self.data_points = list(self._data_points())
        self.extreme_points = [point for point, _ in corners if self._is_single(point)] + self.data_points

    def point(self, choose: Callable[[str, Dimension], Any]) -> Changes:
        """Return a point of the space: what `choose` gives for each key whose condition holds, in the order written."""
        chosen: Changes = {}
        for key, dimension in self.space.items():
            if dimension.applies(self._start | chosen):
                chosen[key] = choose(key, dimension)
        return chosen

    def _corners(self) -> list[tuple[Changes, RunSettings]]:
        """Return the starting settings, then the extremes of each key and of each pair, with their conditions met."""
        points: list[Changes] = [{}]
        for keys in [*combinations(self.space, 1), *combinations(self.space, 2)]:
            for values in product(*(self.space[key].probes() for key in keys)):
                points.append(self._point_with(dict(zip(keys, values, strict=True))))
        return [(point, self._variant(point)) for point in {repr(point): point for point in points}.values()]

    def _point_with(self, wanted: Changes) -> Changes:
        for key in reversed(self.space):
            if key in wanted:
                needs = self.space[key].when.items()
                wanted = {other: allowed[0] for other, allowed in needs if other in self.space} | wanted
        point = self.point(lambda key, _: wanted.get(key, self._start.get(key)))
        return {key: value for key, value in point.items() if key in wanted}

    def _data_points(self) -> Iterator[Changes]:
        if keys := [key for key in self.space if key.startswith("data.")]:
            for values in product(*(self.space[key].probes() for key in keys)):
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
                if other not in order and other not in self._start:
                    raise InputError(f"search.space: {key} depends on '{other}'. {suggest(other, self._start)}")

    def _why_idle(self, key: str, corners: list[tuple[Changes, RunSettings]]) -> str | None:
        outcomes: dict[str, set[str]] = {}
        for point, settings in corners:
            if key in point:
                others = repr({other: value for other, value in point.items() if other != key})
                outcomes.setdefault(others, set()).add(repr(settings.used()))
        if any(len(distinct) > 1 for distinct in outcomes.values()):
            return None
        return "with this job's other settings it changes no run" if outcomes else "its 'when' never holds"

    def _is_whole(self, key: str, corners: list[tuple[Changes, RunSettings]]) -> bool:
        dimension, relevant = self.space[key], [(point, settings) for point, settings in corners if key in point]
        if dimension.low is None or not all(
            isinstance(flatten(each.model_dump()).get(key), int) for _, each in relevant
        ):
            return False
        # The second value shows a range that holds impossible values between its ends, such as even kernels.
        self._variant(relevant[0][0] | {key: dimension.low + (dimension.step or 1)})
        return True
