"""What a job may set on CV-CPKAN, and its registry entry. This module imports no torch."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from polsweep.errors import InputError
from polsweep.models.entry import ModelEntry
from polsweep.models.options import ModelOptions


@dataclass(frozen=True)
class CpkanOptions(ModelOptions):
    """The defaults are the paper's. `layer`, `domain` and `block` span the rows of its Table 5."""

    layer: Literal["kan", "conv"] = "kan"
    domain: Literal["complex", "real"] = "complex"
    block: Literal["multi-branch", "plain"] = "multi-branch"
    grid_size: int = 5
    grid_range: float = 1.0
    kernel_size: int = 3
    blocks: int = 2
    width: int = 5
    expansion: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(
            grid_size=(1, 100),
            grid_range=(0.001, 1000),
            kernel_size=(1, 15),
            blocks=(1, 6),
            width=(1, 256),
            expansion=(1, 32),
        )
        self._require_odd_kernel(self.kernel_size)

    def used(self) -> dict[str, Any]:
        unused = set()
        if self.layer == "conv":
            unused |= {"grid_size", "grid_range"}
        if self.block == "plain":
            unused.add("expansion")
        return {name: value for name, value in asdict(self).items() if name not in unused}

    def check_patch_size(self, patch_size: int) -> None:
        if patch_size < 2**self.blocks:
            raise InputError(
                f"{self.blocks} blocks halve a patch of {patch_size} pixels to nothing. "
                f"Use fewer blocks, or a patch_size of at least {2**self.blocks}."
            )


ENTRIES = {
    "cv-cpkan": ModelEntry(
        "Complex-valued convolutional Kolmogorov–Arnold network, with its CNN and real ablations",
        CpkanOptions,
        "polsweep.models.cpkan.network:Cpkan",
        tasks=("pixel",),
        results_version=1,
    ),
}
