"""What a job may set on the multiview ensemble, and its registry entry. This module imports no torch."""

from dataclasses import dataclass

from polsweep.errors import InputError
from polsweep.models.entry import ModelEntry
from polsweep.models.options import ModelOptions

_MOST_MEMBERS, _MOST_STRIDE, _RADIUS = 8, 16, 7


@dataclass(frozen=True)
class View:
    """A square grid of cells `stride` pixels apart, with `radius` of them on each side of the pixel's own."""

    stride: int
    radius: int = _RADIUS

    @property
    def cell(self) -> int:
        """The side of the boxcar that makes a cell: the stride, rounded up to an odd number."""
        return self.stride | 1

    @property
    def side(self) -> int:
        return 2 * self.radius + 1

    @property
    def reach(self) -> int:
        """The distance of the farthest pixel that is read."""
        return self.radius * self.stride + self.cell // 2

    def within(self, patch_size: int) -> "View":
        """Return the view with as many cells as fit in the patch. Its radius is negative if none does."""
        return View(self.stride, min(((patch_size - 1) // 2 - self.cell // 2) // self.stride, self.radius))


@dataclass(frozen=True)
class MultiviewOptions(ModelOptions):
    """`pooling`, `convolution` and `layout` have a stride for each member of that kind.

    A `layout` member is left out unless the patch holds its whole view and two pixels more.
    """

    pooling: tuple[int, ...] = (1, 2)
    convolution: tuple[int, ...] = (1, 2)
    layout: tuple[int, ...] = (2, 3)
    width: int = 16
    dropout: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(width=(2, 256), dropout=(0, 0.9))
        for name in ("pooling", "convolution", "layout"):
            strides = getattr(self, name)
            if not (
                isinstance(strides, list | tuple)
                and len(strides) <= _MOST_MEMBERS
                and all(isinstance(stride, int) and 1 <= stride <= _MOST_STRIDE for stride in strides)
            ):
                raise InputError(
                    f"{name} must list up to {_MOST_MEMBERS} strides between 1 and {_MOST_STRIDE}, "
                    f"such as [1, 2], not {strides}"
                )
            object.__setattr__(self, name, tuple(strides))
        if not self.pooling + self.convolution:
            raise InputError("pooling or convolution must list at least one stride")

    def check_patch_size(self, patch_size: int) -> None:
        stride = max(self.pooling + self.convolution)
        cell = View(stride).cell
        if patch_size < cell:
            raise InputError(f"a stride of {stride} needs a patch_size of at least {cell}, not {patch_size}")


ENTRIES = {
    "multiview": ModelEntry(
        "Ensemble of small real networks that pool or convolve a pixel's surroundings at several scales",
        MultiviewOptions,
        "polsweep.models.multiview.network:Multiview",
        tasks=("pixel",),
        results_version=2,
        defaults={
            "data.patch_size": 31,
            "train.epochs": 40,
            "train.batch_size": 64,
            "train.lr": 5e-3,
            "train.weight_decay": 0.5,
            "train.loss": "ce",
            "train.label_smoothing": 0.1,
            "train.flips": False,
            "train.keep": "last",
        },
        reads_raw=True,
        is_ensemble=True,
    ),
}
