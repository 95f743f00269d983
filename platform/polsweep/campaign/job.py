"""The job file: its schema, and loading it with the command line's overrides."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from polsweep.campaign.files import locate, parse_override, read_yaml
from polsweep.campaign.space import Dimension, normalise_space
from polsweep.dotted import assign, flatten
from polsweep.errors import InputError, suggest
from polsweep.paths import home_expanded
from polsweep.section import Section
from polsweep.training.objectives import objectives
from polsweep.training.settings import CONTROLS, Recipe, RunSettings

MAX_RUNS = 10_000
_PATH_KEYS = ("data.path", "data.labels", "data.mask", "split.path")
_SCENE_KEYS = ("data.name", "data.path", "data.simulate")
_KEYS_OF_A_SCENE = tuple(
    f"data.{key}" for key in ("labels", "labels_variable", "unlabelled", "classes", "mask", "crop", "bands", "variable")
)
_LOSS_KEYS = {"train.loss", "train.poly_epsilon", "train.focal_gamma", "train.class_weights"}

Changes = dict[str, Any]
Values = Annotated[list[Any], Field(min_length=1)]


class Resources(Section):
    """What each run gets. `cpus` and `gpus` are per worker; left out, they follow from the machine."""

    workers: PositiveInt = 1
    cpus: PositiveInt | None = None
    gpus: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="after")
    def _check_whole_gpus(self) -> Self:
        if self.workers > 1 and self.gpus not in (None, 0, 1):
            raise ValueError("the workers of one run cannot share a GPU. Set 'gpus' to 0 or 1, or 'workers' to 1.")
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

    @field_validator("space", mode="before")
    @classmethod
    def _read_space(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str):
            given = read_yaml(locate("search_spaces", given, (info.context or {}).get("base", Path.cwd())))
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
        return flatten(given) if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if math.prod(map(len, self.grid.values())) > MAX_RUNS:
            raise ValueError(f"the grid has more than {MAX_RUNS:,} cells. Cross fewer keys, or search them instead.")
        for name in self.arms:
            if name in ("", "base", "search", *CONTROLS) or name.startswith("trial-"):
                raise ValueError(f"the arm name '{name}' is reserved. Choose another.")
        return self

    def expand(self) -> dict[str, Changes]:
        """Every arm's name and its dotted changes to the base."""
        singles = [{key: value} for key, values in self.one_at_a_time.items() for value in values]
        cells = [dict(zip(self.grid, cell, strict=True)) for cell in product(*self.grid.values())] if self.grid else []
        arms = {name: flatten(changes) for name, changes in self.arms.items()}
        for changes in singles + cells:
            name = ", ".join(f"{key}={value}" for key, value in changes.items())
            if arms.setdefault(name, changes) != changes:
                raise InputError(f"ablate: two different arms are named '{name}'. Rename the one under 'arms'.")
        return arms


class Tracking(Section):
    """`uri` names an MLflow server; without it, runs go to `mlflow.db` in the campaign folder."""

    uri: str | None = Field(None, pattern=r"^https?://")


