"""The supervised Wishart classifier: each pixel goes to the class whose mean matrix explains it best."""

from dataclasses import dataclass

import torch
from torch import Tensor

from polsweep.polarimetry.matrices import diagonal, pack, unpack

_SMALLEST_EIGENVALUE_SHARE = 1e-6


@dataclass(frozen=True)
class WishartClassifier:
    """This classifier takes packed T3, C3, C2 or intensities, complex (..., n). T3 and C3 give the same labels.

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
    def fit(cls, matrices: Tensor, labels: Tensor, num_classes: int) -> "WishartClassifier":
        """Return the classifier of each class's mean matrix.

        Args:
            matrices: Packed matrices, complex (..., n). Those without data are left out.
            labels: Integer (...) classes from 0. Negative ones are left out.
            num_classes: The number of classes, including any without a pixel.
        """
        fit = WishartFit(num_classes)
        fit.add(matrices, labels)
        return fit.classifier()

    def distances(self, matrices: Tensor) -> Tensor:
        """Return ln det Σ + tr(Σ⁻¹T) for each class as float64 (..., classes), with NaN for no data."""
        parts = torch.view_as_real(matrices.resolve_conj()).flatten(-2).double()
        return parts @ torch.view_as_real(self.weights).flatten(-2).T + self.log_determinants

    def predict(self, matrices: Tensor) -> Tensor:
        """Return the nearest class of packed (..., n) `matrices` as int64 (...), with -1 for no data."""
        distance, nearest = self.distances(matrices).min(-1)
        return nearest.masked_fill_(~distance.isfinite(), -1)


class WishartFit:
    """Adds up each class's matrices a batch at a time, so that the training pixels need not be in memory at once."""

    def __init__(self, num_classes: int) -> None:
        self._num_classes = num_classes
        self._counts: Tensor | int = 0
        self._sums: Tensor | None = None

    def add(self, matrices: Tensor, labels: Tensor) -> None:
        """Add complex (..., n) `matrices` with their (...) `labels`, as `WishartClassifier.fit` takes them."""
        used = (labels >= 0) & matrices.isfinite().all(-1)
        samples, classes = matrices[used].to(torch.complex128), labels[used].long()
        if self._sums is None:
            self._sums = samples.new_zeros((self._num_classes, samples.shape[-1]))
        self._sums.index_add_(0, classes, samples)
        self._counts = self._counts + torch.bincount(classes, minlength=self._num_classes)

    def classifier(self) -> WishartClassifier:
        """Return the classifier of the mean matrices so far."""
        assert self._sums is not None and isinstance(self._counts, Tensor)
        means = self._sums / self._counts.clamp(min=1)[:, None]
        channels = means.shape[-1]
        # Two intensities are a matrix without its cross product.
        is_diagonal = diagonal(means).shape[-1] == channels
        values, vectors = torch.linalg.eigh(torch.diag_embed(means) if is_diagonal else unpack(means))
        # A mean of few single-look pixels is singular, and one of real pixels can have a negative eigenvalue.
        is_usable = values[:, -1:] > 0
        values = torch.where(is_usable, values.maximum(values[:, -1:] * _SMALLEST_EIGENVALUE_SHARE), torch.inf)
        weights = pack(vectors / values[:, None, :] @ vectors.mH)[:, :channels].contiguous()
        weights[:, values.shape[-1] :] *= 2
        return WishartClassifier(weights, values.log().sum(-1))
