"""The one place where an operation is sent to a kernel or to its torch formula. docs/kernels.md is the guide.

Each operation is written once in plain torch, under the `operation` decorator. That formula defines the result, and
runs on any device. A back end is a table of faster kernels for one type of device.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

Formula = TypeVar("Formula", bound=Callable[..., Tensor])

# For each type of device: the package that its kernels need, and the module that lists them as `KERNELS`.
BACKENDS = {
    "cpu": ("numba", "polsweep.nn.cpu.kernels"),
    "cuda": ("triton", "polsweep.nn.cuda.kernels"),
}

_uses_kernels = True


class Kernel(NamedTuple):
    """A fast form of one operation. Both functions take the operation's arguments.

    Attributes:
        run: Returns what the formula would, with the same gradients, up to rounding.
        accepts: Says whether `run` can take these arguments. If not, the formula takes them.
    """

    run: Callable[..., Tensor]
    accepts: Callable[..., bool]


KernelTable = Mapping[Callable[..., Tensor], Kernel]


@cache
def kernels_for(device_type: str) -> KernelTable:
    """Return the kernels for a type of device, by operation. There are none if their package is not installed."""
    if device_type not in BACKENDS:
        return {}
    package, module = BACKENDS[device_type]
    return import_module(module).KERNELS if find_spec(package) else {}


def operation(formula: Formula) -> Formula:
    """Let a back end stand in for `formula`, whose first argument is a tensor `x`. The device of `x` picks it."""

    @wraps(formula)
    def dispatch(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        # Under torch.compile, the compiler has to see the formula.
        if _uses_kernels and not torch.compiler.is_compiling():
            kernel = kernels_for(x.device.type).get(dispatch)
            if kernel is not None and kernel.accepts(x, *arguments, **keywords):
                return kernel.run(x, *arguments, **keywords)
        return formula(x, *arguments, **keywords)

    return cast(Formula, dispatch)


@contextmanager
def formulas_only() -> Iterator[None]:
    """Compute every operation by its formula while the block runs, in all threads.

    Example:
        >>> from polsweep.nn.circular import low_pass
        >>> with formulas_only():
        ...     low_pass(torch.ones(1, 4, 4, 2)).mean()
        tensor(1.)
    """
    global _uses_kernels
    before, _uses_kernels = _uses_kernels, False
    try:
        yield
    finally:
        _uses_kernels = before