class Job(Recipe):
    name: str = Field(min_length=1, max_length=200, coerce_numbers_to_str=True)
    resources: Resources = Resources()
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32, strict=True)], ...] = Field((0,), min_length=1)
    search: Search | None = None
    ablate: Ablation = Ablation()
    protocols: dict[str, Changes] = Field(default_factory=dict)
    tracking: Tracking = Tracking()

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
            if name in ("", "main"):
                raise ValueError(f"the name '{name}' is reserved. Choose another.")
            if not changes or not all(key.startswith(("data.", "split.")) for key in changes):
                raise ValueError(f"'{name}' must change keys of data or split, and no others; those belong in an arm.")
        return dotted

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for metric in self.objectives:
            if metric not in objectives(self.task):
                rule = "A search sees no test score. " * metric.startswith("test")
                raise ValueError(f"search.metric cannot be '{metric}'. {rule}{suggest(metric, objectives(self.task))}")
        searched = set(self.search.space if self.search else ())
        if "data.patch_size" in searched and self.task in ("segmentation", "reconstruction"):
            raise ValueError("data.patch_size cuts the tiles, so its trials would have different validation data.")
        if self.task == "reconstruction" and any(key.startswith("data.filter") for key in searched):
            raise ValueError("data.filter changes what is reconstructed, so its trials could not be compared.")
        if "val_loss" in self.objectives and (changing := searched & _LOSS_KEYS):
            raise ValueError(f"{min(changing)} changes the scale of val_loss. Search for another metric.")
        return self

    @property
    def objectives(self) -> tuple[str, ...]:
        """What the search optimises. The first one picks the winner."""
        return tuple(dict.fromkeys(self.search.metric or objectives(self.task)[:1])) if self.search else ()

    def base(self) -> RunSettings:
        return RunSettings(**{name: getattr(self, name) for name in Recipe.model_fields})


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turn a failed validation into an `InputError` with a line for each fault."""
    try:
        yield
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            if fault["type"] not in ("value_error", "missing") and not key.startswith("tracking"):  # No passwords.
                message += f"; got {fault['input']!r:.80}"
            lines.append(f"{key}: {message}" if key else message)
        raise InputError(f"{where}:\n  " + "\n  ".join(lines)) from None


def apply_changes(tree: Mapping[str, Any], changes: Changes, may_have_moved: bool = False) -> dict[str, Any]:
    """`tree` with the dotted `changes`. Another model, scene or kind of split drops the old one's keys.

    With `may_have_moved`, a new path in place of a path is taken for the same scene.
    """
    tree, current = dict(tree), flatten(tree)
    if "model.name" in current and changes.get("model.name", current["model.name"]) != current["model.name"]:
        tree["model"] = {}
    if changes.get("split.kind", current.get("split.kind", "blocks")) != current.get("split.kind", "blocks"):
        tree = assign(tree, dict.fromkeys(["split.path", "split.block_size", "split.buffer"]))
    named = {
        key for key in _SCENE_KEYS for changed in changes if changed.startswith(key) and changes[changed] is not None
    }
    before = {key for key in _SCENE_KEYS for old in current if old.startswith(key) and current[old] is not None}
    renamed = {
        key for key in ("data.name", "data.path") if str(changes.get(key, current.get(key))) != str(current.get(key))
    }
    if named and (named != before or renamed - ({"data.path"} if may_have_moved else set())):
        tree = assign(tree, dict.fromkeys([*_KEYS_OF_A_SCENE * bool(before), *(set(_SCENE_KEYS) - named)]))
    return assign(tree, changes)


def with_changes(settings: RunSettings, changes: Changes, where: str) -> RunSettings:
    """Validated `settings` with the dotted `changes`; `where` says in an error who asked for them."""
    for key in changes:
        if not key.startswith(("data.", "split.", "model.", "train.")):
            known = [name for name in flatten(settings.model_dump()) if "." in name]
            raise InputError(f"{where}: '{key}' is not a key of data, split, model or train. {suggest(key, known)}")
    with explained(where):
        return RunSettings.model_validate(apply_changes(settings.model_dump(), changes))


def _anchored(changes: Changes, folder: Path) -> Changes:
    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(key, item) for item in value]
        if isinstance(value, dict):
            return {inner: anchor(f"{key}.{inner}", item) for inner, item in value.items()}
        is_path = isinstance(value, str) and (f".{key}").endswith(tuple(f".{name}" for name in _PATH_KEYS))
        return str(folder / home_expanded(value)) if is_path else value

    return {key: anchor(key, value) for key, value in changes.items()}


def load_job(reference: str | Path, overrides: Sequence[str] = ()) -> Job:
    """Read a job by path or shipped name. Paths in the file start at its folder; in overrides, at the current one."""
    path = locate("jobs", str(reference), Path.cwd())
    tree = _anchored(read_yaml(path), path.parent)
    if isinstance(tree.get("model"), str):
        tree["model"] = {"name": tree["model"]}
    changes = _anchored(dict(map(parse_override, overrides)), Path.cwd())
    if isinstance(changes.get("search.space"), str):
        changes["search.space"] = str(locate("search_spaces", changes["search.space"], Path.cwd()))
    space = flatten(tree).get("search.space")
    if isinstance(space, str) and any(key.startswith("search.space.") for key in changes):
        tree = assign(tree, {"search.space": read_yaml(locate("search_spaces", space, path.parent))})
    # An empty section, as left when its lines are commented out, means its defaults.
    tree = {
        key: value
        for key, value in apply_changes(tree, changes, may_have_moved=True).items()
        if value is not None or key not in Job.model_fields
    }
    with explained(f"The job {path} cannot run"):
        return Job.model_validate({"name": path.stem} | tree, context={"base": path.parent})
