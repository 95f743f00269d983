"""From a job to the settings of its runs, checked as far as that is possible without reading data."""

import math
from collections.abc import Sequence
from functools import partial

from polsweep.config.settings import CONTROLS, Recipe, RunSettings, with_defaults
from polsweep.errors import InputError, suggest
from polsweep.job.changes import SCENE_KEYS, SECTIONS, Changes, apply_changes, explained
from polsweep.job.schema import MAX_RUNS, Job, shipped_space
from polsweep.job.search_plan import SearchPlan
from polsweep.job.space import Dimension, normalise_space
from polsweep.records.manifest import BASE, MAIN, arm_title
from polsweep.support.dotted import flatten

_FEWEST_SCALED_SEEDS, _FEWEST_SCALED_TRIALS = 2, 4
_CONFIRMING_SEEDS = 3


def _listed(changes: Changes) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def _keys_of_fewer_seeds(arm: str | None, protocol: str) -> list[str]:
    """The base has no key of its own, since every arm needs it on each of its seeds."""
    return [f"[{protocol}]"] if arm is None else [f"[{protocol}]", arm, f"{arm} [{protocol}]"]


class Plan:
    """The arms, protocols, seeds and searches of a job, after `scale`. The base is the arm None.

    `searches` holds the search of the base, and with `search.each_arm` that of each arm that has keys left to search.
    `variants` are settings that stand for all runs that the job may train, and `most_runs` is their greatest number.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.arms = job, job.ablate.expand()
        self.protocols: dict[str, Changes] = {MAIN: {}} | job.protocols
        self.seeds = job.seeds[: max(math.ceil(job.scale * len(job.seeds)), _FEWEST_SCALED_SEEDS)]
        # Further seeds then sharpen the ablation without moving its base.
        self.confirming_seeds = tuple(sorted(self.seeds)[:_CONFIRMING_SEEDS])
        self.most_seeds = len(self.seeds)
        if job.compare.precision:
            self.most_seeds = max(math.ceil(job.scale * job.compare.max_seeds), len(self.seeds))
        trials = job.search.trials if job.search else 0
        self.trials = min(max(math.ceil(job.scale * trials), _FEWEST_SCALED_TRIALS), trials)
        self.finalists = min(job.search.finalists, self.trials) if job.search else 1
        self.tunes_each_arm = bool(job.search and job.search.each_arm)
        self._check_size(len(self.protocols) * (1 + len(self.arms)) * len(self.seeds))
        self._check_fewer_seeds()

        self._written = {key: value for key, value in job.written().items() if key in Recipe.model_fields}
        self.base = self._variant({}, None)
        self.searches = self._plan_searches()
        by_protocol = {
            protocol: [
                self._variant(point, arm, protocol) for arm in [None, *self.arms] for point in self.extreme_points(arm)
            ]
            for protocol in self.protocols
        }
        self.variants = [variant for variants in by_protocol.values() for variant in variants]
        self.variants += [variant for search in self.searches.values() for variant in search.variants]
        self._check_published()
        self.buffer = self._shared_buffer()
        self._validates = {name: self._needs_validation(name, variants) for name, variants in by_protocol.items()}
        self.most_runs = self._count_runs()
        self._check_size(self.most_runs)

    def settings(self, point: Changes, arm: str | None, seed: int, protocol: str = MAIN) -> RunSettings:
        """Return the settings at a `point` of a space, under a `protocol`, with an `arm`'s changes or as a control."""
        control = arm if arm in CONTROLS else None
        settings = self._variant(point, None if control else arm, protocol)
        return settings.model_copy(update={"seed": seed, "control": control}).resolved(
            self.buffer, self._validates[protocol]
        )

    def runs(self, point: Changes, arm: str | None, seeds: Sequence[int], protocol: str = MAIN) -> list[RunSettings]:
        """Return the settings of an arm's tested runs: one for each fold and each of the `seeds` that it takes."""
        settings = self.settings(point, arm, seeds[0], protocol)
        folds, taken = settings.fold_numbers, seeds[: self.seed_limit(arm, protocol)]
        return [settings.model_copy(update={"seed": seed, "fold": fold}) for seed in taken for fold in folds]

    def seed_limit(self, arm: str | None, protocol: str) -> int:
        """Return the most seeds that an arm takes under a protocol."""
        limits = [self.job.fewer_seeds.get(key, self.most_seeds) for key in _keys_of_fewer_seeds(arm, protocol)]
        return min(*limits, self.most_seeds)

    def controls(self, protocol: str) -> tuple[str, ...]:
        return self._variant({}, None, protocol).controls

    def search_of(self, arm: str | None) -> SearchPlan | None:
        """Return the search whose winner an arm starts from: its own, or else the base's."""
        return self.searches.get(arm if self.tunes_each_arm else None)

    def extreme_points(self, arm: str | None) -> list[Changes]:
        """Return the points that a search may give an arm, as far as they bear on its footprint and on its checks."""
        return search.extreme_points if (search := self.search_of(arm)) else [{}]

    def _plan_searches(self) -> dict[str | None, SearchPlan]:
        if self.job.search is None:
            return {}
        spaces: dict[str | None, dict[str, Dimension]] = {None: self.job.search.space}
        if self.tunes_each_arm:
            spaces |= {arm: self._space_of(arm, self.job.search.space) for arm in self.arms}
        planned = {
            arm: SearchPlan(arm, space, partial(self._variant, arm=arm, scale=False)) for arm, space in spaces.items()
        }
        return {arm: search for arm, search in planned.items() if search.space}

    def _space_of(self, arm: str, of_base: dict[str, Dimension]) -> dict[str, Dimension]:
        """Return the space of the arm's model, without the keys that the arm fixes."""
        changes, space = self.arms[arm], of_base
        if (model := changes.get("model.name", self.job.model["name"])) != self.job.model["name"]:
            if shipped := shipped_space(str(model)):
                space = {key: Dimension.model_validate(given) for key, given in normalise_space(shipped).items()}
            else:
                space = {key: dimension for key, dimension in of_base.items() if not key.startswith("model.")}

        def is_fixed(key: str) -> bool:
            return any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in changes)

        return {key: dimension for key, dimension in space.items() if not (is_fixed(key) or self.job.unsearchable(key))}

    def _variant(self, point: Changes, arm: str | None, protocol: str = MAIN, scale: bool = True) -> RunSettings:
        changes = {} if arm is None else self.arms[arm]
        steps = [point, self.protocols[protocol], changes]
        model = point.get("model.name", self.job.model["name"])
        if changes.get("model.name", model) != model:
            # What a search found for one model says nothing of another. The arm's own search comes after its model.
            point = point if self.tunes_each_arm else {}
            steps[:1] = [{"model.name": changes["model.name"]}, point]
        where = self._blame(point, arm, protocol)
        tree = self._written
        for step in filter(None, steps):
            for key in step:
                if not key.startswith(SECTIONS):
                    known = [
                        name for name in flatten(self.job.model_dump(include=set(Recipe.model_fields))) if "." in name
                    ]
                    raise InputError(
                        f"{where}: '{key}' is not a key of data, split, model or train. {suggest(key, known)}"
                    )
            tree = apply_changes(tree, step)
        with explained(where):
            settings = RunSettings.model_validate(with_defaults(tree, self.job.defaults))
        return settings.scaled(self.job.scale) if scale else settings

    def _blame(self, point: Changes, arm: str | None, protocol: str) -> str:
        """Return how an error begins. Simpler variants are checked first, so it belongs to this one's last step."""
        if arm is None and protocol == MAIN:
            return f"search.space allows {_listed(point)}, which cannot run"
        subject = f"The protocol '{protocol}'" if arm is None else f"The arm '{arm}'"
        return f"{subject} cannot run if the search picks {_listed(point)}" if point else f"{subject} cannot run"

    def _needs_validation(self, protocol: str, variants: list[RunSettings]) -> bool:
        """Return whether folds set fields aside. No protocol of a search's scene tests those that steer it."""
        is_searched_scene = not any(key.startswith(SCENE_KEYS) for key in self.protocols[protocol])
        return bool(self.searches and is_searched_scene) or any(variant.needs_validation for variant in variants)

    def _count_runs(self) -> int:
        """Controls take a second, so they count neither against the limit nor for a share of the machine."""
        tested = self._variant({}, None).split.kind != "folds"
        # Without folds, the winner's runs are those of its arm.
        confirming = self.finalists - 1 if tested or self.finalists == 1 else self.finalists
        searching = self.trials + confirming * len(self.confirming_seeds)
        ablating = sum(
            self.seed_limit(arm, protocol) * len(self._variant({}, arm, protocol).fold_numbers)
            for protocol in self.protocols
            for arm in [None, *self.arms]
        )
        return len(self.searches) * searching + ablating

    def _check_fewer_seeds(self) -> None:
        known = [
            key
            for protocol in self.protocols
            for arm in [None, *self.arms]
            for key in _keys_of_fewer_seeds(arm, protocol)
        ]
        for key in self.job.fewer_seeds:
            if key not in known:
                raise InputError(
                    f"fewer_seeds: '{key}' is no arm, '[PROTOCOL]' or 'ARM [PROTOCOL]' of the job. The base takes all "
                    f"the seeds of its protocol. {suggest(key, known)}"
                )

    def _check_size(self, runs: int) -> None:
        if runs > MAX_RUNS:
            raise InputError(f"The job plans {runs:,} runs; the limit is {MAX_RUNS:,}. Split it in several.")

    def _check_published(self) -> None:
        titles = [
            arm_title(arm, protocol)
            for protocol in self.protocols
            for arm in [BASE, self.job.base_under(protocol), *self.arms]
        ]
        published = self.job.published
        if published and not set(published.arms) & set(titles):
            raise InputError(f"published.arms names no arm of the job. {suggest(published.arms[0], titles)}")

    def _shared_buffer(self) -> int:
        """Return the buffer that keeps the patches of every arm, control and trial apart, so that all share a split."""
        controls = [each.model_copy(update={"control": name}) for each in self.variants for name in each.controls]
        buffered = [variant for variant in self.variants + controls if variant.split.is_buffered]
        buffer = max((variant.reach for variant in buffered), default=0)
        for variant in buffered:
            if variant.split.buffer is not None and variant.split.buffer < buffer:
                raise InputError(
                    f"split.buffer is {variant.split.buffer}, but patches and filters in this job overlap up to "
                    f"{buffer} pixels apart, so test data would leak. Raise it, or leave it out."
                )
        return buffer
