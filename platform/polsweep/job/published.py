"""A job's `published` section: a paper's table, to be printed beside the campaign's own figures."""

import re
from typing import Any, Self

from pydantic import Field, model_validator

from polsweep.config.objectives import AT_THE_END, EACH_EPOCH
from polsweep.errors import suggest
from polsweep.support.section import Section

COST_ROWS = ("parameters", "paper_parameters", "flops", "macs", "inference_ms")
_METRICS = {name for kind in (EACH_EPOCH, AT_THE_END) for names in kind.values() for name in names}
_ROWS = {*_METRICS, *(f"{name}_std" for name in _METRICS), *COST_ROWS}


class Doubt(Section):
    """Why the published figures of some `arms`, or of all, are unsound."""

    why: str
    arms: tuple[str, ...] = ()


class Published(Section):
    """Each of `rows` has a figure, or null, for each of `arms`.

    `differences` are where the job cannot follow the paper. `changed` has the keys that overrides, or jobs that
    extend this one, have set since.
    """

    source: str
    arms: tuple[str, ...] = Field(min_length=1)
    rows: dict[str, tuple[float | None, ...]] = Field(min_length=1)
    differences: tuple[str, ...] = ()
    unsound: tuple[Doubt, ...] = ()
    changed: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        for name, figures in self.rows.items():
            if name not in _ROWS and not re.fullmatch(r"class_\d+", name):
                raise ValueError(f"the row '{name}' is no metric, cost or class_NUMBER. {suggest(name, _ROWS)}")
            if len(figures) != len(self.arms):
                raise ValueError(f"the row '{name}' has {len(figures)} figures for {len(self.arms)} arms.")
        for arm in {arm for doubt in self.unsound for arm in doubt.arms}.difference(self.arms):
            raise ValueError(f"'unsound' names the arm '{arm}'. {suggest(arm, self.arms)}")
        return self
