"""Running a trained model on a sample of items while its probes watch, and collecting its latent vectors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polsweep.errors import InputError
from polsweep.models import protocol
from polsweep.models.protocol import Probe
from polsweep.training.tasks import Task

_PROBED_PIXELS, _MOST_LATENTS = 2**17, 600
Findings = tuple[dict[str, float], dict[str, np.ndarray]]


@torch.no_grad()
def run_probes(task: Task, indices: np.ndarray) -> Findings:
    """Return the metrics and arrays of the model's probes, and its latent vectors, on a sample of `indices`."""
    count = min(len(indices), _MOST_LATENTS, max(_PROBED_PIXELS // task.size**2, 1))
    sample = task.tensor(np.sort(np.random.default_rng(0).choice(indices, count, replace=False)))
    probes, head = protocol.create_probes(task.model), protocol.latent_layer(task.model)
    head_inputs: list[Tensor] = []
    latents, labels = [], []
    with watching(probes), ExitStack() as hooks:
        if head is not None and task.data.classes:
            hooks.callback(head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0])).remove)
        for items in task.predictor.batches(sample):
            task.model.eval()(task.inputs(items))
            if head_inputs:
                vectors = head_inputs.pop().movedim(1, -1).flatten(0, -2)
                truth = task.labels[task.units(items)].flatten()
                # A tile has a vector for each pixel. An odd step samples them without keeping to the same columns.
                step = max(len(truth) * count // (len(items) * _MOST_LATENTS), 1) | 1
                is_labelled = truth[::step] >= 0
                latents.append(vectors[::step][is_labelled])
                labels.append(truth[::step][is_labelled])
    metrics, arrays = results_of(probes)
    if latents:
        arrays |= {"latents": _compact(torch.cat(latents)), "latent_labels": torch.cat(labels).cpu().numpy()}
    return metrics, arrays


@contextmanager
def watching(probes: Sequence[Probe]) -> Iterator[None]:
    """Show each probe the inputs of its layers while the block runs."""

    def observe(probe: Probe, name: str, _: Any, inputs: tuple[Tensor, ...]) -> None:
        probe.observe(name, inputs[0])

    with ExitStack() as hooks:
        for probe in probes:
            for name, layer in probe.layers.items():
                hooks.callback(layer.register_forward_pre_hook(partial(observe, probe, name)).remove)
        yield


def results_of(probes: Sequence[Probe]) -> Findings:
    """Return the numbers and the arrays that the probes give, by their names."""
    metrics, arrays = {}, {}
    for probe in probes:
        source = f"{type(probe).__name__}.results"
        for name, value in probe.results().items():
            protocol.require_plain_name(name, source)
            array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
            if array.dtype == object:
                raise InputError(f"{source} gives a {type(value).__name__} for '{name}'. Give a number or an array.")
            if array.ndim == 0:
                metrics[name] = float(array)
            else:
                arrays[name] = array
    return metrics, arrays


def _compact(vectors: Tensor) -> np.ndarray:
    """Return real or complex (N, features) vectors as real float16 ones, scaled to lie within ±1."""
    if vectors.is_complex():
        vectors = torch.view_as_real(vectors).flatten(1)
    return (vectors / vectors.abs().max().clamp(min=1e-30)).half().cpu().numpy()
