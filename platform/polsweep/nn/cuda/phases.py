"""Blending an image's four phases, spreading an image over them, and the Gumbel softmax that weighs them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from polsweep.nn.cuda.launching import BLOCK, Pointer, kernel, launch, only_if, piece, pieces, unravel
from polsweep.nn.polyphase import learned
from polsweep.nn.projections import Projection

_SAMPLES = tl.constexpr(32)
_NEGLIGIBLE_LOGIT = tl.constexpr(learned.NEGLIGIBLE_LOGIT)


@kernel
def _resample(
    source: Pointer,
    target: Pointer,
    weights: Pointer,
    other: Pointer,
    partial: Pointer,
    has_other: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channels: tl.int32,
    SPREADS: tl.constexpr,
) -> None:
    """Blend or spread `source` into `target`. The sizes are those of the smaller image.

    If there is an `other` tensor of the target's shape, `partial` gets the four phases' overlaps of it and the source.
    """
    size = height * width * channels
    number = tl.program_id(0) // tl.cdiv(size, BLOCK)
    index = piece(tl.program_id(0) % tl.cdiv(size, BLOCK), BLOCK)
    _first, y, x, c = unravel(index, height, width, channels)
    inside, in_half = index < size, number * size + index
    compares = only_if(inside, has_other != 0)
    half = tl.load(source + in_half, inside, 0.0) if SPREADS else tl.load(other + in_half, compares, 0.0)
    blended = tl.zeros((BLOCK,), tl.float32)
    for phase in tl.static_range(4):
        in_full = 4 * number * size + ((2 * y + phase // 2) * 2 * width + 2 * x + phase % 2) * channels + c
        weight = tl.load(weights + 4 * number + phase)
        if SPREADS:
            tl.store(target + in_full, weight * half, inside)
            full = tl.load(other + in_full, compares, 0.0)
        else:
            full = tl.load(source + in_full, inside, 0.0)
            blended += weight * full
        if has_other != 0:
            tl.store(partial + 4 * tl.program_id(0) + phase, tl.sum(half * full, 0))
    if not SPREADS:
        tl.store(target + in_half, blended, inside)


def _resampled(source: Tensor, weights: Tensor, other: Tensor | None, spreads: bool) -> tuple[Tensor, Tensor | None]:
    images, height, width, channels = source.shape
    half = (height, width) if spreads else (height // 2, width // 2)
    target = source.new_empty(images, *((2 * height, 2 * width) if spreads else half), channels)
    partial = source.new_empty(images, pieces(half[0] * half[1] * channels, BLOCK), 4)
    tensors = source, target, weights, target if other is None else other, partial
    launch(_resample, (partial.shape[:2].numel(),), *tensors, int(other is not None), *half, channels, spreads)
    return target, None if other is None else partial.sum(1)


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, spreads: bool) -> Tensor:
        ctx.spreads = spreads
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weights)
        return _resampled(x, weights, None, spreads)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        return *_resampled(gradient.contiguous(), weights, x, not ctx.spreads), None


def blend(x: Tensor, weights: Tensor) -> Tensor:
    """Compute `polsweep.nn.phases.blend`."""
    return _Resample.apply(x.contiguous(), weights.contiguous(), False)


def spread(x: Tensor, weights: Tensor) -> Tensor:
    """Compute `polsweep.nn.phases.spread`."""
    return _Resample.apply(x.contiguous(), weights.contiguous(), True)


@triton.jit
def _log_softmax(logits: tl.tensor) -> tl.tensor:
    lowered = logits - tl.max(logits, 1)[:, None]
    return lowered - tl.log(tl.sum(tl.exp(lowered), 1))[:, None]


@kernel
def _gumbel(
    scores: Pointer, waits: Pointer, temperature: Pointer, entropy: Pointer, blends: Pointer, count: tl.int32
) -> None:
    """One program takes all `count` samples, of which there are few. Everything is float64."""
    total = tl.zeros((_SAMPLES,), tl.float64)
    for first in range(0, count, _SAMPLES):
        sample = first + tl.arange(0, _SAMPLES)
        places, inside = 4 * sample[:, None] + tl.arange(0, 4)[None, :], sample[:, None] < count
        logits = tl.load(scores + places, inside, 0.0)
        plain = _log_softmax(logits)
        total -= tl.where(sample < count, tl.sum(tl.exp(plain) * plain, 1), 0.0)
        sharpened = _log_softmax((logits - tl.log(tl.load(waits + places, inside, 1.0))) / tl.load(temperature))
        tl.store(blends + places, tl.where(sharpened <= _NEGLIGIBLE_LOGIT, 0.0, tl.exp(sharpened)), inside)
    both = tl.arange(0, 2)
    added = tl.where(both == 0, tl.sum(total, 0), count.to(tl.float64))
    tl.store(entropy + both, tl.load(entropy + both) + added)


@kernel
def _gumbel_gradient(
    blends: Pointer, gradient: Pointer, temperature: Pointer, to_scores: Pointer, count: tl.int32
) -> None:
    sample = piece(tl.program_id(0), _SAMPLES)[:, None]
    places = 4 * sample + tl.arange(0, 4)[None, :]
    shares = tl.load(blends + places, sample < count, 0.0)
    weighted = shares * tl.load(gradient + places, sample < count, 0.0)
    tl.store(
        to_scores + places, (weighted - shares * tl.sum(weighted, 1)[:, None]) / tl.load(temperature), sample < count
    )


class _Gumbel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, waits: Tensor, temperature: Tensor, entropy: Tensor) -> Tensor:
        blends = scores.new_empty(len(scores), 4)
        launch(_gumbel, (1,), scores, waits, temperature, entropy, blends, len(scores))
        ctx.save_for_backward(blends, temperature)
        return blends

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        blends, temperature = ctx.saved_tensors
        to_scores, count = blends.new_empty(len(blends), 4, 1), len(blends)
        launch(
            _gumbel_gradient, (pieces(count, _SAMPLES),), blends, gradient.contiguous(), temperature, to_scores, count
        )
        return to_scores, None, None, None


def gumbel_softmax(x: Tensor, waits: Tensor, projection: Projection, temperature: Tensor, entropy: Tensor) -> Tensor:
    """Compute `polsweep.nn.polyphase.learned.gumbel_softmax` for a projection that gives each phase one score."""
    return _Gumbel.apply(x.contiguous(), waits.contiguous(), temperature, entropy)
