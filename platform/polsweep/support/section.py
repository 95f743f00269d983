"""The base of every section of a job file."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from polsweep.errors import suggest

ADDED = "added"
"""Marks a key, as `Annotated[int, ADDED]`, that stored campaigns lack. See `polsweep.config.naming`."""


def refuse_truth_value(key: str, value: Any, expected: Any) -> None:
    """YAML reads `yes`, `on` and `true` as truth values, which pydantic would take for the number 1."""
    if isinstance(value, bool) and expected is not bool:
        raise ValueError(f"'{key}' is not a switch, so it cannot be {str(value).lower()}. Give a value, or null.")


class Section(BaseModel):
    """Immutable settings that refuse unknown keys, naming the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
                refuse_truth_value(key, given[key], cls.model_fields[key].annotation)
        return given
