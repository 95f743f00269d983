"""Products of real matrices. On a CPU the large ones run as 1×1 convolutions: oneDNN can be twice as fast as MKL."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

# With fewer images than this, torch takes a 1×1 convolution on one thread back to MKL.
_IMAGES = 16
# Below this many multiply-adds, the calls cost more than the arithmetic.
LARGE_PRODUCT = 2**21


def _suits_onednn(x: Tensor, columns: int) -> bool:
    return x.is_cpu and len(x) % _IMAGES == 0 and x.numel() * columns >= LARGE_PRODUCT


def _as_images(x: Tensor) -> Tensor:
    return x.unflatten(0, (_IMAGES, 1, -1)).permute(0, 3, 1, 2)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` on (rows, inputs)."""
    if not _suits_onednn(x, len(weight)):
        return F.linear(x, weight, bias)
    return F.conv2d(_as_images(x), weight[..., None, None], bias).permute(0, 2, 3, 1).flatten(0, 2)


class _Contract(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        shape = (right.shape[1], left.shape[1], 1, 1)
        return conv2d_weight(_as_images(left), shape, _as_images(right)).flatten(1).T.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        return linear(right, gradient), linear(left, gradient.T)


def contract(left: Tensor, right: Tensor) -> Tensor:
    """Return leftᵀ·right for two tall matrices. Neither is transposed or repacked, for the result or its gradients."""
    return _Contract.apply(left, right) if _suits_onednn(left, right.shape[1]) else left.T @ right
