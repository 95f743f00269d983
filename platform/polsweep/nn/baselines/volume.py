"""Complex convolution of (N, H, W, D, C) volumes, whose depth D runs over the polarimetric elements."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.nn.baselines import batch_last
from polsweep.nn.baselines.fully_connected import as_complex, glorot_weight

# From this many products for each voxel and channel on, transforming the channel costs less than it saves.
_SPECTRAL_PRODUCTS = 200
# So many outputs are likely to meet a transform next, and are best made in its layout.
_MANY_MAPS = 16


def as_volume(z: Tensor) -> Tensor:
    """View complex (N, C, H, W) as (N, H, W, C, 1): one map, as deep as there are channels."""
    return z.permute(0, 2, 3, 1)[..., None]


def as_plane(volume: Tensor) -> Tensor:
    """Reshape (N, H, W, D, C) to (N, H, W, 1, D·C), on which a kernel of depth 1 is a 2-D one."""
    return volume.flatten(3)[:, :, :, None]


def join_maps(volumes: list[Tensor]) -> Tensor:
    """Join complex tensors along their last axis."""
    return torch.view_as_complex(torch.cat([torch.view_as_real(volume) for volume in volumes], dim=-2))


def _real_kernel(weight: Tensor) -> Tensor:
    """Turn complex (outputs, kh, kw, kd, inputs) into real (2·outputs, kh, kw, kd, 2·inputs), for alternating parts.

    That is the order in which a channels-last convolution reads it. `parts.real_matrix` would cost a small layer a
    third of its time in copies.
    """
    conjugate = weight.conj()
    rows = torch.view_as_real(torch.stack([conjugate, 1j * conjugate], dim=1))
    return rows.view(2 * len(weight), *weight.shape[1:4], -1)


class RectifiedConv3d(nn.Module):
    """A convolution with a bias, zero-padded to keep the size, then ReLU on each part. The kernel's sides are odd.

    With several `groups` it is that many convolutions, each from `inputs` to `outputs` maps. They all read the input
    if it has only `inputs` maps, and else a share each. `weight` is (groups·outputs, height, width, depth, inputs, 2),
    and the parts of `bias` alternate.
    """

    is_complex = True
    paired = ("weight", "bias")

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int, int], groups: int = 1) -> None:
        super().__init__()
        taps = math.prod(kernel)
        self.weight = glorot_weight((groups * outputs, *kernel, inputs, 2), taps * inputs, taps * outputs)
        self.bias = nn.Parameter(torch.zeros(2 * groups * outputs))
        self.padding = tuple(side // 2 for side in kernel)
        self.by_products: Callable[[Tensor, Tensor], Tensor] | None = None
        if inputs == 1 and groups * outputs >= _MANY_MAPS:
            self.by_products = batch_last.convolve_windows
        elif taps * inputs * outputs >= _SPECTRAL_PRODUCTS * (inputs + outputs):
            self.by_products = batch_last.convolve_spectra

    def forward(self, z: Tensor) -> Tensor:
        weight = torch.view_as_complex(self.weight)
        if self.by_products and z.is_cpu and len(z):
            y = torch.view_as_real(self.by_products(z.movedim(0, -1), weight))
            biases = self.bias.view(-1, 1, 2).expand(y.shape[3:]).contiguous()  # so that the sum runs along whole rows
            return torch.view_as_complex((y + biases).relu_()).movedim(-1, 0)
        x, kernel, groups = torch.view_as_real(z), _real_kernel(weight), z.shape[4] // weight.shape[4]
        is_plane = z.shape[3] == weight.shape[3] == 1
        convolve, axes = (F.conv2d, 2) if is_plane else (F.conv3d, 3)
        x, kernel = (each.flatten(axes + 1).movedim(-1, 1) for each in (x, kernel))
        y = convolve(x, kernel, self.bias, padding=self.padding[:axes], groups=groups)
        return as_complex(y.relu_().movedim(1, -1).reshape(*z.shape[:4], len(weight), 2), z)
