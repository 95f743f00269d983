"""A window of a scene, with the work on it that all the members of an ensemble share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from polsweep.data.scene import Scene, Window, has_data
from polsweep.inference.experience.familiarity import layer_matrices
from polsweep.inference.experience.footprints import SceneLookup
from polsweep.inference.predictor import TrainedLayer
from polsweep.polarimetry.filters import boxcar


class SceneWindow:
    """The window is read and preprocessed once. Its N pixels are those that are `wanted` and have data, row by row.

    Attributes:
        values: The complex64 (H, W, C) values of the window and its margin.
        inner: The window's rows and columns within `values`.
        corner: Its top left in the scene.
        is_mapped: The bool (h, w) mask of its N pixels.
        pixels: Their int64 (N,) flat indices into `values`.
        lookup: Finds where the scene lies on the ground of a training scene.
    """

    def __init__(
        self,
        scene: Scene,
        window: Window,
        margin: int,
        wanted: np.ndarray | None,
        layers: Sequence[TrainedLayer],
        lookup: SceneLookup,
        device: str,
    ) -> None:
        values, self.inner = scene.read_with_margin(*window, margin)
        self.values, self.corner = torch.from_numpy(values).to(device), (window[0].start, window[1].start)
        self.is_mapped = has_data(values[self.inner])
        if wanted is not None:
            self.is_mapped &= wanted
        indices = np.arange(values[..., 0].size).reshape(values.shape[:2])
        self.pixels = torch.from_numpy(indices[self.inner][self.is_mapped]).to(device)
        self.lookup, self._layers = lookup, layers
        self._means: dict[int, list[Tensor]] = {}

    def means(self, side: int) -> list[Tensor]:
        """Return for each layer the complex64 (N, n) boxcar means of its matrices, on the CPU."""
        if side not in self._means:
            layers = (boxcar(layer, side) for layer in layer_matrices(self.values, self._layers))
            self._means[side] = [layer.flatten(0, 1)[self.pixels].cpu() for layer in layers]
        return self._means[side]
