"""The `train` section of a job."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from polsweep.config.self_training import SelfTraining
from polsweep.config.temperature import Temperature
from polsweep.support.section import ADDED, Section

_SMALLEST_SCALED_BATCH = 16


class Stage(NamedTuple):
    """An epoch's place in its run: in which `round` of self-training, or 0 before those, and which of its `epochs`."""

    round: int
    epoch: int
    epochs: int


class TrainSettings(Section):
    epochs: int = Field(50, ge=1, le=100_000)
    max_minutes: PositiveFloat | None = None
    patience: PositiveInt | None = None
    batch_size: int = Field(32, ge=1, le=65_536)
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_epochs: NonNegativeInt = 0
    clip_norm: PositiveFloat | None = None
    precision: Literal["float32", "full-float32", "bfloat16"] = "float32"
    loss: str = "poly"
    loss_options: dict[str, Any] = Field(default_factory=dict)
    poly_epsilon: float = Field(1.0, ge=-1)
    focal_gamma: float = Field(3.0, ge=0)
    label_smoothing: Annotated[float, ADDED] = Field(0.0, ge=0, lt=1)
    flips: bool = False
    class_weights: Literal["none", "balanced"] = "none"
    temperature: Temperature = Temperature()
    keep: Literal["best", "lowest-loss", "last"] = "best"
    start_from: Annotated[str | None, ADDED] = Field(None, min_length=1)
    start_on_same_ground: Annotated[bool, ADDED] = False
    self_training: Annotated[SelfTraining | None, ADDED] = None

    @field_validator("self_training")
    @classmethod
    def _no_rounds_is_none(cls, given: SelfTraining | None) -> SelfTraining | None:
        return given if given and given.rounds else None

    @model_validator(mode="after")
    def _check_warmup(self) -> Self:
        if self.warmup_epochs >= self.epochs:
            raise ValueError("'warmup_epochs' must be fewer than 'epochs'.")
        return self

    @property
    def rounds(self) -> int:
        """The number of rounds of self-training."""
        return self.self_training.rounds if self.self_training else 0

    @property
    def round_epochs(self) -> int:
        """The number of epochs in each round of self-training."""
        if self.self_training and self.self_training.epochs:
            return self.self_training.epochs
        return math.ceil(self.epochs / 10)

    @property
    def all_epochs(self) -> int:
        """The number of epochs in a whole run, with those of self-training."""
        return self.epochs + self.rounds * self.round_epochs

    def stage(self, epoch: int) -> Stage:
        """Return the place of an epoch of the run. All are counted from 1.

        Example:
            >>> TrainSettings(epochs=20, self_training={"rounds": 3}).stage(23)
            Stage(round=2, epoch=1, epochs=2)
        """
        if epoch <= self.epochs:
            return Stage(0, epoch, self.epochs)
        past_rounds, past_epochs = divmod(epoch - self.epochs - 1, self.round_epochs)
        return Stage(past_rounds + 1, past_epochs + 1, self.round_epochs)

    def merit(self, epoch: Mapping[str, float]) -> tuple[float, float]:
        """Return an epoch's merit. Of a run's epochs, the latest with the greatest is kept."""
        loss = epoch.get("val_loss", epoch["train_loss"] if self.patience else 0)
        if self.keep == "last":
            return 0, 0
        return epoch.get("val_oa", 0) if self.keep == "best" else 0, -loss

    def scaled(self, scale: float) -> Self:
        """Return the settings with that share of the epochs, of a batch, and of the draws of self-training."""
        shorter = {
            "epochs": math.ceil(self.epochs * scale),
            "batch_size": max(int(self.batch_size * scale), min(self.batch_size, _SMALLEST_SCALED_BATCH)),
            "warmup_epochs": int(self.warmup_epochs * scale),
            "temperature": self.temperature.model_copy(update={"delay": int(self.temperature.delay * scale)}),
        }
        if self.self_training:
            stated = self.self_training.model_dump(include={"epochs", "draws"}, exclude_none=True)
            fewer = {key: math.ceil(value * scale) for key, value in stated.items()}
            shorter["self_training"] = self.self_training.model_copy(update=fewer)
        return self.model_copy(update=shorter)
