"""Learning rate and Gumbel temperature as closed forms of the epoch, so that a resumed run needs no state for them."""

import math

from polsweep.config.temperature import Temperature


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def lr_factor(schedule: str, epoch: int, epochs: int, warmup: int) -> float:
    """The share of the full rate in `epoch`, counted from 1. Without warm-up, cosine is torch's CosineAnnealingLR."""
    if epoch <= warmup:
        return epoch / (warmup + 1)
    return _half_cosine((epoch - 1 - warmup) / (epochs - warmup)) if schedule == "cosine" else 1


def temperature_at(settings: Temperature, epoch: int, epochs: int) -> float:
    """Return the temperature in `epoch`, counted from 1."""
    elapsed, span = max(epoch - 1 - settings.delay, 0), max(epochs - 1 - settings.delay, 1)
    if settings.schedule == "constant":
        return settings.start
    if settings.schedule in ("linear", "cosine"):
        left = 1 - elapsed / span if settings.schedule == "linear" else _half_cosine(elapsed / span)
        return settings.floor + (settings.start - settings.floor) * left
    every = 1 if settings.schedule == "exponential" else settings.every or -(-(span + 1) // 4)
    factor = settings.factor or (settings.floor / settings.start) ** (1 / max(span // every, 1))
    return max(settings.floor, settings.start * factor ** (elapsed // every))
