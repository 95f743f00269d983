"""The circular [1, 2, 1]⊗[1, 2, 1] filter in one pass over the data."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from polsweep.nn.cpu import flat, in_parallel


@njit(nogil=True, cache=True)
def _filter(x: Any, y: Any, channels: int, scale: np.float32) -> None:
    """Both arrays are (images, height, width·channels)."""
    images, height, length = x.shape
    line = np.empty(length + 2 * channels, np.float32)
    left, middle, right = line[:length], line[channels:], line[2 * channels :]
    for image in range(images):
        for row in range(height):
            above, here, below, out = x[image, row - 1], x[image, row], x[image, (row + 1) % height], y[image, row]
            for i in range(length):
                middle[i] = (above[i] + below[i]) + (here[i] + here[i])
            for i in range(channels):
                line[i], middle[length + i] = line[length + i], middle[i]
            for i in range(length):
                out[i] = ((left[i] + right[i]) + (middle[i] + middle[i])) * scale


class LowPass(torch.autograd.Function):
    """`polsweep.nn.circular.low_pass`. The filter is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: float) -> Tensor:
        ctx.gain, (images, height, width, channels), y = gain, x.shape, x.new_empty(x.shape)
        source, target = (flat(tensor).reshape(images, height, width * channels) for tensor in (x, y))
        scale = np.float32(gain / 16)
        in_parallel(lambda start, stop: _filter(source[start:stop], target[start:stop], channels, scale), images)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return LowPass.apply(gradient, ctx.gain), None
