"""What a trained model costs to use."""

import time
from statistics import median

import torch
from torch import Tensor, nn

_MOST_PASSES, _MOST_SECONDS = 50, 0.1


@torch.no_grad()
def inference_milliseconds(model: nn.Module, example: Tensor) -> float:
    """The median time of one sample's forward pass."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < _MOST_PASSES and sum(times) < _MOST_SECONDS):
        started = time.perf_counter()
        model.eval()(example[:1]).cpu()
        times.append(time.perf_counter() - started)
    return 1000 * median(times)
