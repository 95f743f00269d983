"""The settings of one run. Free of torch, so that a job file is checked at once."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, field_validator, model_validator

from polsweep.config.naming import named_keys
from polsweep.config.tasks import PATCH_INPUTS, TASKS
from polsweep.config.train import TrainSettings
from polsweep.data.sampling.splits import FOLDS_VERSION, SplitSettings
from polsweep.data.source import SceneSource
from polsweep.errors import suggest
from polsweep.models.entry import ModelEntry, users_entry
from polsweep.models.options import ModelOptions
from polsweep.models.protocol import Traits, traits_of
from polsweep.models.registry import MODELS, find_model
from polsweep.support.dotted import assign, flatten
from polsweep.support.section import ADDED, Section, refuse_truth_value
from polsweep.user_code import is_reference
from polsweep.user_code.loading import portable, resolve
from polsweep.user_code.options import MODEL_ARGUMENTS, completed

# Raise it whenever a change to data handling or training alters results: it is part of every run's name.
RESULTS_VERSION = 1
WISHART_WINDOW, _WIDEST_FOREST_WINDOW = 7, 15

TaskName = Literal["pixel", "image", "segmentation", "reconstruction"]
Control = Literal["nearest-label", "wishart", "random-forest"]
CONTROLS: tuple[Control, ...] = get_args(Control)

_adapter: Any = cache(TypeAdapter)
_SPLITS = ("folds", "blocks", "random", "mask")


class DataSettings(SceneSource):
    """`patch_size` is the side of a pixel's patch, of a tile, or of the centre cut from a collection's patches."""

    patch_size: int | None = Field(16, ge=1, le=1024)
    normalize: Literal["log", "zscore", "log-amplitude", "raw"] = "log"
    amplitude_range: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.amplitude_range and self.amplitude_range[0] >= self.amplitude_range[1]:
            raise ValueError("'amplitude_range' is [lowest, highest].")
        return self

    def source(self) -> SceneSource:
        return SceneSource(**{name: getattr(self, name) for name in SceneSource.model_fields})


def stated_only(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job's sections without the nulls that are no value of their key, and so stand for its default."""
    tree = dict(given)
    for name, kind in {"data": DataSettings, "split": SplitSettings, "train": TrainSettings, "model": Section}.items():
        if isinstance(section := tree.get(name), dict):
            nullable = {key for key, field in kind.model_fields.items() if type(None) in get_args(field.annotation)}  # type: ignore[attr-defined]
            tree[name] = {key: value for key, value in section.items() if value is not None or key in nullable}
    return tree


def _split_kind(tree: Mapping[str, Any]) -> Any:
    split = tree.get("split", {})
    return split.get("kind", "folds") if isinstance(split, Mapping) else getattr(split, "kind", None)


def _stated_patience(tree: Mapping[str, Any], entry: ModelEntry, of_job: Mapping[str, Any]) -> Any:
    return tree["train"].get("patience", {**entry.defaults, **of_job}.get("train.patience"))


def with_defaults(given: Mapping[str, Any], by_model: Mapping[str, Mapping[str, Any]] = {}) -> dict[str, Any]:
    """Return `given`, over the dotted defaults `by_model`, over its model's own, over its task's."""
    task = TASKS.get(str(given.get("task")), TASKS["pixel"])
    filled = {"data": {}, "model": {}, "train": {}, **stated_only(given)}
    if isinstance(filled["model"], str):
        filled["model"] = {"name": filled["model"]}
    for key in ("data", "model", "train"):
        if isinstance(filled[key], Section):
            filled[key] = filled[key].model_dump()
        if not isinstance(filled[key], dict):
            raise ValueError(f"{key}: give its keys and values, as {{key: value}}; got {filled[key]!r:.80}.")
    name = str(filled["model"].get("name", task.model))
    entry = MODELS.get(name) or users_entry(Traits())
    defaults: dict[str, Any] = {
        "data": {"patch_size": task.patch_size, "normalize": task.normalizations[0]},
        "model": {"name": name},
        "train": {"loss": task.losses[0], **task.train},
    }
    if filled["data"].get("dataset"):
        defaults["data"] = {"patch_size": None, "normalize": PATCH_INPUTS[0]}
    if is_reference(filled["train"].get("loss")):
        defaults["train"]["class_weights"] = "none"
    # Choosing an epoch would take fields away from the folds, so it is left to jobs and models that ask for it.
    if _split_kind(filled) == "folds" and not _stated_patience(filled, entry, by_model.get(portable(name), {})):
        defaults["train"]["keep"] = "last"
    defaults = assign(defaults, {**entry.defaults, **by_model.get(portable(name), {})})
    filled |= {key: defaults[key] | filled[key] for key in defaults}
    return assign(filled, {"data.normalize": "raw"}) if entry.reads_raw else filled


