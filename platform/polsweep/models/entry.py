"""What the registry knows of a model before its code is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from polsweep.models.options import ModelOptions


@dataclass(frozen=True)
class ModelEntry:
    """`module` names a class that takes `Inputs` and the `options`.

    `defaults` are dotted keys of `data` and `train` that replace the task's, and yield to the job's. A model that
    `reads_raw` matrices computes its own features, so `data.normalize` is always `raw` for it. One that `is_fitted`
    has a method `fit(inputs, labels)` in place of training by gradients, and no key of `train` reaches it.
    One that `is_ensemble` is trained on the mean of its members' losses, from `forward(z, each_member=True)`.
    `space` is its shipped search space, unless that has the model's name.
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
