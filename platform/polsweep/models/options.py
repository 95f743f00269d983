"""The two arguments of every built-in model. This module imports no torch, so that a job file is checked at once."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from polsweep.errors import InputError, suggest


@dataclass(frozen=True)
class Inputs:
    """The data that a model is built for.

    Attributes:
        channels: The complex channels of a pixel.
        classes: The number of classes, or None for reconstruction.
        patch_size: The side of a patch or tile.
        real_channels: How many of the first channels have no imaginary part, as T11, T22 and T33 have none.
        layer_sizes: The channels of each layer of a stack, which `polarimetry.stacks` takes apart. Others have none.

    Example:
        >>> Inputs(channels=6, classes=15, real_channels=3).real_scalars
        9
    """

    channels: int
    classes: int | None
    patch_size: int = 16
    real_channels: int = 0
    layer_sizes: tuple[int, ...] = ()

    @property
    def real_scalars(self) -> int:
        """The real numbers in one pixel, which are a real model's channels."""
        return 2 * self.channels - self.real_channels

    @property
    def logits(self) -> int:
        """The number of classes, for a model that needs one."""
        if self.classes is None or self.classes < 1:
            raise InputError(f"this model predicts classes: num_classes must be at least 1, not {self.classes}")
        return self.classes


@dataclass(frozen=True)
class ModelOptions:
    """What a job may set under `model`. A subclass adds fields with defaults, and checks them in `__post_init__`."""

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(type(self)).items():
            value = getattr(self, name)
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise InputError(f"{name} cannot be '{value}'. {suggest(str(value), get_args(kind))}")

    def used(self) -> dict[str, Any]:
        """Return the options that reach the model. The others change neither a run's result nor its name."""
        return asdict(self)

    def check_patch_size(self, patch_size: int) -> None:
        """Raise `InputError` if the model cannot take patches of this size."""

    @property
    def uses_temperature(self) -> bool:
        """Whether the model follows `train.temperature`, which is then a part of a run's name."""
        return False

    @property
    def size_multiple(self) -> int:
        """Tiles whose sides are multiples of this keep whatever shift equivariance the model has."""
        return 1

    def _require_odd_kernel(self, kernel_size: int) -> None:
        if kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd, not {kernel_size}")

    def _require_within(self, **limits: tuple[float, float]) -> None:
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be between {low} and {high}, not {getattr(self, name)}")
