"""The schema of a job file."""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    field_validator,
    model_validator,
)

from polsweep.config.objectives import objectives
from polsweep.config.settings import CONTROLS, Recipe, stated_only, with_defaults
from polsweep.errors import InputError, suggest
from polsweep.job.changes import Changes
from polsweep.job.files import read_yaml, shipped
from polsweep.job.published import Published
from polsweep.job.space import Dimension, normalise_space
from polsweep.models.registry import MODELS
from polsweep.records.manifest import BASE, MAIN
from polsweep.support.dotted import flatten
from polsweep.support.section import Section
from polsweep.user_code import is_reference
from polsweep.user_code.loading import portable

MAX_RUNS = 10_000
_LOSS_KEYS = ("train.loss", "train.poly_epsilon", "train.focal_gamma", "train.label_smoothing", "train.class_weights")

Values = Annotated[list[Any], Field(min_length=1)]


def _without_nulls(given: Any) -> Any:
    """Null takes out an arm or a protocol, such as an inherited one."""
    return {key: value for key, value in given.items() if value is not None} if isinstance(given, Mapping) else given


def _check_arm_name(name: str) -> None:
    if name in ("", BASE, "search", *CONTROLS) or re.search(r"^trial-|: (search|trial-\d+)$", name):
        raise ValueError(f"the arm name '{name}' is reserved. Choose another.")


class Resources(Section):
    """What each run gets. `cpus` and `gpus` are per worker; left out, they follow from the machines.

    At most `parallel` runs go at once, and at most `runs_per_worker` take turns in one worker. A campaign waits for
    `wait_minutes` when lost nodes leave room for none. Without `cuda_graphs`, a GPU takes plain steps.
    """

    workers: PositiveInt = 1
    cpus: PositiveInt | None = None
    gpus: float | None = Field(None, ge=0, le=1)
    parallel: PositiveInt | None = None
    runs_per_worker: int | None = Field(None, ge=1, le=32)  # Each needs a CUDA stream, of which torch has 32.
    cuda_graphs: bool = True
    wait_minutes: float = Field(10, ge=0)

    @model_validator(mode="after")
    def _check_whole_gpus(self) -> Self:
        if self.workers > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("the workers of one run cannot share a GPU. Set 'gpus' to 0 or 1, or 'workers' to 1.")
        if self.workers > 1 and self.runs_per_worker not in (None, 1):
            raise ValueError("runs with several workers cannot share them. Remove 'runs_per_worker' or 'workers'.")
        return self


