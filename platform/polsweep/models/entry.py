"""What the registry knows of a model before its code is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from polsweep.models.options import ModelOptions
from polsweep.models.protocol import Traits


@dataclass(frozen=True)
class ModelEntry:
    """A built-in model, as the registry lists it.

    Attributes:
        description: The line that `polsweep list models` prints.
        options: The class of what a job may set under `model`.
        module: The network's class, as "MODULE:CLASS". It is built from an `Inputs` and the options.
        tasks: The tasks that the model can do.
        results_version: A part of every run's name. Raise it whenever a change alters the model's results.
        defaults: Dotted keys of `data` and `train`. They replace the task's defaults, and yield to the job.
        reads_raw: Whether the model computes its own features from matrices. `data.normalize` is then always `raw`.
        is_fitted: Whether a method `fit(inputs, labels)` replaces gradient descent. No key of `train` then applies.
        is_ensemble: Whether each member learns from a loss of its own, through `forward(z, each_member=True)`.
        space: The name of its file in search_spaces/, if that is not the model's own name.
    """

    description: str
    options: type[ModelOptions]
    module: str
    tasks: tuple[str, ...]
    # Raise it whenever a change alters the model's results: it is part of every run's name.
    results_version: int
    defaults: Mapping[str, Any] = field(default_factory=dict)
    reads_raw: bool = False
    is_fitted: bool = False
    is_ensemble: bool = False
    space: str | None = None


@dataclass(frozen=True)
class _OptionsWithTemperature(ModelOptions):
    @property
    def uses_temperature(self) -> bool:
        return True


def users_entry(traits: Traits) -> ModelEntry:
    """Return the entry that stands for a user's model. Its options are its keyword arguments, and are not listed."""
    options = _OptionsWithTemperature if traits.uses_temperature else ModelOptions
    return ModelEntry("", options, "", tasks=(), results_version=1, is_ensemble=traits.is_ensemble)
