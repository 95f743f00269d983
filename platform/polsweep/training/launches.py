"""What a run's training step asks of a GPU, found without one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from polsweep.data.sampling.patches import HeldTensors
from polsweep.nn.dry_run import dry_run, launches_by_name
from polsweep.training.loop import Run
from polsweep.training.optimizer import adamw, load_state, stored_state
from polsweep.training.spec import RunSpec


def launches_per_step(spec: RunSpec) -> Counter[str]:
    """Return the launches of one full batch's step, from gathering patches to AdamW, by kernel or operation.

    `polsweep.nn.dry_run.launches_by_name` says what counts. Nothing is trained, and no file is written.
    """
    with run_on_meta(spec) as run:
        batch = torch.arange(spec.settings.train.batch_size, device="meta")
        run.step(batch)
        with dry_run() as calls:
            run.step(batch)
    return launches_by_name(calls)


@contextmanager
def run_on_meta(spec: RunSpec) -> Iterator[Run]:
    """Build a run on the CPU, where what it fits can be read, and then move all its tensors to `meta`."""
    run = Run(spec)
    run.task.prepare_epoch()
    # Torch refuses to start the fused AdamW on `meta`, but goes on there from a state that the CPU has made.
    for parameter in run.model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    run.step.optimizer.step()
    state = stored_state(run.step.optimizer)
    for holder in (run.task, run.task.training_set, run.step):
        vars(holder).update({name: _on_meta(value) for name, value in vars(holder).items()})
    run.step.optimizer = adamw(run.model, spec.settings.train.weight_decay)
    load_state(run.step.optimizer, state)
    with patch("torch.autocast"), patch("torch.nn.utils.clip_grad._has_foreach_support", return_value=True):
        yield run


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor | nn.Module):
        return value.to("meta")
    if isinstance(value, torch.device):
        return torch.device("meta")
    if isinstance(value, HeldTensors):
        return replace(value, **{field.name: _on_meta(getattr(value, field.name)) for field in fields(value)})
    if type(value) is tuple:
        return tuple(map(_on_meta, value))
    return value
