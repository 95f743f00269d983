"""Complex convolution of (N, H, W, D, C) volumes, whose depth D runs over the polarimetric elements."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn import spectral
from polsweep.nn.dense import glorot_weight
from polsweep.nn.parts import real_matrix

# From this many products for each voxel and channel on, transforming the channel costs less than it saves.
_SPECTRAL_PRODUCTS = 400


def as_volume(z: Tensor) -> Tensor:
    """Complex (N, C, H, W) as (N, H, W, C, 1): one map, as deep as there are channels."""
    return z.permute(0, 2, 3, 1)[..., None]


def as_plane(volume: Tensor) -> Tensor:
    """(N, H, W, D, C) as (N, H, W, 1, D·C), on which a kernel of depth 1 is a 2-D one."""
    return volume.flatten(3)[:, :, :, None]


def join_maps(volumes: list[Tensor]) -> Tensor:
    """Complex tensors joined along their last axis."""
    return torch.view_as_complex(torch.cat([torch.view_as_real(volume) for volume in volumes], dim=-2))


def _banded(weight: Tensor, depth: int) -> Tensor:
    """A (kh, kw, kd, inputs, outputs) kernel as the 2-D (kh, kw, depth·inputs, depth·outputs) one that equals it."""
    places = torch.arange(depth, device=weight.device)
    taps = places[:, None] - places + weight.shape[2] // 2 + depth
    blocks = F.pad(weight, (0, 0, 0, 0, depth, depth)).index_select(2, taps.flatten()).unflatten(2, (depth, depth))
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)


class RectifiedConv3d(nn.Module):
    """A convolution with a bias, zero-padded to keep the size, then ReLU on each part. The kernel's sides are odd.

    `weight` is (2, height, width, depth, inputs, outputs): real parts, then imaginary.
    """

    is_complex, paired = True, ("weight", "bias")

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int, int]) -> None:
        super().__init__()
        taps = math.prod(kernel)
        self.weight = glorot_weight((2, *kernel, inputs, outputs), taps * inputs, taps * outputs)
        self.bias = nn.Parameter(torch.zeros(outputs, 2))
        self.padding = tuple(side // 2 for side in kernel)
        self.is_spectral = taps * inputs * outputs >= _SPECTRAL_PRODUCTS * (inputs + outputs)

    def forward(self, z: Tensor) -> Tensor:
        # FLOPs are counted on the meta device, and are to be those of the definition.
        if self.is_spectral and z.is_cpu and len(z):
            y = torch.view_as_real(spectral.convolve(z, torch.complex(*self.weight)))
            return torch.view_as_complex((y + self.bias).relu_())
        x, weight = torch.view_as_real(z).flatten(4), real_matrix(*self.weight, in_axis=3)
        depth, inputs = z.shape[3:]
        if (depth == 1 or inputs == 1) and not z.is_meta:
            # One map is too few to fill the processor's vectors, so the depth joins the channels.
            kernel, bias = _banded(weight, depth).permute(3, 2, 0, 1), self.bias.flatten().repeat(depth)
            y = F.conv2d(x.flatten(3).movedim(-1, 1), kernel, bias, padding=self.padding[:2])
        else:
            y = F.conv3d(x.movedim(-1, 1), weight.permute(4, 3, 0, 1, 2), self.bias.flatten(), padding=self.padding)
        return torch.view_as_complex(y.relu_().movedim(1, -1).reshape(*z.shape[:4], *self.bias.shape).contiguous())
