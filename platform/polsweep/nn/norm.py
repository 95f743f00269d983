"""Batch norm that whitens complex channels, and that sees the whole batch under DDP.

A channel's value is a vector of P parts: two if complex, one if real. The data is touched only by `moments` and
`affine`, each of which is the other's gradient; all else is arithmetic on one small matrix per channel.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from polsweep.nn.backends import operation
from polsweep.nn.parts import from_parts, to_parts

_FLAT = 1e-10  # a variance that is only rounding noise, relative to the squared mean


@operation
def moments(x: Tensor, other: Tensor) -> Tensor:
    """Σ a·[b, 1]ᵀ over rows: two real (rows, C, P) tensors to float64 (C, P, P + 1)."""
    left, right = x.double(), other.double()
    return torch.stack([*((left * part[..., None]).sum(0) for part in right.unbind(2)), left.sum(0)], dim=2)


@operation
def affine(x: Tensor, matrix: Tensor) -> Tensor:
    """matrix·[x, 1] for each row and channel: real (rows, C, P) and (C, P, P + 1) to (rows, C, P)."""
    *columns, y = matrix.to(x.dtype).unbind(2)
    for column, part in zip(columns, x.unbind(2), strict=True):
        y = torch.addcmul(y, column, part[..., None])
    return y


def sum_over_workers(values: Tensor) -> Tensor:
    if dist.is_available() and dist.is_initialized():
        values = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(values)
    return values


class _MeanMoments(torch.autograd.Function):
    """The mean of x·[x, 1]ᵀ over the rows of all workers, and the number of those rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        sums = moments(x, x)
        totals = sum_over_workers(torch.cat([sums.flatten(), sums.new_full((1,), len(x))]))
        count = totals[-1].clone()
        ctx.save_for_backward(x, count)
        ctx.mark_non_differentiable(count)
        return totals[:-1].view(sums.shape) / count.clamp(min=1), count

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> Tensor:
        x, count = ctx.saved_tensors
        square, mean = (sum_over_workers(gradient) / count.clamp(min=1)).split([x.shape[2], 1], dim=2)
        return affine(x, torch.cat([square + square.mT, mean], dim=2))


class Affine(torch.autograd.Function):
    """`affine` with its gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(x, matrix)
        return affine(x, matrix)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, matrix = ctx.saved_tensors
        transposed = nn.functional.pad(matrix[..., :-1].mT, (0, 1))
        return affine(gradient, transposed), moments(gradient, x)


def _inverse_root(covariance: Tensor) -> Tensor:
    """V^(-1/2) of positive definite (C, P, P) matrices, in closed form."""
    if covariance.shape[1] == 1:
        return covariance.rsqrt()
    rr, ri, _, ii = covariance.flatten(1).unbind(1)
    root = (rr * ii - ri * ri).sqrt()
    adjugate = torch.stack([ii + root, -ri, -ri, rr + root], dim=1)
    return (adjugate / (root * (rr + ii + 2 * root).sqrt())[:, None]).view_as(covariance)


class BatchNorm2d(nn.Module):
    """Batch norm on (N, C, H, W). Evaluation uses running statistics.

    A complex channel is whitened by its 2×2 covariance, then given a symmetric gain (rr, ri, ii), at first I/√2,
    and a complex bias. On real channels it equals `torch.nn.BatchNorm2d`. When torch.distributed is initialised,
    training statistics span all workers, on the CPU too.
    """

    paired = ("bias",)
    running_mean: Tensor
    running_covariance: Tensor

    def __init__(self, channels: int, is_complex: bool = True, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.is_complex, self.eps, self.momentum = is_complex, eps, momentum
        parts = 1 + is_complex
        self.gain = nn.Parameter(torch.tensor([0.5**0.5, 0, 0.5**0.5] if is_complex else [1.0]).repeat(channels, 1))
        self.bias = nn.Parameter(torch.zeros(channels, parts))
        self.register_buffer("running_mean", torch.zeros(channels, parts))
        self.register_buffer("running_covariance", torch.eye(parts).repeat(channels, 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z)
        rows = x.flatten(0, 2).unflatten(1, self.bias.shape)
        return from_parts(Affine.apply(rows, self.matrix(rows)).view(x.shape), self.is_complex)

    def matrix(self, rows: Tensor) -> Tensor:
        """The float64 (C, P, P + 1) map that `affine` applies to normalise these real (rows, C, P) values."""
        if self.training:
            mean, covariance = self._batch_statistics(rows)
        else:
            mean, covariance = self.running_mean.double(), self.running_covariance.double()
        parts = rows.shape[2]
        variance = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        # Rounding leaves a degenerate channel's covariance indefinite by about 1e-7 of its size.
        ridge = self.eps + (parts - 1) * 2e-7 * variance
        whitening = _inverse_root(covariance + ridge * torch.eye(parts, device=rows.device))
        linear = self._gain(mean, variance).double() @ whitening
        return torch.cat([linear, self.bias[..., None] - linear @ mean[..., None]], dim=2)

    def _gain(self, mean: Tensor, variance: Tensor) -> Tensor:
        return self.gain[:, [0, 1, 1, 2]].view(-1, 2, 2) if self.is_complex else self.gain[..., None]

    def _batch_statistics(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        raw, count = _MeanMoments.apply(rows)
        mean = raw[..., -1]
        covariance = raw[..., :-1] - mean[:, :, None] * mean[:, None, :]
        with torch.no_grad():
            unbiased = covariance * count / (count - 1).clamp(min=1)
            share = (self.momentum * count.sign()).to(self.running_mean.dtype)  # An empty batch teaches nothing.
            self.running_mean.lerp_(mean.to(share.dtype), share)
            self.running_covariance.lerp_(unbiased.to(share.dtype), share)
        return mean, covariance


class FullGainBatchNorm2d(BatchNorm2d):
    """The polyphase networks' batch norm: its gain is any P×P matrix, and a flat channel gives its bias alone.

    Whitening a channel that is constant over the batch multiplies its gradient by eps^(-1/2). Through the sixteen
    norms of a UNet that overflows float32, so such a channel passes no gradient.
    """

    def __init__(self, channels: int, is_complex: bool = True) -> None:
        super().__init__(channels, is_complex)
        parts = 1 + is_complex
        self.gain = nn.Parameter(torch.eye(parts).repeat(channels, 1, 1) / parts**0.5)

    def _gain(self, mean: Tensor, variance: Tensor) -> Tensor:
        if not self.training:
            return self.gain
        return self.gain * (variance > _FLAT * mean.detach().square().sum(1)[:, None, None])