class Recipe(Section):
    """The sections that a job and a run have in common."""

    task: TaskName = "pixel"
    data: DataSettings
    split: SplitSettings = SplitSettings()
    model: dict[str, Any]
    train: TrainSettings
    _traits: Traits = Traits()
    _loss_traits: Traits = Traits()

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        return with_defaults(given) if isinstance(given, Mapping) else given

    @field_validator("data")
    @classmethod
    def _complete_dataset(cls, data: DataSettings) -> DataSettings:
        if data.dataset is None:
            return data
        return data.model_copy(update={"options": completed(data.dataset, data.options or {})})

    @field_validator("train")
    @classmethod
    def _complete_loss(cls, train: TrainSettings) -> TrainSettings:
        if not is_reference(train.loss):
            if train.loss_options:
                raise ValueError(f"'loss_options' are for a loss of your own, and {train.loss} is not. Remove them.")
            return train
        return train.model_copy(update={"loss_options": completed(train.loss, train.loss_options, skip=2)})

    @field_validator("model")
    @classmethod
    def _complete_model(cls, given: dict[str, Any]) -> dict[str, Any]:
        name, options = str(given["name"]), {key: value for key, value in given.items() if key != "name"}
        if is_reference(name):
            return {"name": name, **completed(name, options, MODEL_ARGUMENTS)}
        kind = find_model(name, list(options)).options
        for field in fields(kind):
            refuse_truth_value(field.name, options.get(field.name), field.type)
        return {"name": name, **asdict(_adapter(kind).validate_python(options))}

    @model_validator(mode="after")
    def _read_traits(self) -> Self:
        if is_reference(self.model["name"]):
            self._traits = traits_of(resolve(self.model["name"]))
        if is_reference(self.train.loss):
            self._loss_traits = traits_of(resolve(self.train.loss))
        return self

    @model_validator(mode="after")
    def _check_fit_with_task(self) -> Self:
        task, models = TASKS[self.task], [name for name, entry in MODELS.items() if self.task in entry.tasks]
        if self.data.dataset and self.task == "pixel":
            raise ValueError("a Dataset gives whole patches. Set task to image, segmentation or reconstruction.")
        for key, value, allowed in [
            ("model.name", self.model["name"], models),
            ("data.normalize", self.data.normalize, [n for n in task.normalizations if n != "log" or self.has_scene]),
            ("train.loss", self.train.loss, task.losses),
            ("split.kind", self.split.kind, _SPLITS if self.has_scene else _SPLITS[:-1]),
        ]:
            if value not in allowed and not is_reference(value):
                raise ValueError(f"{key} cannot be {value} for the {self.task} task. {suggest(value, allowed)}")
        if self.split.by == "scene" and len(self.data.scenes or ()) < 2:
            raise ValueError("'split.by: scene' leaves one scene out at a time, so data.scenes must name two or more.")
        if self.train.start_from and self.model_entry.is_fitted:
            raise ValueError(f"{self.model['name']} is fitted afresh each time. Set train.start_from to null.")
        if self.train.self_training and self.task not in ("pixel", "segmentation"):
            raise ValueError("train.self_training is for the pixel and segmentation tasks. Set it to null.")
        if self.data.patch_size is not None:
            self.model_options.check_patch_size(self.data.patch_size)
        elif self.has_scene:
            raise ValueError(f"the {self.task} task needs a data.patch_size.")
        return self

    @property
    def has_scene(self) -> bool:
        """Whether the data is a scene, and not a collection of patches."""
        return self.task != "image" and not self.data.dataset

    @property
    def fold_numbers(self) -> list[int | None]:
        """The folds that each seed runs, of which `split.by: scene` has one for each scene."""
        if self.split.by == "scene":
            return list(range(1, len(self.data.scenes or ()) + 1))
        return self.split.fold_numbers

    @property
    def model_entry(self) -> ModelEntry:
        return MODELS.get(self.model["name"]) or users_entry(self._traits)

    @property
    def is_graph_safe(self) -> bool:
        """Whether a CUDA graph may hold the steps. The user's model and loss each have to `declare` that."""
        if is_reference(self.model["name"]) and not self._traits.is_graph_safe:
            return False
        if is_reference(self.train.loss) and not self._loss_traits.is_graph_safe:
            return False
        return not self.model_entry.is_fitted

    @property
    def model_options(self) -> ModelOptions:
        kind = self.model_entry.options
        return kind(**{field.name: self.model[field.name] for field in fields(kind)})

    def named_model_keys(self) -> dict[str, Any]:
        """Return the `model` section as it enters a name: without the added options that have their default."""
        options = fields(self.model_entry.options)
        unset = {each.name for each in options if each.metadata.get(ADDED) and self.model[each.name] == each.default}
        return {key: value for key, value in self.model.items() if key not in unset}

    @property
    def controls(self) -> tuple[Control, ...]:
        """The controls that this run's data allows. All need a labelled scene."""
        return CONTROLS if self.has_scene and self.task != "reconstruction" else ()


