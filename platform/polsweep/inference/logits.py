"""From logits to probabilities. Complex logits get a softmax on each part (CV-CPKAN, Section 2.7)."""

import torch
from torch import Tensor


def logit_parts(logits: Tensor) -> Tensor:
    """Return (N, K, ...) logits with a last axis of their real and imaginary parts, or of one part if they are real."""
    return torch.view_as_real(logits) if logits.is_complex() else logits.unsqueeze(-1)


def probabilities(logits: Tensor) -> Tensor:
    """Turn complex or real (N, K, ...) logits into probabilities of that shape: the mean of the parts' softmaxes.

    Example:
        >>> probabilities(torch.tensor([[100 + 0j, 0 + 0j]])).tolist()  # Only the real parts prefer a class.
        [[0.75, 0.25]]
    """
    return logit_parts(logits).softmax(1).mean(-1)
