"""Batch norm that whitens complex channels, and that sees the whole batch under DDP.

A channel's value is a vector of P parts: two if complex, one if real. The data is touched only by `moments` and
`affine`, each of which is the other's gradient; all else is arithmetic on one small matrix per channel.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from polsweep.nn.backends import operation
from polsweep.nn.distributed import sum_over_workers
from polsweep.nn.parts import from_parts, part_count, to_parts

# A variance below this share of the squared mean is only rounding noise.
NEGLIGIBLE_VARIANCE = 1e-10
# Rounding leaves a degenerate channel's covariance indefinite by about half this share of its size.
COVARIANCE_ROUNDING = 2e-7


@operation
def moments(x: Tensor, other: Tensor) -> Tensor:
    """Return Σ x·[other, 1]ᵀ over the rows of two real (rows, C, P) tensors, as float64 (C, P, P + 1).

    Example:
        >>> x = torch.tensor([1.0, 2.0]).view(2, 1, 1)
        >>> moments(x, x).tolist()  # The sum of squares, then the sum.
        [[[5.0, 3.0]]]
    """
    left, right = x.double(), other.double()
    return torch.stack([*((left * part[..., None]).sum(0) for part in right.unbind(2)), left.sum(0)], dim=2)


@operation
def affine(x: Tensor, matrix: Tensor) -> Tensor:
    """Return matrix·[x, 1] for each row and channel of real (rows, C, P) `x`. The `matrix` is (C, P, P + 1).

    It is not differentiable on every back end; `Affine` is.

    Example:
        >>> affine(torch.tensor([1.0, 2.0]).view(2, 1, 1), torch.tensor([[[10.0, 1.0]]])).flatten()
        tensor([11., 21.])
    """
    *columns, y = matrix.to(x.dtype).unbind(2)
    for column, part in zip(columns, x.unbind(2), strict=True):
        y = torch.addcmul(y, column, part[..., None])
    return y


class _MeanMoments(torch.autograd.Function):
    """Gives the mean of x·[x, 1]ᵀ over the rows of all workers, and the number of those rows."""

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
    """`Affine.apply(x, matrix)` is `affine(x, matrix)` with its gradients."""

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
    """Return V^(-1/2) of positive definite (C, P, P) matrices, in closed form."""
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

    Args:
        channels: C.
        is_complex: Whether the input is complex.
        eps: Is added to each variance.
        momentum: The share of a batch in the running statistics.

    Example:
        >>> z = BatchNorm2d(3)(5 + 10 * torch.randn(8, 3, 4, 4, dtype=torch.complex64))
        >>> round(z.abs().square().mean().item(), 3)
        1.0
    """

    paired = ("bias",)
    running_mean: Tensor
    running_covariance: Tensor

    def __init__(self, channels: int, is_complex: bool = True, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.is_complex, self.eps, self.momentum = is_complex, eps, momentum
        parts = part_count(is_complex)
        first_gain = [0.5**0.5, 0, 0.5**0.5] if is_complex else [1.0]
        self.gain = nn.Parameter(torch.tensor(first_gain).repeat(channels, 1))
        self.bias = nn.Parameter(torch.zeros(channels, parts))
        self.register_buffer("running_mean", torch.zeros(channels, parts))
        self.register_buffer("running_covariance", torch.eye(parts).repeat(channels, 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        x = to_parts(z)
        rows = x.flatten(0, 2).unflatten(1, self.bias.shape)
        return from_parts(normalise(rows, self).view(x.shape), self.is_complex)

    def matrix(self, rows: Tensor) -> Tensor:
        """Return the float64 (C, P, P + 1) map with which `affine` normalises these real (rows, C, P) values.

        In training, this also updates the running statistics.
        """
        if self.training:
            mean, covariance = self._batch_statistics(rows)
        else:
            mean, covariance = self.running_mean.double(), self.running_covariance.double()
        parts = rows.shape[2]
        variance = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        ridge = self.eps + (parts - 1) * COVARIANCE_ROUNDING * variance
        whitening = _inverse_root(covariance + ridge * torch.eye(parts, device=rows.device))
        linear = self._gain(mean, variance).double() @ whitening
        return torch.cat([linear, self.bias[..., None] - linear @ mean[..., None]], dim=2)

    def _gain(self, mean: Tensor, variance: Tensor) -> Tensor:
        return torch.stack([self.gain[:, :2], self.gain[:, 1:]], 1) if self.is_complex else self.gain[..., None]

    def _batch_statistics(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        raw, count = _MeanMoments.apply(rows)
        mean = raw[..., -1]
        covariance = raw[..., :-1] - mean[:, :, None] * mean[:, None, :]
        with torch.no_grad():
            unbiased = covariance * count / (count - 1).clamp(min=1)
            share = (self.momentum * count.sign()).to(self.running_mean.dtype)  # It is 0 for an empty batch.
            self.running_mean.lerp_(mean.to(share.dtype), share)
            self.running_covariance.lerp_(unbiased.to(share.dtype), share)
        return mean, covariance


@operation
def normalise(x: Tensor, norm: BatchNorm2d) -> Tensor:
    """Apply `norm` to real (rows, C, P) values."""
    return Affine.apply(x, norm.matrix(x))


class FullGainBatchNorm2d(BatchNorm2d):
    """The polyphase networks' batch norm: its gain is any P×P matrix, and a constant channel gives its bias alone.

    Whitening a channel that is constant over the batch multiplies its gradient by eps^(-1/2). Through the sixteen
    norms of a UNet that overflows float32, so such a channel passes no gradient.
    """

    def __init__(self, channels: int, is_complex: bool = True) -> None:
        super().__init__(channels, is_complex)
        parts = part_count(is_complex)
        self.gain = nn.Parameter(torch.eye(parts).repeat(channels, 1, 1) / parts**0.5)

    def _gain(self, mean: Tensor, variance: Tensor) -> Tensor:
        if not self.training:
            return self.gain
        return self.gain * (variance > NEGLIGIBLE_VARIANCE * mean.detach().square().sum(1)[:, None, None])
