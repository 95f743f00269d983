"""The supervised Wishart classifier: each pixel goes to the class whose mean matrix explains it best."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from polsweep.polarimetry.matrices import pack, unpack

_SMALLEST_EIGENVALUE_SHARE = 1e-6


@dataclass(frozen=True)
class WishartClassifier:
    """This classifier takes packed T3, C3 or C2, complex (..., n). T3 and C3 give the same labels.

    Example:
        >>> matrices = torch.tensor([[9, 1, 0j], [8, 2, 0], [1, 9, 0], [2, 7, 0]])
        >>> classifier = WishartClassifier.fit(matrices, torch.tensor([0, -1, 1, -1]), num_classes=2)
        >>> classifier.predict(matrices).tolist()
        [0, 0, 1, 1]
    """

    weights: Tensor
    """These are each Σ⁻¹ packed as complex128 (classes, n), with the off-diagonal doubled for the lower triangle."""
    log_determinants: Tensor
    """These float64 (classes,) values are infinite for a class without training pixels, which is never chosen."""

    @classmethod
    def fit(cls, matrices: Tensor, labels: Tensor, num_classes: int) -> Self:
        """Return the classifier of each class's mean matrix.

        Args:
            matrices: Packed matrices, complex (..., n). Those without data are left out.
            labels: Integer (...) classes from 0. Negative ones are left out.
            num_classes: The number of classes, including any without a pixel.
        """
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
        """Return ln det Σ + tr(Σ⁻¹T) for each class as float64 (..., classes), with NaN for no data."""
        parts = torch.view_as_real(matrices.resolve_conj()).flatten(-2).double()
        return parts @ torch.view_as_real(self.weights).flatten(-2).T + self.log_determinants

    def predict(self, matrices: Tensor) -> Tensor:
        """Return the nearest class of packed (..., n) `matrices` as int64 (...), with -1 for no data."""
        distance, nearest = self.distances(matrices).min(-1)
        return nearest.masked_fill_(~distance.isfinite(), -1)
