"""Batch norm's statistics, measured anew under the weights that an epoch ended with."""

import torch
from torch import Tensor

from polsweep.nn.norm import BatchNorm2d
from polsweep.training import workers
from polsweep.training.tasks import Task

# Each pass takes several training batches at once. They fit, since nothing is kept for gradients.
_PASSES, _BATCHES_AT_ONCE = 2, 4
# A handful of items gives a covariance that is nearly singular, which blows up the logits of all others.
_FEWEST_ITEMS = 16


@torch.no_grad()
def remeasure_norms(task: Task, order: Tensor) -> None:
    """Set the running statistics of the model's batch norms to those of a sample of the training set.

    All other layers work as in evaluation, and the model is left in that mode. Too small a set changes nothing.

    Args:
        task: The run's task.
        order: The int64 (N,) positions of the training set, shuffled alike on all workers. The first are the sample.
    """
    model, size = task.model.eval(), max(_BATCHES_AT_ONCE * task.settings.train.batch_size, 2 * _FEWEST_ITEMS)
    if len(order) < _FEWEST_ITEMS:
        return
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, BatchNorm2d)}
    sample = task.training_set.items[order[: _PASSES * size]]
    for number, items in enumerate(sample.tensor_split(-(-len(sample) // size)), start=1):
        for norm in momenta:
            norm.train()
            norm.momentum = 1 / number  # This keeps the mean of the passes so far.
        model(task.inputs(workers.own_share(items)))
    for norm, momentum in momenta.items():
        norm.eval()
        norm.momentum = momentum
