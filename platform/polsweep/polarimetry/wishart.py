"""The supervised Wishart classifier: each pixel goes to the class whose mean matrix explains it best."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from polsweep.polarimetry.matrices import pack, unpack

_SMALLEST_EIGENVALUE_SHARE = 1e-6


@dataclass(frozen=True)
class WishartClassifier:
    """Works on packed T3, C3 or C2, complex (..., n). T3 and C3 give the same labels."""

    weights: Tensor
    """complex128 (classes, n): each Σ⁻¹ packed, its off-diagonal doubled to stand for the lower triangle too."""
    log_determinants: Tensor
    """float64 (classes,); infinite for a class that had no training pixel, which is therefore never chosen."""

    @classmethod
    def fit(cls, matrices: Tensor, labels: Tensor, num_classes: int) -> Self:
        """`labels` is integer (...), from 0. Negative labels and no-data pixels are left out."""
        used = (labels >= 0) & matrices.isfinite().all(-1)
        samples, classes = matrices[used].to(torch.complex128), labels[used].long()
        counts = torch.bincount(classes, minlength=num_classes)
        sums = samples.new_zeros((num_classes, samples.shape[-1])).index_add_(0, classes, samples)
        values, vectors = torch.linalg.eigh(unpack(sums / counts.clamp(min=1)[:, None]))
        # A mean of few single-look pixels is singular, and one of real pixels can have a negative eigenvalue.
        is_usable = values[:, -1:] > 0
        values = torch.where(is_usable, values.maximum(values[:, -1:] * _SMALLEST_EIGENVALUE_SHARE), torch.inf)
        weights = pack(vectors / values[:, None, :] @ vectors.mH)
        weights[:, values.shape[-1] :] *= 2
        return cls(weights, values.log().sum(-1))

    def distances(self, matrices: Tensor) -> Tensor:
        """ln det Σ + tr(Σ⁻¹T) for each class: float64 (..., classes), NaN for no data."""
        parts = torch.view_as_real(matrices.resolve_conj()).flatten(-2).double()
        return parts @ torch.view_as_real(self.weights).flatten(-2).T + self.log_determinants

    def predict(self, matrices: Tensor) -> Tensor:
        """int64 (...): the nearest class, or -1 for no data."""
        distance, nearest = self.distances(matrices).min(-1)
        return nearest.masked_fill_(~distance.isfinite(), -1)
