"""The operations that have a GPU kernel, and the arguments that each kernel accepts."""

import shutil
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from polsweep.nn import spline
from polsweep.nn.backends import Kernel, KernelTable

# Triton builds its launchers with the machine's C compiler.
_HAS_C_COMPILER = bool(shutil.which("gcc") or shutil.which("clang"))


@cache
def _compiled_features() -> Callable[[Tensor, Tensor], Tensor]:
    # With dynamic shapes, one kernel serves every layer.
    return torch.compile(spline.features_around, dynamic=True)


def _features(x: Tensor, grid: spline.Grid) -> Tensor:
    return _compiled_features()(x.flatten(), grid.centres(like=x)).view(*x.shape, 1 + grid.coefficients)


KERNELS: KernelTable = {
    spline.features: Kernel(_features, accepts=lambda x, grid: _HAS_C_COMPILER),
}
