"""How a GPU rounds, in training and in prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def gpu_arithmetic(precision: str) -> Iterator[None]:
    """Let convolutions repeat exactly while the block runs, and forbid TF32 if `precision` is `full-float32`.

    Example:
        >>> with gpu_arithmetic("full-float32"):
        ...     torch.backends.cudnn.allow_tf32
        False
    """
    cudnn = torch.backends.cudnn
    flags: list[tuple[Any, str, bool]] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    if precision == "full-float32":
        # Torch's matrix products use no TF32 by default, but some container images switch it on.
        flags += [(cudnn, "allow_tf32", False), (torch.backends.cuda.matmul, "allow_tf32", False)]
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in flags]
    try:
        for flag in flags:
            setattr(*flag)
        yield
    finally:
        for flag in before:
            setattr(*flag)
