"""Searches and ablation studies of complex-valued networks on PolSAR images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polsweep.errors import InputError

if TYPE_CHECKING:
    from polsweep.api.campaigns import Tables, read_tables, run
    from polsweep.api.models import Model, evaluate, export, load_model, predict
    from polsweep.evaluation.accuracy import Accuracy
    from polsweep.models.registry import create_model

__all__ = [
    "Accuracy",
    "InputError",
    "Model",
    "Tables",
    "create_model",
    "evaluate",
    "export",
    "load_model",
    "predict",
    "read_tables",
    "run",
]

_MODULES = {
    **dict.fromkeys(["Tables", "read_tables", "run"], "polsweep.api.campaigns"),
    **dict.fromkeys(["Model", "evaluate", "export", "load_model", "predict"], "polsweep.api.models"),
    "Accuracy": "polsweep.evaluation.accuracy",
    "create_model": "polsweep.models.registry",
}


def __getattr__(name: str) -> Any:
    # On demand, because the models need only torch, a map no Ray, and `polsweep --help` none of it.
    if name not in _MODULES:
        raise AttributeError(f"module 'polsweep' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)
