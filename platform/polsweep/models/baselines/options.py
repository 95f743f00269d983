"""What a job may set on each baseline. This module imports no torch. The defaults are the papers'."""

from dataclasses import asdict, dataclass
from typing import Any

from polsweep.errors import InputError
from polsweep.models.options import ModelOptions

_DROPOUT = (0, 0.9)
_MAX_WINDOWS, _MAX_WINDOW = 8, 255


def _require_whole_heads(width: int, heads: int) -> None:
    if width % heads:
        raise InputError(f"width must be a multiple of heads, but {width} does not divide by {heads}")


@dataclass(frozen=True)
class SvmOptions(ModelOptions):
    """`gamma` is the RBF kernel's, as a multiple of 1 / (features × their variance)."""

    c: float = 1.0
    gamma: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(c=(1e-6, 1e6), gamma=(1e-6, 1e6))


@dataclass(frozen=True)
class MlpOptions(ModelOptions):
    windows: tuple[int, ...] = (3, 7, 15)
    width: int = 64
    depth: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(width=(1, 4096), depth=(1, 8))
        if not (
            isinstance(self.windows, list | tuple)
            and 1 <= len(self.windows) <= _MAX_WINDOWS
            and all(isinstance(side, int) and side % 2 and 1 <= side <= _MAX_WINDOW for side in self.windows)
        ):
            raise InputError(
                f"windows must list 1 to {_MAX_WINDOWS} odd sides between 1 and {_MAX_WINDOW}, "
                f"such as [3, 7, 15], not {self.windows}"
            )
        object.__setattr__(self, "windows", tuple(self.windows))

    def used(self) -> dict[str, Any]:
        return asdict(self) | {"windows": list(self.windows)}


@dataclass(frozen=True)
class HaarCnnOptions(ModelOptions):
    """Every convolution's channels are a multiple of `width`, from 1 to 12 times."""

    width: int = 32
    dropout: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(width=(1, 128), dropout=_DROPOUT)

    def check_patch_size(self, patch_size: int) -> None:
        if patch_size < 2:
            raise InputError("The Haar transform takes pairs of pixels. Use a patch_size of at least 2.")


@dataclass(frozen=True)
class BranchedOptions(ModelOptions):
    """The options of CV-CNN-SE and SDF2Net. The linear layers have `head_width` units and half as many."""

    filters: int = 16
    kernel_size: int = 3
    head_width: int = 128
    dropout: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(filters=(1, 128), kernel_size=(1, 15), head_width=(2, 4096), dropout=_DROPOUT)
        self._require_odd_kernel(self.kernel_size)


@dataclass(frozen=True)
class EncoderOptions(ModelOptions):
    """The options that all transformers have."""

    width: int = 64
    depth: int = 5
    heads: int = 4
    dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(width=(2, 1024), depth=(1, 24), heads=(1, 32), dropout=_DROPOUT)


@dataclass(frozen=True)
class HybridCvnetOptions(EncoderOptions):
    """`filters` are the first convolution's. The linear layers have `head_width` units and half as many."""

    depth: int = 4
    filters: int = 16
    head_width: int = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(filters=(1, 64), head_width=(2, 8192))


@dataclass(frozen=True)
class CvMsatvitOptions(HybridCvnetOptions):
    width: int = 32
    filters: int = 8
    head_width: int = 1024


@dataclass(frozen=True)
class CfatOptions(EncoderOptions):
    heads: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_whole_heads(self.width, self.heads)


@dataclass(frozen=True)
class VitOptions(EncoderOptions):
    dropout: float = 0.0
    token_size: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(token_size=(1, 64))
        _require_whole_heads(self.width, self.heads)


@dataclass(frozen=True)
class VmambaOptions(ModelOptions):
    """There are two stages of `depth` blocks; the second has half the resolution and twice the `width`."""

    width: int = 44
    depth: int = 2
    state_size: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(width=(2, 512), depth=(1, 12), state_size=(1, 64))
