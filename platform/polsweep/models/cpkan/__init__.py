"""CV-CPKAN (doi 10.3390/rs18020330), and the simpler networks of its Table 5."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polsweep.models.cpkan.network import Cpkan, MultiBranchBlock

__all__ = ["Cpkan", "MultiBranchBlock"]


def __getattr__(name: str) -> Any:
    # The classes load on demand, because checking a job imports this package's options and must not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.network"), name)
