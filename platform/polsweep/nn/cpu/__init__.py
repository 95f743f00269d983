"""The back end for float32 tensors on the CPU. Its kernels need Numba, and no C compiler. See docs/kernels.md.

`kernels` lists the operations that have a kernel, and `tracing` is the language that the kernels are written in.
This module has the helpers with which they prepare tensors and share work among threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor


def flat(tensor: Tensor) -> Tensor:
    """Return the elements in order. The result shares the memory of a contiguous tensor, and is a copy of any other."""
    return tensor.detach().contiguous().view(-1)


def padded(tensor: Tensor, multiple: int) -> Tensor:
    """Return `flat(tensor)`, with zeros after it if its length is no multiple of `multiple`."""
    missing = -tensor.numel() % multiple
    return torch.nn.functional.pad(flat(tensor), (0, missing)) if missing else flat(tensor)


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    # One pool per process, because threads do not survive a fork.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="polsweep-kernel")


def in_parallel[Result](work: Callable[[int, int], Result], count: int) -> list[Result]:
    """Call `work(start, stop)` on even shares of `range(count)`, on as many threads as torch uses."""
    threads = max(1, min(torch.get_num_threads(), count))
    first, *others = pairwise(count * thread // threads for thread in range(threads + 1))
    futures = [_pool(os.getpid()).submit(work, *share) for share in others]
    return [work(*first), *(future.result() for future in futures)]
