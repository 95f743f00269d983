"""Sums over the workers of a DDP group, for layers whose statistics span the whole batch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

_is_alone = False


def is_distributed() -> bool:
    """Return whether this process is a worker of a DDP group."""
    return dist.is_available() and dist.is_initialized() and not _is_alone


def sum_over_workers(values: Tensor) -> Tensor:
    """Return the sum of `values` over the workers of a DDP group, or `values` itself outside one."""
    if is_distributed():
        values = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(values)
    return values


@contextmanager
def without_other_workers() -> Iterator[None]:
    """Let layers act as they do outside a DDP group, for work that the other workers do not join."""
    global _is_alone
    before, _is_alone = _is_alone, True
    try:
        yield
    finally:
        _is_alone = before
