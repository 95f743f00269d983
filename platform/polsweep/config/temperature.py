"""The settings of the Gumbel temperature, with which learned polyphase sampling is trained."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from polsweep.support.section import Section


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
