"""Classification losses, and the losses that users bring."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polsweep.config.train import TrainSettings
from polsweep.errors import InputError
from polsweep.inference.logits import logit_parts
from polsweep.nn.losses import Loss, sample_losses
from polsweep.user_code.loading import blamed, portable, resolve


def loss_of(settings: TrainSettings) -> Loss:
    """Return the built-in classification loss that the settings name."""
    return Loss(settings.loss, settings.poly_epsilon, settings.focal_gamma, settings.label_smoothing)


def classification_loss(logits: Tensor, labels: Tensor, settings: TrainSettings) -> Tensor:
    """Return the real (N,) loss of each sample, as `polsweep.nn.losses.Loss` defines it.

    Args:
        logits: Complex or real (N, K).
        labels: The int64 (N,) class indices.
        settings: They name the loss and hold its constants.

    Example:
        >>> classification_loss(torch.zeros(1, 2), torch.tensor([0]), TrainSettings(loss="poly"))  # ln 2 + 1/2
        tensor([1.1931])
    """
    return sample_losses(logit_parts(logits), labels, loss_of(settings))


class UsersLoss(torch.nn.Module):
    """The user's loss, a function or a class, as a module that maps N outputs and N targets to N real losses."""

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        target, self._name = resolve(settings.loss), portable(settings.loss)
        self._weighs_classes = settings.class_weights != "none"
        with blamed(f"Cannot build {self._name}"):
            if inspect.isclass(target):
                self.loss: Any = target(**settings.loss_options)
            else:
                self.loss = partial(target, **settings.loss_options)

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not len(outputs):  # A mean of nothing is NaN, but a worker without items must still join the backward pass.
            return outputs.abs().flatten(1).sum(1)
        name = self._name
        with blamed(f"The loss {name} failed"):
            losses = self.loss(outputs, targets)
        if not isinstance(losses, Tensor) or losses.is_complex() or losses.shape[:1] not in ((), (len(outputs),)):
            raise InputError(f"{name} must return a real tensor: a loss for each sample, or their mean.")
        if losses.ndim == 0 and self._weighs_classes:
            raise InputError(f"{name} returns a mean, which classes cannot weigh. Set train.class_weights to none.")
        return losses.expand(len(outputs)) if losses.ndim == 0 else losses.reshape(len(outputs), -1).mean(1)


def balanced_weights(labels: Tensor, classes: int) -> Tensor:
    """Return the weight N / (K·n) for each class with n of the N int64 `labels`, and 1 for a class that has none.

    K counts the classes that occur.

    Example:
        >>> balanced_weights(torch.tensor([0, 0, 0, 0, 1]), classes=3).tolist()
        [0.625, 2.5, 1.0]
    """
    counts = torch.bincount(labels, minlength=classes)
    return torch.where(counts > 0, len(labels) / ((counts > 0).sum() * counts), 1)
