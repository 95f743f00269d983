"""What a report shows of trained KAN layers: some of their functions, and where their inputs lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polsweep.nn import spline
from polsweep.nn.off_grid import BINS, off_grid_share
from polsweep.nn.parts import to_parts

_CURVES, _CURVE_POINTS = 12, 121


class KanProbe:
    """Counts the inputs of a model's `KanConv2d` layers. It has the methods of `polsweep.models.protocol.Probe`."""

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self.layers = layers
        self.counts = {name: torch.zeros(BINS + 2, dtype=torch.int64) for name in layers}

    def observe(self, name: str, x: Tensor) -> None:
        # Every seventh value is plenty, and meets every channel.
        values = to_parts(x).flatten()[::7]
        bins = ((values / self.layers[name].grid.range + 3) * (BINS / 6)).floor().clamp(-1, BINS).long() + 1
        self.counts[name] += torch.bincount(bins, minlength=BINS + 2).cpu()

    def results(self) -> dict[str, Any]:
        counts = torch.stack(list(self.counts.values())).numpy()
        return {
            "kan_layers": np.array(list(self.layers), str),
            "kan_ranges": np.array([layer.grid.range for layer in self.layers.values()]),
            "kan_curves": torch.stack([_curves(layer.functions(), layer.grid) for layer in self.layers.values()]),
            "kan_inputs": counts,
            "off_grid": off_grid_share(counts.sum(0)),
        }


def _curves(functions: Tensor, grid: spline.Grid) -> Tensor:
    """Return φ over three times the grid's range, as (curves, points), from the strongest spline to the median."""
    edges = functions.mT.flatten(0, -2).cpu()
    order = edges[:, 1:].norm(dim=1).argsort(descending=True)
    shown = order[torch.linspace(0, len(order) // 2, _CURVES).long()]
    return edges[shown] @ spline.features(torch.linspace(-3, 3, _CURVE_POINTS) * grid.range, grid).T
