"""Classification losses, and the losses that users bring."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from polsweep.config.settings import TrainSettings
from polsweep.errors import InputError
from polsweep.inference.logits import logit_parts
from polsweep.user_code.loading import blamed, portable, resolve


def classification_loss(logits: Tensor, labels: Tensor, settings: TrainSettings) -> Tensor:
    """Return the real (N,) loss of each sample. For complex logits it is the mean over both parts.

    With p the true class's probability, `ce` is −log p, `poly` adds ε(1 − p) (CV-CPKAN's Eq. 11), and `focal` weighs
    it by (1 − p)^γ. `mse` is the mean squared difference between the softmax and the one-hot label. For
    the others, the share `label_smoothing` of the loss is the cross-entropy against all classes alike.

    Args:
        logits: Complex or real (N, K).
        labels: The int64 (N,) class indices.
        settings: They name the loss and hold its constants.

    Example:
        >>> classification_loss(torch.zeros(1, 2), torch.tensor([0]), TrainSettings(loss="poly"))  # ln 2 + 1/2
        tensor([1.1931])
    """
    log_p = logit_parts(logits).log_softmax(1)
    if settings.loss == "mse":
        return (log_p.exp() - F.one_hot(labels, logits.shape[1]).unsqueeze(-1)).square().mean((1, 2))
    true = log_p[torch.arange(len(labels), device=labels.device), labels]
    if settings.loss == "focal":
        # Clamped, because for γ < 1 the slope at p = 1 is infinite.
        losses = -true * (1 - true.exp()).clamp(min=1e-12) ** settings.focal_gamma
    elif settings.loss == "poly":
        losses = -true + settings.poly_epsilon * (1 - true.exp())
    else:
        losses = -true
    if settings.label_smoothing:
        losses = losses.lerp(-log_p.mean(1), settings.label_smoothing)
    return losses.mean(1)


def users_loss(settings: TrainSettings, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the user's loss, a function or a class, as a function from N outputs and N targets to N real losses."""
    target, name = resolve(settings.loss), portable(settings.loss)
    with blamed(f"Cannot build {name}"):
        if inspect.isclass(target):
            loss: Any = target(**settings.loss_options)
        else:
            loss = partial(target, **settings.loss_options)
    if isinstance(loss, torch.nn.Module):
        loss.to(device)

    def sample_losses(outputs: Tensor, targets: Tensor) -> Tensor:
        if not len(outputs):  # A mean of nothing is NaN, but a worker without items must still join the backward pass.
            return outputs.abs().flatten(1).sum(1)
        with blamed(f"The loss {name} failed"):
            losses = loss(outputs, targets)
        if not isinstance(losses, Tensor) or losses.is_complex() or losses.shape[:1] not in ((), (len(outputs),)):
            raise InputError(f"{name} must return a real tensor: a loss for each sample, or their mean.")
        if losses.ndim == 0 and settings.class_weights != "none":
            raise InputError(f"{name} returns a mean, which classes cannot weigh. Set train.class_weights to none.")
        return losses.expand(len(outputs)) if losses.ndim == 0 else losses.reshape(len(outputs), -1).mean(1)

    return sample_losses


def balanced_weights(labels: Tensor, classes: int) -> Tensor:
    """Return the weight N / (K·n) for each class with n of the N int64 `labels`, and 1 for a class that has none.

    K counts the classes that occur.

    Example:
        >>> balanced_weights(torch.tensor([0, 0, 0, 0, 1]), classes=3).tolist()
        [0.625, 2.5, 1.0]
    """
    counts = torch.bincount(labels, minlength=classes)
    return torch.where(counts > 0, len(labels) / ((counts > 0).sum() * counts), 1)
