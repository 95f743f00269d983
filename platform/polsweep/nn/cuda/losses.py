"""The cross-entropy, poly and focal losses. One launch gives both the loss and its gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda.launching import Pointer, kernel, launch, piece, pieces
from polsweep.nn.losses import LEAST_DOUBT, Loss

_ROWS, _CLASSES = tl.constexpr(64), tl.constexpr(16)
_LEAST_DOUBT = tl.constexpr(LEAST_DOUBT)


@triton.jit
def _some_logits(
    starts: tl.tensor, inside: tl.tensor, first: tl.tensor, classes: tl.tensor, parts: tl.tensor
) -> tl.tuple:
    """Return the classes from `first` on, and the offsets and the mask of their logits in each row."""
    k = first + tl.arange(0, _CLASSES)[None, :]
    return k, starts[:, None] + k * parts, inside[:, None] & (k < classes)


@kernel
def _loss(
    x: Pointer,
    labels: Pointer,
    class_weights: Pointer,
    partial: Pointer,
    x_gradient: Pointer,
    count: tl.int32,
    classes: tl.int32,
    parts: tl.int32,
    epsilon: tl.float32,
    gamma: tl.float32,
    smoothing: tl.float32,
) -> None:
    """A row is one part of one sample. Its loss is −log p·(1 − p)^γ + ε(1 − p), which covers all three kinds."""
    row = piece(tl.program_id(0), _ROWS)
    inside, starts = row < count * parts, row // parts * classes * parts + row % parts
    label = tl.load(labels + row // parts, inside, -1).to(tl.int32)
    counts = (label >= 0) & (label < classes)
    weight = tl.load(class_weights + label, counts, 0.0) / parts
    true = tl.load(x + starts + label * parts, counts, 0.0)

    largest = tl.load(x + starts, inside, 0.0)
    exponentials, total = tl.zeros((_ROWS,), tl.float32), tl.zeros((_ROWS,), tl.float32)
    for first in range(0, classes, _CLASSES):
        _k, places, is_logit = _some_logits(starts, inside, first, classes, parts)
        logits = tl.load(x + places, is_logit, 0.0)
        higher = tl.maximum(largest, tl.max(tl.where(is_logit, logits, largest[:, None]), 1))
        terms = tl.where(is_logit, tl.exp(logits - higher[:, None]), 0.0)
        exponentials = exponentials * tl.exp(largest - higher) + tl.sum(terms, 1)
        largest, total = higher, total + tl.sum(logits, 1)
    log_total = tl.log(tl.where(inside, exponentials, 1.0))

    log_p = tl.where(counts, true - largest - log_total, 0.0)
    p = tl.exp(log_p)
    doubt = tl.maximum(1 - p, _LEAST_DOUBT)
    focus = tl.exp(gamma * tl.log(doubt))
    own = -log_p * focus + epsilon * (1 - p)
    losses = own + smoothing * (largest + log_total - total / classes - own)
    tl.store(partial + tl.program_id(0), tl.sum(losses * weight, 0))

    to_focus = tl.where(1 - p < _LEAST_DOUBT, 0.0, log_p * gamma * focus / doubt * p)
    to_log_p = (1 - smoothing) * (to_focus - focus - epsilon * p)
    for first in range(0, classes, _CLASSES):
        k, places, is_logit = _some_logits(starts, inside, first, classes, parts)
        shares = tl.exp(tl.load(x + places, is_logit, 0.0) - largest[:, None] - log_total[:, None])
        gradient = to_log_p[:, None] * (tl.where(k == label[:, None], 1.0, 0.0) - shares)
        tl.store(x_gradient + places, weight[:, None] * (gradient + smoothing * (shares - 1 / classes)), is_logit)


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, labels: Tensor, class_weights: Tensor, loss: Loss) -> Tensor:
        partial, to_x = x.new_empty(pieces(len(x) * x.shape[2], _ROWS)), torch.empty_like(x)
        constants = (
            loss.epsilon if loss.kind == "poly" else 0,
            loss.gamma if loss.kind == "focal" else 0,
            loss.smoothing,
        )
        launch(_loss, (len(partial),), x, labels, class_weights, partial, to_x, *x.shape, *map(float, constants))
        ctx.save_for_backward(to_x)
        return partial.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * gradient, None, None, None


def summed_loss(x: Tensor, labels: Tensor, class_weights: Tensor, loss: Loss) -> Tensor:
    """Compute `polsweep.nn.losses.summed_loss` for any kind but `mse`."""
    return _SummedLoss.apply(x.contiguous(), labels.long().contiguous(), class_weights.contiguous(), loss)
