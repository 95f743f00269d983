"""A support vector machine on single pixels (after Lardeux et al., TGRS 2009). scikit-learn fits it; torch runs it."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from polsweep.models.baselines.options import SvmOptions
from polsweep.models.options import Inputs
from polsweep.nn.parts import as_real_channels

_KERNEL_VALUES = 2**20  # held at a time


class Svm(nn.Module):
    """Maps complex (N, C, size, size) patches to real (N, classes) logits, from the target pixel alone.

    Each pair of classes has a classifier with an RBF kernel (one-vs-one). A logit is the number of votes for a class.
    """

    support: Tensor
    weights: Tensor
    intercepts: Tensor
    gamma: Tensor

    def __init__(self, inputs: Inputs, options: SvmOptions) -> None:
        super().__init__()
        self.options, self.real_channels, self.classes = options, inputs.real_channels, inputs.logits
        pairs = self.classes * (self.classes - 1) // 2
        shapes = {"support": (0, inputs.real_scalars), "weights": (0, pairs), "intercepts": (pairs,), "gamma": ()}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def features(self, z: Tensor) -> Tensor:
        """Return the target pixels as float64 (N, real scalars)."""
        return as_real_channels(z[:, :, z.shape[2] // 2, z.shape[3] // 2], self.real_channels).double()

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        """Learn from complex (N, C, size, size) patches and their int64 (N,) labels."""
        features, present = self.features(inputs).detach().cpu().numpy(), labels.unique().tolist()
        gamma = self.options.gamma / (features.shape[1] * (features.var() or 1))
        pairs = {pair: index for index, pair in enumerate(combinations(range(self.classes), 2))}
        # A class without training pixels loses to every class that has some.
        intercepts = np.array([1.0 if first in present else -1.0 for first, _ in pairs])
        support, weights = features[:0], np.zeros((0, len(pairs)))
        if len(present) > 1:
            from sklearn.svm import SVC

            machine = SVC(C=self.options.c, gamma=gamma).fit(features, labels.cpu().numpy())
            support, weights = machine.support_vectors_, np.zeros((len(machine.support_), len(pairs)))
            owners = np.repeat(np.arange(len(present)), machine.n_support_)
            sign = -1 if len(present) == 2 else 1  # Only with two classes does a positive value mean the second.
            for (first, second), intercept in zip(
                combinations(range(len(present)), 2), machine.intercept_, strict=True
            ):
                column = pairs[present[first], present[second]]
                intercepts[column] = sign * intercept
                # A vector's coefficients are in the order of the other classes, without its own.
                for owner, other in [(first, second - 1), (second, first)]:
                    weights[owners == owner, column] = sign * machine.dual_coef_[other, owners == owner]
        state = {"support": support, "weights": weights, "intercepts": intercepts, "gamma": gamma}
        self.load_state_dict({name: torch.tensor(values, dtype=torch.float64) for name, values in state.items()})

    def forward(self, z: Tensor) -> Tensor:
        first, second = torch.triu_indices(self.classes, self.classes, 1, device=z.device)
        votes = []
        for some in self.features(z).split(_KERNEL_VALUES // max(*self.weights.shape, 1) + 1):
            squares = some.square().sum(1, keepdim=True) + self.support.square().sum(1) - 2 * some @ self.support.T
            margins = F.linear((-self.gamma * squares).exp(), self.weights.T, self.intercepts)
            winners, counts = torch.where(margins > 0, first, second), z.real.new_zeros(len(some), self.classes)
            votes.append(counts.scatter_add(1, winners, counts.new_ones(winners.shape)))
        return torch.cat(votes)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        # The number of support vectors is known only from the state.
        count = len(state_dict.get(f"{prefix}support", self.support))
        self.support, self.weights = (old.new_zeros(count, old.shape[1]) for old in (self.support, self.weights))
        super()._load_from_state_dict(state_dict, prefix, *arguments)
