"""What a trained model costs, and what goes on inside it."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from polsweep.models.counting import real_parameters
from polsweep.nn import spline
from polsweep.nn.kan import KanConv2d
from polsweep.nn.parts import to_parts
from polsweep.training.tasks import Task

_PROBED_PIXELS, _MOST_LATENTS = 2**17, 600
_CURVES, _CURVE_POINTS, _BINS = 12, 121, 60


def flops(model: nn.Module, example: Tensor) -> int:
    """Twice the multiply-adds in the convolutions and matrix products of one sample's forward pass."""
    # Without data the layers take their torch formulas, whose operations the counter knows.
    shapes_only = deepcopy(model).to("meta").eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        shapes_only(example[:1].to("meta"))
    return counter.get_total_flops()


def with_memory(compute_loss: Callable[[], Tensor], model: nn.Module) -> tuple[Tensor, int]:
    """The loss, and the bytes that training holds for it: saved activations, weights, gradients and AdamW's moments."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        return compute_loss(), sum(saved.values()) + 4 * 4 * real_parameters(model)


@torch.no_grad()
def look_inside(task: Task, indices: np.ndarray) -> dict[str, np.ndarray]:
    """On a sample of items: each KAN layer's curves and inputs, and the latent vectors with their labels."""
    count = min(len(indices), _MOST_LATENTS, max(_PROBED_PIXELS // task.size**2, 1))
    sample = task.tensor(np.sort(np.random.default_rng(0).choice(indices, count, replace=False)))
    layers = {name: layer for name, layer in task.model.named_modules() if isinstance(layer, KanConv2d)}
    counts = {name: torch.zeros(_BINS + 2, dtype=torch.int64) for name in layers}
    heard: list[Tensor] = []
    latents, labels = [], []

    def count_inputs(name: str, layer: Any, inputs: tuple[Tensor]) -> None:
        # Every seventh value is plenty, and meets every channel.
        counts[name] += _histogram(to_parts(inputs[0]).flatten()[::7], layer.grid).cpu()

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.callback(layer.register_forward_pre_hook(partial(count_inputs, name)).remove)
        head = getattr(task.model, "head", None)
        if head is not None and task.data.classes:
            hooks.callback(head.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0])).remove)
        for items in task.predictor.batches(sample):
            task.model.eval()(task.inputs(items))
            if heard:
                vectors, truth = heard.pop().movedim(1, -1).flatten(0, -2), task.labels[task.units(items)].flatten()
                step = max(len(truth) * count // (len(items) * _MOST_LATENTS), 1) | 1
                latents.append(vectors[::step][truth[::step] >= 0])
                labels.append(truth[::step][truth[::step] >= 0])
    found: dict[str, Tensor] = {}
    if latents:
        vectors = torch.cat(latents)
        vectors = torch.view_as_real(vectors).flatten(1) if vectors.is_complex() else vectors
        found |= {
            "latents": (vectors / vectors.abs().max().clamp(min=1e-30)).half(),
            "latent_labels": torch.cat(labels),
        }
    if layers:
        found["kan_curves"] = torch.stack([_curves(layer) for layer in layers.values()])
        found["kan_inputs"] = torch.stack(list(counts.values()))
    return {name: values.cpu().numpy() for name, values in found.items()} | {"kan_layers": np.array(list(layers), str)}


def _histogram(values: Tensor, grid: spline.Grid) -> Tensor:
    """Counts in `_BINS` bins over three times the grid's range, with one more at each end for all beyond."""
    bins = ((values / grid.range + 3) * (_BINS / 6)).floor().clamp(-1, _BINS).long() + 1
    return torch.bincount(bins, minlength=_BINS + 2)


def _curves(layer: KanConv2d) -> Tensor:
    """(curves, points): φ over three times the grid's range, for edges from the strongest spline to the median."""
    edges = layer.functions().mT.flatten(0, -2).cpu()
    order = edges[:, 1:].norm(dim=1).argsort(descending=True)
    shown = order[torch.linspace(0, len(order) // 2, _CURVES).long()]
    return edges[shown] @ spline.features(torch.linspace(-3, 3, _CURVE_POINTS) * layer.grid.range, layer.grid).T
