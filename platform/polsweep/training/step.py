"""One step of training, from gathering the patches to AdamW."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from polsweep.models import protocol
from polsweep.training import workers
from polsweep.training.costs import loss_and_memory
from polsweep.training.graphs import State
from polsweep.training.optimizer import adamw, set_rate
from polsweep.training.tasks import Task


class TrainingStep:
    """Trains the task's model on the items at some positions of its training set.

    A CUDA graph can hold the call: it reads no value, and all that varies lies in tensors that change in place.

    Attributes:
        replicated: The model, or its wrapper under DDP.
        loss_sum: The float64 sum of this worker's losses since `begin_epoch`.
        memory_bytes: What the first step held, or 0 before it.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self.replicated: nn.Module = task.model
        self.optimizer = adamw(task.model, task.settings.train.weight_decay)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=task.device)
        self.memory_bytes = 0
        self._key = torch.zeros((), dtype=torch.int64, device=task.device)

    def begin_epoch(self, settings: Mapping[str, float], key: int) -> None:
        """Apply an epoch's `schedules.epoch_settings`, and the `key` that seeds its augmentation."""
        set_rate(self.optimizer, settings["lr"])
        protocol.apply_epoch_settings(self._task.model, settings)
        self._task.model.train()
        self._key.fill_(key)
        self.loss_sum.zero_()

    def __call__(self, positions: Tensor) -> None:
        task, train = self._task, self._task.settings.train
        self.optimizer.zero_grad()
        batch = task.training_set.batch(workers.own_share(positions))
        compute_loss = partial(task.summed_loss, self.replicated, batch, self._key)
        with torch.autocast(task.device.type, torch.bfloat16, enabled=train.precision == "bfloat16"):
            if self.memory_bytes:
                loss = compute_loss()
            else:
                loss, self.memory_bytes = loss_and_memory(compute_loss, task.model)
        # DDP averages over workers; this gives the mean over the batch, however unevenly it divides.
        (loss * (workers.count() / task.training_set.count(positions))).backward()
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(task.model.parameters(), train.clip_norm)
        self.optimizer.step()
        self.loss_sum += loss.detach()

    def state(self) -> State:
        """Return all the tensors that a step changes."""
        state = self._task.model_state() | {"losses": {"sum": self.loss_sum}}
        for index, entries in enumerate(self.optimizer.state.values()):
            for name, tensor in entries.items():
                state.setdefault(f"AdamW's {name}", {})[str(index)] = tensor
        return state
