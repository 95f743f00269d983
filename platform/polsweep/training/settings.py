"""The settings of one run. Free of torch, so that a job file is checked at once."""

from dataclasses import asdict
from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, TypeAdapter, field_validator, model_validator

from polsweep.data.source import SceneSource
from polsweep.data.splits import SplitSettings
from polsweep.models.options import ModelOptions
from polsweep.models.registry import MODELS, find_model
from polsweep.section import Section

# Raise it whenever a change to data handling or training alters results: it is part of every run's name.
RESULTS_VERSION = 1

_adapter: Any = cache(TypeAdapter)


class DataSettings(SceneSource):
    patch_size: int = Field(16, ge=1, le=256)
    normalize: Literal["log", "zscore"] = "log"

    @property
    def reach(self) -> int:
        """The most that two pixels' rows and columns can differ while their patches still share a source pixel."""
        return 2 * (self.patch_size // 2 + self.filter_radius)

    def source(self) -> SceneSource:
        return SceneSource(**{name: getattr(self, name) for name in SceneSource.model_fields})


class TrainSettings(Section):
    epochs: int = Field(50, ge=1, le=100_000)
    batch_size: int = Field(100, ge=1, le=65_536)
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    loss: Literal["poly", "ce", "mse"] = "poly"
    poly_epsilon: float = Field(1.0, ge=-1)
    keep: Literal["best", "last"] = "best"

    def used(self) -> dict[str, Any]:
        return self.model_dump(exclude=set() if self.loss == "poly" else {"poly_epsilon"})


class Recipe(Section):
    """The sections that a job and a run have in common."""

    task: Literal["pixel"] = "pixel"
    data: DataSettings
    split: SplitSettings = SplitSettings()
    model: dict[str, Any] = Field({}, validate_default=True)
    train: TrainSettings = TrainSettings()

    @field_validator("model", mode="before")
    @classmethod
    def _complete_model(cls, given: Any) -> Any:
        options = {"name": given} if isinstance(given, str) else given
        if not isinstance(options, dict):
            return given
        options = dict(options)
        name = str(options.pop("name", "cv-cpkan"))
        kind = find_model(name, [str(key) for key in options]).options
        return {"name": name, **asdict(_adapter(kind).validate_python(options))}

    @model_validator(mode="after")
    def _check_patch_size(self) -> Self:
        self.model_options.check_patch_size(self.data.patch_size)
        return self

    @property
    def model_options(self) -> ModelOptions:
        return MODELS[self.model["name"]].options(**{key: self.model[key] for key in self.model if key != "name"})


class RunSettings(Recipe):
    seed: NonNegativeInt = 0

    def used(self) -> dict[str, Any]:
        """The settings that decide the result, as JSON: no paths, and no option that reaches nothing."""
        return {
            "task": self.task,
            "data": self.data.model_dump(mode="json", exclude=set(self.data.origin()), exclude_none=True),
            "split": self.split.model_dump(mode="json", exclude={"path"}, exclude_none=True),
            "model": {"name": self.model["name"], **self.model_options.used()},
            "train": self.train.used(),
            "seed": self.seed,
        }
