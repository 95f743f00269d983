"""What a run's training step asks of a GPU, found without one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from polsweep.data.sampling.patches import HeldTensors
from polsweep.nn.dry_run import Call, dry_run, launches_by_name
from polsweep.training.schedules import epoch_settings
from polsweep.training.spec import RunSpec
from polsweep.training.step import TrainingStep
from polsweep.training.tasks import TASK_TYPES, Task


def launches_per_step(spec: RunSpec) -> Counter[str]:
    """Return the launches of one full batch's step, from gathering patches to AdamW, by kernel or operation.

    `polsweep.nn.dry_run.launches_by_name` says what counts. Nothing is trained, and no file is written.
    """
    return launches_by_name(dry_steps(spec, epochs=[1, 1])[1])


def dry_steps(spec: RunSpec, epochs: Iterable[int]) -> list[list[Call]]:
    """Take one step in each of these epochs on `meta`, and return the calls of each. The first also starts AdamW.

    Raises:
        RuntimeError: If a step reads a value, or draws from the host's generator. No CUDA graph could hold either.
    """
    step, steps = TrainingStep(_task_on_meta(spec)), []
    positions = torch.arange(spec.settings.train.batch_size, device="meta")
    # Torch knows that a GPU has autocast, fused updates and batched norms. It has to be told that `meta` does.
    with (
        patch("torch.autocast"),
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        patch("torch.optim.adam._get_capturable_supported_devices", return_value=["meta"]),
        patch("torch.nn.utils.clip_grad._has_foreach_support", return_value=True),
    ):
        for epoch in epochs:
            step.begin_epoch(epoch_settings(spec.settings, epoch), key=epoch)
            random_state = torch.get_rng_state()
            with dry_run() as calls:
                step(positions)
            if not torch.equal(torch.get_rng_state(), random_state):
                raise RuntimeError("the step draws random numbers on the host")
            steps.append(calls)
    return steps


def _task_on_meta(spec: RunSpec) -> Task:
    """Build the task on the CPU, where what it fits can be read, and then move all its tensors."""
    task = TASK_TYPES[spec.settings.task](spec, torch.device("cpu"))
    task.prepare_epoch()
    for holder in (task, task.training_set):
        vars(holder).update({name: _on_meta(value) for name, value in vars(holder).items()})
    return task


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
