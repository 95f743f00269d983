"""Classification losses on real or complex logits. For complex ones, a loss is the mean over both parts."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from polsweep.nn.backends import operation


class Loss(NamedTuple):
    """A kind of loss with its constants.

    With p the true class's probability, `ce` is −log p, `poly` adds ε(1 − p) (CV-CPKAN's Eq. 11), and `focal` weighs
    it by (1 − p)^γ. `mse` is the mean squared difference between the softmax and the one-hot label. For the others,
    the share `smoothing` of the loss is the cross-entropy against all classes alike.
    """

    kind: str
    epsilon: float = 1.0
    gamma: float = 3.0
    smoothing: float = 0.0


# For γ < 1 the focal loss has an infinite slope at p = 1, so 1 − p is never taken as smaller than this.
LEAST_DOUBT = 1e-12


def sample_losses(logits: Tensor, labels: Tensor, loss: Loss) -> Tensor:
    """Return the (N,) losses of real (N, K, parts) logits, for int64 (N,) class indices.

    Example:
        >>> import torch
        >>> sample_losses(torch.zeros(1, 2, 1), torch.tensor([0]), Loss("poly"))  # ln 2 + 1/2
        tensor([1.1931])
    """
    log_p = logits.log_softmax(1)
    if loss.kind == "mse":
        return (log_p.exp() - F.one_hot(labels, logits.shape[1]).unsqueeze(-1)).square().mean((1, 2))
    true = log_p.gather(1, labels[:, None, None].expand(-1, 1, logits.shape[2]))[:, 0]
    if loss.kind == "focal":
        losses = -true * (1 - true.exp()).clamp(min=LEAST_DOUBT) ** loss.gamma
    elif loss.kind == "poly":
        losses = -true + loss.epsilon * (1 - true.exp())
    else:
        losses = -true
    if loss.smoothing:
        losses = losses.lerp(-log_p.mean(1), loss.smoothing)
    return losses.mean(1)


@operation
def summed_loss(x: Tensor, labels: Tensor, class_weights: Tensor, loss: Loss) -> Tensor:
    """Return the sum of the weighted `sample_losses` of the logits `x`. A sample whose label is −1 does not count.

    The (N,) labels may have any signed integer type.
    """
    known = labels.long().clamp(min=0)
    return (sample_losses(x, known, loss) * class_weights[known] * (labels >= 0)).sum()
