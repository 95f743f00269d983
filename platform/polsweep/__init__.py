"""Searches and ablation studies of complex-valued networks on PolSAR images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from polsweep.errors import InputError

if TYPE_CHECKING:
    from polsweep.api import Tables, read_tables, run
    from polsweep.models.registry import create_model

__all__ = ["InputError", "Tables", "create_model", "read_tables", "run"]


def __getattr__(name: str) -> Any:
    # On demand, because the models need only torch, and `polsweep --help` none of it.
    if name not in __all__:
        raise AttributeError(f"module 'polsweep' has no attribute '{name}'")
    return getattr(import_module("polsweep.models.registry" if name == "create_model" else "polsweep.api"), name)