class RunSettings(Recipe):
    """The settings of one run. A `control` takes the place of the model and its training.

    Under a split of folds, the run tests one `fold`, counted from 1. One without a fold is a trial or a finalist.
    """

    seed: NonNegativeInt = 0
    fold: PositiveInt | None = None
    control: Control | None = None

    @property
    def window(self) -> int:
        """The side of the square of pixels that is read for one unit. Tiles and patches stand alone."""
        if self.task != "pixel" or self.control == "nearest-label":
            return 1
        if self.control:
            return self.control_window
        return self.data.patch_size or 1

    @property
    def control_window(self) -> int:
        """The side of a control's widest boxcar. The forest sees no farther than the job's model."""
        if self.control != "random-forest":
            return WISHART_WINDOW
        largest_odd = ((self.data.patch_size or 1) - 1) // 2 * 2 + 1
        return min(max(largest_odd, WISHART_WINDOW), _WIDEST_FOREST_WINDOW)

    @property
    def training_seed(self) -> int:
        """What seeds the weights and the batches. Each fold has its own, so that their errors are independent."""
        return self.seed if self.fold is None else (self.seed + self.fold * 0x9E3779B1) % 2**32

    @property
    def needs_validation(self) -> bool:
        """Whether validation data chooses the epoch that is kept."""
        return not (self.control or self.model_entry.is_fitted or self.train.keep == "last")

    @property
    def reach(self) -> int:
        """The most that two items' rows and columns can differ while they still read a common source pixel."""
        return 2 * (self.window // 2 + self.data.filter_radius)

    @property
    def margin(self) -> int:
        """How far from a labelled pixel this run, or any control beside it, may read."""
        size = self.data.patch_size or 1
        return max(size, _WIDEST_FOREST_WINDOW) // 2 if self.task == "pixel" else size - 1

    @property
    def schedule(self) -> TrainSettings:
        """The training settings by which epochs are counted. A fitted model has one epoch, and one for each round."""
        train = self.train
        if not self.model_entry.is_fitted:
            return train
        rounds = train.self_training and train.self_training.model_copy(update={"epochs": 1})
        return train.model_copy(update={"epochs": 1, "keep": "last", "self_training": rounds})

    @property
    def is_self_trained(self) -> bool:
        """Whether the run draws pixels from the whole scene. Controls never do."""
        return bool(self.train.self_training) and not self.control

    @property
    def wants_scattering(self) -> bool:
        """Whether an S2 scene is given to the model as it is, instead of as matrices."""
        untouched = self.data.preprocessing() == SceneSource.model_construct().preprocessing()
        return untouched and self.data.normalize == "log-amplitude" and not self.control

    @property
    def references(self) -> dict[str, str]:
        """The user's code that the run needs, by its role."""
        named = {"model": self.model["name"], "loss": self.train.loss, "dataset": self.data.dataset}
        return {role: name for role, name in named.items() if is_reference(name) and not self.control}

    def scaled(self, scale: float) -> Self:
        """Return the settings with that share of the epochs, of a batch, and of the items in each part of the split."""
        if scale == 1:
            return self
        split = self.split.model_copy(update={"scale": (self.split.scale or 1) * scale})
        return self.model_copy(update={"train": self.train.scaled(scale), "split": split})

    def resolved(self, buffer: int, needs_validation: bool) -> Self:
        """Return the settings with what a campaign decides for the splits of all its runs."""
        split = self.split.resolved(buffer, needs_validation)
        if split.by == "scene":
            split = split.model_copy(update={"folds": len(self.fold_numbers)})
        return self.model_copy(update={"split": split})

    def untested(self) -> Self:
        """Return these settings without the keys that only say what is tested, as a search's trials use them."""
        return self.model_copy(update={"split": self.split.model_copy(update={"test": None})})

    def versions(self, is_tested: bool, is_distributed: bool) -> dict[str, int]:
        """Return the results versions that apply to the run. A change that alters only some runs has its own."""
        split, versions = self.split, {"training": RESULTS_VERSION}
        if not self.control:
            versions["model"] = self.model_entry.results_version
        if not self.control and is_distributed and self.model_options.uses_temperature:
            versions["distributed_lps"] = 2
        if not self.control and "model" not in self.references and "mlp_sizes" in self.model_options.used():
            versions["mlp_projection"] = 2
        if self.control == "wishart" and self.task == "segmentation":
            versions["tiled_control"] = 2
        if split.kind == "folds":
            versions["folds"] = FOLDS_VERSION
        samples_a_region = split.kind != "random" and (split.val is not None or self.task == "pixel")
        if split.val != 0 and (samples_a_region or split.scale is not None):
            versions["val_sample"] = 2
        if is_tested and (split.test is not None or split.scale is not None):
            versions["test_sample"] = 2
        return versions

    def used(self) -> dict[str, Any]:
        """Return the settings that decide the result, as JSON: no paths, no unset keys, and none that reach nothing."""
        unused = set(self.data.origin()) | ({"amplitude_range"} if self.data.normalize != "log-amplitude" else set())
        if self.control:
            unused |= {"normalize", "amplitude_range"}
        if self.control in ("nearest-label", "wishart") and self.task == "pixel":
            unused.add("patch_size")
        used: dict[str, Any] = {
            "task": self.task,
            "data": named_keys(self.data, exclude=unused, exclude_none=True),
            "split": named_keys(self.split, exclude={"path"}, exclude_none=True),
            "model": {"name": self.control},
            "seed": self.seed,
        }
        if self.fold is not None:
            used["fold"] = self.fold
        if self.data.dataset:
            given = flatten(self.data.options or {}).items()
            placeless = {key: value for key, value in given if not Path(str(value)).is_absolute()}
            used["data"] = assign(used["data"], {"dataset": portable(self.data.dataset), "options": placeless})
        if not self.control:
            options = self.model if "model" in self.references else self.model_options.used()
            options = {key: options[key] for key in self.named_model_keys() if key in options}
            used["model"] = {"name": None, **options} | {"name": portable(self.model["name"])}
            if training := self._training():
                used["train"] = training
        return json.loads(json.dumps(used))

    def _training(self) -> dict[str, Any]:
        train = self.train
        is_used = {
            "precision": train.precision != "float32",
            "loss_options": bool(train.loss_options),
            "poly_epsilon": train.loss == "poly",
            "focal_gamma": train.loss == "focal",
            "label_smoothing": train.loss in ("poly", "ce", "focal"),
            "class_weights": self.task != "reconstruction",
            "flips": self.task == "pixel",
            "temperature": self.model_options.uses_temperature,
            # The weights that these lead to enter a run's name instead.
            "start_from": False,
            "start_on_same_ground": False,
        }
        values = named_keys(train, exclude_none=True) | {
            "temperature": train.temperature.used(),
            "loss": portable(train.loss),
        }
        if train.self_training:
            unused = set() if self.split.by == "scene" else {"reads_held_out_scene"}
            rounds = named_keys(train.self_training, exclude=unused, exclude_none=True)
            values["self_training"] = rounds | {"epochs": self.schedule.round_epochs}
        if self.model_entry.is_fitted:
            return {key: value for key, value in values.items() if key == "self_training"}
        return {key: value for key, value in values.items() if is_used.get(key, True)}
