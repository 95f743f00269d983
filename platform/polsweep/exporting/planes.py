"""The real planes that an exported model takes in place of complex channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.inference.predictor import TrainedLayer
from polsweep.polarimetry.bases import MATRIX_SIZE
from polsweep.polarimetry.stacks import join_layers, split_layers


@dataclass(frozen=True)
class LayerPlanes:
    """A layer has a plane for each of its first channels, its `powers`, and then two for each complex channel."""

    layer: TrainedLayer

    @property
    def powers(self) -> int:
        return 0 if self.layer.basis == "S2" else MATRIX_SIZE[len(self.layer.channels)]

    @property
    def names(self) -> list[str]:
        channels = self.layer.channels
        names = [
            *channels[: self.powers],
            *(f"{name}_{part}" for name in channels[self.powers :] for part in ("real", "imag")),
        ]
        return [f"{self.layer.name}:{name}" if self.layer.name else name for name in names]

    def to_channels(self, planes: Tensor) -> Tensor:
        """Turn real (P, H, W) planes into complex (H, W, C) channels."""
        powers, products = planes[: self.powers], planes[self.powers :]
        if not len(products):
            return torch.complex(powers, 0 * powers).permute(1, 2, 0)
        real, imag = torch.cat([powers, products[::2]]), F.pad(products[1::2], (0, 0, 0, 0, self.powers, 0))
        return torch.complex(real, imag).permute(1, 2, 0)

    def to_planes(self, channels: Tensor) -> Tensor:
        """Undo `to_channels`."""
        parts = torch.view_as_real(channels).permute(2, 3, 0, 1)
        return torch.cat([parts[: self.powers, 0], parts[self.powers :].flatten(0, 1)])


class Planes:
    """The planes of a model are those of each of its layers in turn."""

    def __init__(self, layers: Sequence[TrainedLayer]) -> None:
        self.layers = list(map(LayerPlanes, layers))
        self.names = [name for layer in self.layers for name in layer.names]

    def split(self, planes: Tensor) -> list[Tensor]:
        """Return the complex (H, W, n) channels of each layer, given real (P, H, W) planes."""
        own = planes.split([len(layer.names) for layer in self.layers])
        return [layer.to_channels(each) for layer, each in zip(self.layers, own, strict=True)]

    def to_channels(self, planes: Tensor) -> Tensor:
        """Turn real (P, H, W) planes into the model's complex (H, W, C) channels."""
        return join_layers(self.split(planes))

    def to_planes(self, channels: Tensor) -> Tensor:
        """Undo `to_channels`."""
        own = split_layers(channels, [len(each.layer.channels) for each in self.layers])
        return torch.cat([layer.to_planes(each) for layer, each in zip(self.layers, own, strict=True)])
