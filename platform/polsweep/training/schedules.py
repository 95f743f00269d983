"""Learning rate and Gumbel temperature as closed forms of the epoch, so that a resumed run needs no state for them."""

import math

from polsweep.config.settings import RunSettings
from polsweep.config.temperature import Temperature


def epoch_settings(settings: RunSettings, epoch: int) -> dict[str, float]:
    """Return what `protocol.apply_epoch_settings` passes to the model in `epoch`, counted from 1."""
    train = settings.train
    if epoch <= train.epochs:
        rate = train.lr * lr_factor(train.schedule, epoch, train.epochs, train.warmup_epochs)
    else:
        # The rounds of self-training together run through the schedule once more. The temperature stays where it ended.
        rate = train.lr * lr_factor(train.schedule, epoch - train.epochs, train.all_epochs - train.epochs, 0)
    values = {"epoch": epoch, "epochs": train.all_epochs, "lr": rate}
    if settings.model_options.uses_temperature:
        values["temperature"] = temperature_at(train.temperature, min(epoch, train.epochs), train.epochs)
    return values


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def lr_factor(schedule: str, epoch: int, epochs: int, warmup: int) -> float:
    """Return the share of the full rate in `epoch`, counted from 1.

    Args:
        schedule: `constant` or `cosine`. Without warm-up, the latter is torch's CosineAnnealingLR.
        epoch: The epoch in question.
        epochs: The number of epochs in the run.
        warmup: The number of first epochs in which the rate rises.

    Example:
        >>> [round(lr_factor("cosine", epoch, epochs=3, warmup=1), 3) for epoch in (1, 2, 3)]
        [0.5, 1.0, 0.5]
    """
    if epoch <= warmup:
        return epoch / (warmup + 1)
    return _half_cosine((epoch - 1 - warmup) / (epochs - warmup)) if schedule == "cosine" else 1


def temperature_at(settings: Temperature, epoch: int, epochs: int) -> float:
    """Return the temperature in `epoch` of `epochs`, counted from 1.

    Example:
        >>> [temperature_at(Temperature(schedule="linear", start=3, floor=1), epoch, 3) for epoch in (1, 2, 3)]
        [3.0, 2.0, 1.0]
    """
    elapsed, span = max(epoch - 1 - settings.delay, 0), max(epochs - 1 - settings.delay, 1)
    if settings.schedule == "constant":
        return settings.start
    if settings.schedule in ("linear", "cosine"):
        left = 1 - elapsed / span if settings.schedule == "linear" else _half_cosine(elapsed / span)
        return settings.floor + (settings.start - settings.floor) * left
    every = 1 if settings.schedule == "exponential" else settings.every or -(-(span + 1) // 4)
    factor = settings.factor or (settings.floor / settings.start) ** (1 / max(span // every, 1))
    return max(settings.floor, settings.start * factor ** (elapsed // every))
