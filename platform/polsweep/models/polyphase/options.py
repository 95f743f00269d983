"""What a job may set on the shift-equivariant networks, and their registry entries. This module imports no torch."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from polsweep.errors import InputError
from polsweep.models.entry import ModelEntry
from polsweep.models.options import ModelOptions

_MAX_CHANNELS = 2048
_MAX_MLP_LAYERS, _MAX_MLP_SIZE = 8, 256


@dataclass(frozen=True)
class PolyphaseOptions(ModelOptions):
    """The ResNet's and the UNet's options. The defaults are the paper's."""

    domain: Literal["complex", "real", "real-matched"] = "complex"
    sampling: Literal["lps", "aps", "lpf", "stride"] = "lps"
    projection: Literal["norm", "polydec", "mlp", "msoftmax", "psoftmax"] = "polydec"
    poly_order: int = 5
    mlp_sizes: tuple[int, ...] = (8, 16, 8)
    gumbel: Literal["soft", "straight-through"] = "soft"
    low_pass: bool = True
    max_pool: bool = False
    kernel_size: int = 3
    width: int = 16
    depth: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_within(poly_order=(1, 12), kernel_size=(1, 15), width=(1, 512), depth=(1, 8))
        self._require_odd_kernel(self.kernel_size)
        if self.width * 2**self.depth > _MAX_CHANNELS:
            raise InputError(
                f"width {self.width} doubles to {self.width * 2**self.depth} channels at depth {self.depth}, "
                f"and {_MAX_CHANNELS} is the most. Lower width or depth."
            )
        sizes = self.mlp_sizes
        if not (
            isinstance(sizes, list | tuple)
            and 1 <= len(sizes) <= _MAX_MLP_LAYERS
            and all(isinstance(size, int) and 1 <= size <= _MAX_MLP_SIZE for size in sizes)
        ):
            raise InputError(
                f"mlp_sizes must list 1 to {_MAX_MLP_LAYERS} hidden sizes between 1 and {_MAX_MLP_SIZE}, "
                f"such as [8, 16, 8], not {sizes}"
            )
        object.__setattr__(self, "mlp_sizes", tuple(sizes))

    @property
    def is_complex(self) -> bool:
        return self.domain == "complex"

    @property
    def uses_temperature(self) -> bool:
        return self.sampling == "lps"

    @property
    def size_multiple(self) -> int:
        return 2**self.depth

    @property
    def widths(self) -> list[int]:
        """The channels at each resolution. √2 times as many real ones hold as many real weights as complex ones."""
        scale = math.sqrt(2) if self.domain == "real-matched" else 1
        return [round(scale * self.width * 2**level) for level in range(self.depth + 1)]

    def used(self) -> dict[str, Any]:
        projects = self.is_complex and self.sampling == "lps"
        is_used = {
            "projection": projects,
            "poly_order": projects and self.projection == "polydec",
            "mlp_sizes": projects and self.projection == "mlp",
            "gumbel": self.uses_temperature,
            "low_pass": self.sampling in ("lps", "aps"),
        }
        values = asdict(self) | {"mlp_sizes": list(self.mlp_sizes)}
        return {name: value for name, value in values.items() if is_used.get(name, True)}


@dataclass(frozen=True)
class AutoencoderOptions(PolyphaseOptions):
    """The paper's autoencoder is wider and shallower, and has no low-pass."""

    low_pass: bool = False
    width: int = 64
    depth: int = 2

    def latent_ratio(self, in_channels: int) -> float:
        """Return the real scalars of the latent over those of a complex input. Above 1, nothing is compressed."""
        parts = 2 if self.is_complex else 1
        return parts * self.widths[-1] / 4**self.depth / (2 * in_channels)


ENTRIES = {
    "resnet": ModelEntry(
        "Shift-invariant residual classifier with polyphase sampling, complex or real",
        PolyphaseOptions,
        "polsweep.models.polyphase.networks:ResNet",
        tasks=("image", "pixel"),
        results_version=2,
        space="polyphase",
    ),
    "unet": ModelEntry(
        "Shift-equivariant UNet with polyphase sampling, complex or real",
        PolyphaseOptions,
        "polsweep.models.polyphase.networks:UNet",
        tasks=("segmentation",),
        results_version=1,
        space="polyphase",
    ),
    "autoencoder": ModelEntry(
        "Shift-equivariant autoencoder with polyphase sampling, complex or real",
        AutoencoderOptions,
        "polsweep.models.polyphase.networks:Autoencoder",
        tasks=("reconstruction",),
        results_version=1,
        space="polyphase",
    ),
}
