"""What a model costs in time, arithmetic and memory."""

import time
from collections.abc import Callable
from copy import deepcopy
from statistics import median

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from polsweep.models.counting import real_parameters

_MOST_PASSES, _MOST_SECONDS = 50, 0.1


@torch.no_grad()
def inference_milliseconds(model: nn.Module, example: Tensor) -> float:
    """Return the median time of the forward pass of the first sample in `example`."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < _MOST_PASSES and sum(times) < _MOST_SECONDS):
        started = time.perf_counter()
        model.eval()(example[:1]).cpu()
        times.append(time.perf_counter() - started)
    return 1000 * median(times)


def flops(model: nn.Module, example: Tensor) -> int:
    """Return twice the multiply-adds in the convolutions and matrix products of one sample's forward pass.

    Example:
        >>> flops(nn.Linear(5, 3), torch.ones(8, 5))
        30
    """
    # Without data the layers take their torch formulas, whose operations the counter knows.
    shapes_only = deepcopy(model).to("meta").eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        shapes_only(example[:1].to("meta"))
    return counter.get_total_flops()


def loss_and_memory(compute_loss: Callable[[], Tensor], model: nn.Module) -> tuple[Tensor, int]:
    """Return the loss, and the bytes that training holds for it: activations, weights, gradients, AdamW's moments."""
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        return compute_loss(), sum(saved.values()) + 4 * 4 * real_parameters(model)