class Search(Section):
    space: dict[str, Dimension] = Field(min_length=1)
    trials: int = Field(20, ge=1, le=MAX_RUNS)
    metric: Annotated[tuple[str, ...], Field(min_length=1, max_length=4)] | None = None
    finalists: PositiveInt = 3
    # Apart from the usual seeds: the best trial is partly a lucky one, and its luck must not enter the base's score.
    seed: NonNegativeInt = Field(1000, lt=2**32)
    sampler: Literal["tpe", "random"] = "tpe"
    prune: bool = True
    grace_epochs: PositiveInt | None = None
    reduction: int = Field(3, ge=2)
    each_arm: bool = False

    @field_validator("space", mode="before")
    @classmethod
    def _dot_keys(cls, given: Any) -> Any:
        return normalise_space(given) if isinstance(given, Mapping) else given

    @field_validator("metric", mode="before")
    @classmethod
    def _accept_one_metric(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class Ablation(Section):
    one_at_a_time: dict[str, Values] = Field(default_factory=dict)
    grid: dict[str, Values] = Field(default_factory=dict)
    arms: dict[str, Changes] = Field(default_factory=dict)

    @field_validator("one_at_a_time", "grid", mode="before")
    @classmethod
    def _dot_keys(cls, given: Any) -> Any:
        return _without_nulls(flatten(given)) if isinstance(given, Mapping) else given

    _drop_arms = field_validator("arms", mode="before")(_without_nulls)

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if math.prod(map(len, self.grid.values())) > MAX_RUNS:
            raise ValueError(f"the grid has more than {MAX_RUNS:,} cells. Cross fewer keys, or search them instead.")
        for name in self.arms:
            _check_arm_name(name)
        return self

    def expand(self) -> dict[str, Changes]:
        """Return every arm's name and its dotted changes to the base."""
        singles = [{key: value} for key, values in self.one_at_a_time.items() for value in values]
        cells = [dict(zip(self.grid, cell, strict=True)) for cell in product(*self.grid.values())] if self.grid else []
        arms = {name: flatten(changes) for name, changes in self.arms.items()}
        for changes in singles + cells:
            name = ", ".join(f"{key}={value}" for key, value in changes.items())
            if arms.setdefault(name, changes) != changes:
                raise InputError(f"ablate: two different arms are named '{name}'. Rename the one under 'arms'.")
        return arms


class Comparison(Section):
    """How arms are judged, in the unit of the main metric.

    An arm is equivalent to the base if its interval lies within the `margin`. With a `precision`, seeds are added
    until the half-width of every interval on this scene is that small, or until there are `max_seeds`.
    """

    margin: PositiveFloat | None = None
    precision: PositiveFloat | None = None
    max_seeds: int = Field(10, ge=2, le=100)


class Tracking(Section):
    """`uri` names an MLflow server; without it, runs go to `mlflow.db` in the campaign folder."""

    uri: str | None = Field(None, pattern=r"^https?://")


def shipped_space(model: str) -> dict[str, Any] | None:
    """Return the search space that comes with a model, as it is written, or None if it has none."""
    file = shipped("search_spaces").get(MODELS[model].space or model) if model in MODELS else None
    return read_yaml(file) if file else None


def _dotted_defaults(given: Any) -> dict[str, Changes]:
    if not (isinstance(given, Mapping) and all(isinstance(each, Mapping) for each in _without_nulls(given).values())):
        raise ValueError("defaults: give keys for each model, as in {cv-cpkan: {train.lr: 1e-3}}.")
    defaults = {portable(str(name)): flatten(changes) for name, changes in _without_nulls(given).items()}
    for name, changes in defaults.items():
        if name not in MODELS and not is_reference(name):
            raise ValueError(f"defaults: unknown model '{name}'. {suggest(name, MODELS)}")
        for key in changes:
            if not key.startswith(("model.", "train.", "data.patch_size", "data.normalize")) or key == "model.name":
                raise ValueError(f"defaults: '{key}' is no key of model or train, nor data's patch_size or normalize.")
    return defaults


class Job(Recipe):
    name: str = Field(min_length=1, max_length=200, coerce_numbers_to_str=True)
    resources: Resources = Resources()
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32, strict=True)], ...] = Field((0,), min_length=1)
    fewer_seeds: dict[str, Annotated[int, Field(ge=1, strict=True)]] = Field(default_factory=dict)
    search: Search | None = None
    ablate: Ablation = Ablation()
    protocols: dict[str, Changes] = Field(default_factory=dict)
    base_name: str | dict[str, str] = BASE
    compare: Comparison = Comparison()
    tracking: Tracking = Tracking()
    defaults: dict[str, Changes] = Field(default_factory=dict)
    scale: float = Field(1, gt=0, le=1)
    published: Published | None = None
    _stated: dict[str, set[str]] = PrivateAttr()

    _drop_nulls = field_validator("protocols", "base_name", "fewer_seeds", mode="before")(_without_nulls)

    @model_validator(mode="wrap")
    @classmethod
    def _note_stated_keys(cls, given: dict[str, Any], validate: ModelWrapValidatorHandler[Self]) -> Self:
        given = stated_only(given)
        defaults = _dotted_defaults(given.get("defaults", {}))
        filled = with_defaults(given, defaults) | ({"defaults": defaults} if defaults else {})
        if isinstance(search := filled.get("search"), dict) and not search.get("space"):
            space = shipped_space(str(filled["model"]["name"]))
            filled["search"] = search | {"space": space} if space else search
        job = validate(filled)
        stated = {name: given.get(name, {}) for name in ("data", "model", "train")}
        job._stated = {name: set() if isinstance(keys, str) else set(keys) for name, keys in stated.items()}
        job._stated["model"].add("name")
        return job

    @field_validator("seeds")
    @classmethod
    def _check_seeds(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice, so its run would count twice. List each once.")
        return seeds

    @field_validator("protocols")
    @classmethod
    def _check_protocols(cls, protocols: dict[str, Changes]) -> dict[str, Changes]:
        dotted = {name: flatten(changes) for name, changes in protocols.items()}
        for name, changes in dotted.items():
            if name in ("", MAIN):
                raise ValueError(f"the name '{name}' is reserved. Choose another.")
            if not changes or not all(key.startswith(("data.", "split.")) for key in changes):
                raise ValueError(f"'{name}' must change keys of data or split, and no others; those belong in an arm.")
        return dotted

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for metric in self.objectives:
            if metric not in objectives(self.task):
                rule = "A search sees no test score. " if metric.startswith("test") else ""
                raise ValueError(f"search.metric cannot be '{metric}'. {rule}{suggest(metric, objectives(self.task))}")
        for key in self.search.space if self.search else ():
            if reason := self.unsearchable(key):
                raise ValueError(reason)
        return self

    def unsearchable(self, key: str) -> str | None:
        """Return why trials that differ in this key could not be compared, if they could not."""
        if key == "data.patch_size" and self.task in ("segmentation", "reconstruction"):
            return "data.patch_size cuts the tiles, so its trials would have different validation data."
        if self.task == "reconstruction" and key.startswith("data.filter"):
            return "data.filter changes what is reconstructed, so its trials could not be compared."
        if "val_loss" in self.objectives and key.startswith(_LOSS_KEYS):
            return f"{key} changes the scale of val_loss. Search for another metric."
        return None

    @model_validator(mode="after")
    def _check_seed_counts(self) -> Self:
        if self.fewer_seeds and self.compare.precision:
            raise ValueError("fewer_seeds and compare.precision both decide how many seeds an arm gets. Keep one.")
        return self

    @model_validator(mode="after")
    def _check_base_names(self) -> Self:
        protocols = [MAIN, *self.protocols]
        for protocol in self.base_name if isinstance(self.base_name, dict) else ():
            if protocol not in protocols:
                advice = f"Set base_name.{protocol} to null, or correct it. {suggest(protocol, protocols)}"
                raise ValueError(f"base_name: there is no protocol '{protocol}'. {advice}")
        for name in set(map(self.base_under, protocols)) - {BASE}:
            _check_arm_name(name)
            if name in self.ablate.expand():
                raise ValueError(f"base_name: '{name}' is an arm's name already. Choose another.")
        return self

    def base_under(self, protocol: str) -> str:
        """Return what the tables call the base."""
        return self.base_name.get(protocol, BASE) if isinstance(self.base_name, dict) else self.base_name

    @property
    def objectives(self) -> tuple[str, ...]:
        """What the search optimises. The first one picks the winner."""
        return tuple(dict.fromkeys(self.search.metric or objectives(self.task)[:1])) if self.search else ()

    def written(self) -> dict[str, Any]:
        """Return the job as JSON, without what defaults filled in: an arm with another model has other defaults."""
        tree = self.model_dump(mode="json", exclude_unset=True)
        stated = self._stated.items()
        return tree | {name: {key: value for key, value in tree[name].items() if key in keys} for name, keys in stated}
