"""Lists what a GPU would be asked to do, without a GPU.

The work runs on torch's `meta` device, whose tensors have shapes and no values. Reading a value there raises an error.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from polsweep.nn.backends import borrowed_kernels

# These operations are not marked as views, and yet they only allocate or relabel memory.
_WITHOUT_LAUNCH = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "as_strided_", "squeeze_", "unsqueeze_", "t_", "transpose_", "promote_types"),
}
# One launch of torch's fused AdamW takes at most so many parameters, and so many chunks of this many elements.
_FUSED_TENSORS, _FUSED_CHUNKS, _CHUNK = 36, 320, 2**16
_FOREACH_TENSORS = 110


@dataclass(frozen=True)
class Operand:
    """What a call knows of a tensor. Holding the tensor itself would make autograd copy it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device
    storage: torch.UntypedStorage = field(compare=False, repr=False)


class Call(NamedTuple):
    """One torch operation or Triton kernel, with its flattened arguments and the launches that it counts as."""

    name: str
    arguments: list[Any]
    results: list[Any]
    launches: int


_recordings: list[list[Call]] = []


def report_launch(name: str, arguments: Sequence[Any]) -> None:
    """Add a Triton kernel to the calls of the dry run, if there is one."""
    for calls in _recordings:
        calls.append(Call(f"triton.{name}", _described(arguments), [], 1))


@contextmanager
def dry_run() -> Iterator[list[Call]]:
    """Collect the calls that the block makes. Tensors on `meta` take the GPU's kernels, if Triton is installed.

    Example:
        >>> x = torch.empty(3, 4, device="meta")
        >>> with dry_run() as calls:
        ...     _ = (x.T + 1).sum()
        >>> dict(launches_by_name(calls))
        {'add': 1, 'sum': 1}
    """
    calls: list[Call] = []
    _recordings.append(calls)
    try:
        with borrowed_kernels("meta", of="cuda"), _Recorder(calls):
            yield calls
    finally:
        _recordings.pop()


def launches_by_name(calls: Sequence[Call]) -> Counter[str]:
    """Return how many launches each kernel or operation makes in all.

    A Triton kernel is one launch, and so is a torch operation that writes to memory. A convolution is one for its
    result, its bias and each of its gradients. Operations on lists of parameters are one for each batch of them. On a
    card there are more, since cuDNN and cuBLAS may split a call, and torch may split a large sum.
    """
    counts: Counter[str] = Counter()
    for call in calls:
        counts[call.name] += call.launches
    return +counts


class _Recorder(TorchDispatchMode):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        self.calls = calls

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = function.overloadpacket.__name__
        # The fused AdamW returns nothing, and `meta` lacks its form with a tensor as the rate.
        results: Any = None if name == "_fused_adamw_" else function(*arguments, **(keywords or {}))
        if name == "convolution":
            results = _as_cudnn_lays_out(results, *arguments[:2])
        if function.namespace != "profiler":
            launches = 0 if function.is_view or name in _WITHOUT_LAUNCH else _launches(name, arguments)
            self.calls.append(Call(name, _described((arguments, keywords)), _described(results), launches))
        return results


def _described(values: Any) -> list[Any]:
    return [_operand(each) if isinstance(each, Tensor) else each for each in tree_leaves(values)]


def _operand(x: Tensor) -> Operand | complex:
    """Describe a tensor. A scalar on the host reaches a GPU as a plain number, and is described as one."""
    if x.is_cpu and x.ndim == 0:
        return x.item()
    return Operand(tuple(x.shape), x.stride(), int(x.storage_offset()), x.dtype, x.device, x.untyped_storage())


def _as_cudnn_lays_out(result: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Put the channels last if they are so in either factor. On `meta` they never are, which would add copies."""
    if x.stride(1) == 1 or weight.stride(1) == 1:
        return result.movedim(1, -1).contiguous().movedim(-1, 1).detach()
    return result


def _launches(name: str, arguments: Any) -> int:
    if name == "convolution":
        return 1 if arguments[2] is None else 2
    if name == "convolution_backward":
        return sum(arguments[-1])
    if name == "_fused_adamw_":
        chunks = sum(_batches(each.numel(), _CHUNK) for each in arguments[0])
        return max(_batches(len(arguments[0]), _FUSED_TENSORS), _batches(chunks, _FUSED_CHUNKS))
    if name.startswith("_foreach_"):
        return _batches(max(len(each) for each in arguments if isinstance(each, list)), _FOREACH_TENSORS)
    return 1


def _batches(count: int, size: int) -> int:
    return -(-count // size)
