"""The controls as classifiers that can be stored, and can map a scene. Each holds only tensors and numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polsweep.data.canvas import Canvas
from polsweep.data.normalization import fit_layer
from polsweep.data.sampling.distances import nearest
from polsweep.polarimetry.log_features import diagonal_channels
from polsweep.polarimetry.wishart import WishartClassifier


@dataclass(frozen=True)
class WishartControl:
    """The Wishart classifier on boxcar means of the one side in `sides`, with the tensors of each layer's own.

    A stack's layers count as independent, so a pixel's distances add up over the layers in which it has data.
    """

    sides: list[int]
    weights: list[Tensor]
    log_determinants: list[Tensor]

    def probabilities(self, layers: list[Tensor]) -> Tensor:
        """Map each layer's complex64 (N, sides, n) means to float64 (N, classes), as if they had one look."""
        is_known = torch.stack(self.log_determinants).isfinite()
        # A layer that has no data for some trained class would only ever count against that class.
        is_fair = (is_known == is_known.any(0)).all(1)
        total = torch.where(is_known.any(0), 0, torch.inf).double().repeat(len(layers[0]), 1)
        for index in (is_fair if is_fair.any() else is_known.any(1)).nonzero()[:, 0].tolist():
            classifier = WishartClassifier(self.weights[index], self.log_determinants[index])
            total += classifier.distances(layers[index][:, 0]).nan_to_num(0, posinf=torch.inf)
        return (-total).nan_to_num().softmax(1)


@dataclass(frozen=True)
class ForestControl:
    """A random forest on the log powers and coherences of boxcar means of several `sides`.

    It holds each layer's complex64 (N, sides, n) means at the `trained` pixels, and grows its trees from them when it
    is first used. Scikit-learn could store trees only as a pickle, which may run code.
    """

    sides: list[int]
    trained: list[Tensor]
    layer_names: list[str]
    labels: Tensor
    classes: int
    trees: int
    seed: int

    def probabilities(self, layers: list[Tensor]) -> Tensor:
        """Map each layer's complex64 (N, sides, n) means to the float64 (N, classes) shares of the trees' votes."""
        shares = torch.zeros(len(layers[0]), self.classes, dtype=torch.float64)
        shares[:, self._forest.classes_.tolist()] = torch.from_numpy(self._forest.predict_proba(self._features(layers)))
        return shares

    @cached_property
    def _forest(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(self.trees, random_state=self.seed)
        return forest.fit(self._features(self.trained), self.labels.numpy())

    @cached_property
    def _as_logarithms(self) -> list[Any]:
        pairs = zip(self.trained, self.layer_names, strict=True)
        return [fit_layer("log", matrices.flatten(0, 1), name) for matrices, name in pairs]

    def _features(self, layers: list[Tensor]) -> np.ndarray:
        columns = []
        for normalization, matrices in zip(self._as_logarithms, layers, strict=True):
            logarithms, powers = normalization(matrices), diagonal_channels(matrices.shape[-1])
            columns += [logarithms.real, logarithms.imag[..., powers:]]
        return torch.cat(columns, -1).flatten(1).numpy()


@dataclass(frozen=True)
class NearestLabelControl:
    """Gives the label of the nearest training pixel. It uses no radar data, so it scores what position alone gives.

    `pixels` are the sorted int64 (N,) training pixels on the canvas of scenes of these `shapes`, with these `labels`.
    """

    shapes: list[list[int]]
    pixels: Tensor
    labels: Tensor
    classes: int

    @property
    def canvas(self) -> Canvas:
        return Canvas.of([tuple(shape) for shape in self.shapes], [""] * len(self.shapes))

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (N,) classes of pixels on the canvas.

        In a scene without training pixels position says nothing, and the answer is the commonest class of training.
        """
        trained, labels = self.pixels.numpy(), self.labels.numpy()
        found = nearest(self.canvas, pixels, trained)
        return np.where(found >= 0, labels[np.searchsorted(trained, found)], np.int16(np.bincount(labels).argmax()))

    def probabilities(self, pixels: np.ndarray) -> Tensor:
        """Return `predict`'s classes as float32 (N, classes) certainties."""
        return torch.eye(self.classes)[torch.from_numpy(self.predict(pixels)).long()]


AnyControl = WishartControl | ForestControl | NearestLabelControl
CONTROL_TYPES: dict[str, type[AnyControl]] = {
    "wishart": WishartControl,
    "random-forest": ForestControl,
    "nearest-label": NearestLabelControl,
}
