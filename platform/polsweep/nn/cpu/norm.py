"""The two passes over the data that batch norm needs, for alternating real and imaginary parts."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from polsweep.nn.cpu import in_parallel


@njit(nogil=True, cache=True, fastmath={"contract"})
def _moments(a: Any, b: Any) -> Any:
    channels = a.shape[1] // 2
    # Separate arrays, made here, let LLVM see that they do not overlap, and vectorise.
    r, i = np.zeros(channels), np.zeros(channels)
    rr, ri, ir, ii = np.zeros(channels), np.zeros(channels), np.zeros(channels), np.zeros(channels)
    for row in range(len(a)):
        for c in range(channels):
            ar, ai = np.float64(a[row, 2 * c]), np.float64(a[row, 2 * c + 1])
            br, bi = np.float64(b[row, 2 * c]), np.float64(b[row, 2 * c + 1])
            rr[c] += ar * br
            ri[c] += ar * bi
            r[c] += ar
            ir[c] += ai * br
            ii[c] += ai * bi
            i[c] += ai
    return rr, ri, r, ir, ii, i


@njit(nogil=True, cache=True, fastmath={"contract"})
def _affine(x: Any, m: Any, y: Any) -> None:
    for row in range(len(x)):
        for c in range(m.shape[1]):
            xr, xi = x[row, 2 * c], x[row, 2 * c + 1]
            yr, yi = m[0, c] * xr + m[1, c] * xi + m[2, c], m[3, c] * xr + m[4, c] * xi + m[5, c]
            y[row, 2 * c], y[row, 2 * c + 1] = yr, yi


def _rows(x: Tensor) -> np.ndarray:
    return x.detach().flatten(1).contiguous().numpy()


def moments(a: Tensor, b: Tensor) -> Tensor:
    """`polsweep.nn.norm.moments` for two parts."""
    left, right = _rows(a), _rows(b)
    shares = in_parallel(lambda start, stop: _moments(left[start:stop], right[start:stop]), len(a))
    return torch.from_numpy(np.sum(shares, axis=0)).T.reshape(-1, 2, 3)


def affine(x: Tensor, matrix: Tensor) -> Tensor:
    """`polsweep.nn.norm.affine` for two parts."""
    y = x.new_empty(x.shape)
    inputs, columns, outputs = _rows(x), _rows(matrix.to(x.dtype).flatten(1).T), _rows(y)
    in_parallel(lambda start, stop: _affine(inputs[start:stop], columns, outputs[start:stop]), len(x))
    return y
