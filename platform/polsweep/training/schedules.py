"""Learning rate and Gumbel temperature as closed forms of the epoch, so that a resumed run needs no state for them."""

import math
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from polsweep.section import Section


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def lr_factor(schedule: str, epoch: int, epochs: int, warmup: int) -> float:
    """The share of the full rate in `epoch`, counted from 1. Without warm-up, cosine is torch's CosineAnnealingLR."""
    if epoch <= warmup:
        return epoch / (warmup + 1)
    return _half_cosine((epoch - 1 - warmup) / (epochs - warmup)) if schedule == "cosine" else 1


class Temperature(Section):
    """`start` holds for the first `delay` + 1 epochs; then it falls, never under `floor`.

    Step multiplies it by `factor` once in `every` epochs, and exponential in each. Left out, `factor` is such that
    the last epoch reaches `floor`, as linear and cosine do, and `every` gives three steps.
    """

    schedule: Literal["constant", "step", "exponential", "linear", "cosine"] = "exponential"
    start: PositiveFloat = 1.0
    floor: PositiveFloat = 1e-3
    delay: NonNegativeInt = 0
    factor: float | None = Field(None, gt=0, lt=1)
    every: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.schedule != "constant" and self.floor > self.start:
            raise ValueError(f"'floor' ({self.floor}) is above 'start' ({self.start}). Lower it.")
        return self

    def used(self) -> dict[str, Any]:
        falling = {"floor", "delay"}
        keys = {"constant": set(), "step": falling | {"factor", "every"}, "exponential": falling | {"factor"}}
        return self.model_dump(include={"schedule", "start"} | keys.get(self.schedule, falling), exclude_none=True)

    def at(self, epoch: int, epochs: int) -> float:
        """The temperature in `epoch`, counted from 1."""
        elapsed, span = max(epoch - 1 - self.delay, 0), max(epochs - 1 - self.delay, 1)
        if self.schedule == "constant":
            return self.start
        if self.schedule in ("linear", "cosine"):
            left = 1 - elapsed / span if self.schedule == "linear" else _half_cosine(elapsed / span)
            return self.floor + (self.start - self.floor) * left
        every = 1 if self.schedule == "exponential" else self.every or -(-(span + 1) // 4)
        factor = self.factor or (self.floor / self.start) ** (1 / max(span // every, 1))
        return max(self.floor, self.start * factor ** (elapsed // every))
