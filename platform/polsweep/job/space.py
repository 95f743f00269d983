"""A search space: for each dotted key, choices or a range, perhaps only under a condition."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from polsweep.support.dotted import flatten, leaves
from polsweep.support.section import Section

SEARCHABLE = ("model.", "train.", "data.patch_size", "data.normalize", "data.filter", "data.options.")


class Dimension(Section):
    """`when` maps other keys to the values under which this one is searched. A bare list stands for `choices`."""

    choices: tuple[Any, ...] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None
    when: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_choices(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"choices": given}
        if not isinstance(given, Mapping):
            raise ValueError(f"give choices, as [1, 3, 5], or a range, as {{low: 1, high: 5}}; got {given!r}.")
        return given

    @field_validator("when", mode="before")
    @classmethod
    def _accept_one_value(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {key: value if isinstance(value, list | tuple) else [value] for key, value in flatten(given).items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices is not None:
            if (self.low, self.high, self.step, self.log) != (None, None, None, False):
                raise ValueError("give 'choices' or a range, not both.")
            if len({repr(choice) for choice in self.choices}) < 2:
                raise ValueError("a search needs at least two choices. Set a fixed value outside 'search'.")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give 'choices', or 'low' and a greater 'high'.")
        elif self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("a 'log' range needs a positive 'low' and no 'step'.")
        elif self.step is not None and not 0 < self.step <= self.high - self.low:
            raise ValueError("'step' must be positive and fit between 'low' and 'high'.")
        return self

    @property
    def last(self) -> float | None:
        """The greatest value of a range. It lies below `high` if the `step` does not divide the range."""
        if self.step is None:
            return self.high
        # In binary fractions, 0.1 would not divide 0.3.
        low, high, step = (Decimal(str(value)) for value in (self.low, self.high, self.step))
        return float(low + math.floor((high - low) / step) * step)

    def probes(self) -> list[Any]:
        """Return values that stand for all: each choice, or the ends of the range."""
        return list(self.choices or (self.low, self.high))

    def applies(self, settings: Mapping[str, Any]) -> bool:
        """Return whether the condition holds for these dotted settings."""
        return all(key in settings and settings[key] in values for key, values in self.when.items())


def _is_dimension(node: Mapping[str, Any]) -> bool:
    return not node.keys().isdisjoint(Dimension.model_fields)


def normalise_space(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Return a space with dotted keys, however it was nested. Null takes a key out."""
    space: dict[str, Any] = {}
    for key, given in leaves(tree, _is_dimension):
        # An override of one field, such as `high`, comes later than the dimension that it amends.
        amends = isinstance(given, Mapping) and isinstance(space.get(key), Mapping)
        space[key] = {**space[key], **given} if amends else given
    space = {key: given for key, given in space.items() if given is not None}
    for key in space:
        if not key.startswith(SEARCHABLE):
            raise ValueError(
                f"'{key}' cannot be searched. A key, such as train.lr, starts with {' or '.join(SEARCHABLE)}."
            )
    return space
