"""This process's place among the workers of a run. Without torch.distributed it is the only one."""

import ctypes
import platform

import torch
import torch.distributed as dist
from torch import Tensor

from polsweep.installation import source_digest


def rank() -> int:
    """Return this worker's number, counted from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    """Return the number of workers in the run."""
    return dist.get_world_size() if dist.is_initialized() else 1


def own_share(items: Tensor) -> Tensor:
    """Return this worker's part of `items`. Parts are never padded, so each item counts once; one may be empty."""
    return items.tensor_split(count())[rank()]


def total(values: Tensor) -> Tensor:
    """Sum `values` over all workers, in place, and return them."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def mean(value: float, device: torch.device) -> float:
    """Return the mean of each worker's `value`."""
    return float(total(torch.tensor(value, dtype=torch.float64, device=device))) / count()


def adopt_first_buffers(model: torch.nn.Module) -> None:
    """Give every worker the first one's buffers.

    Torch's own batch norm keeps statistics for each worker, but the model that is scored must be the one that is saved.
    """
    for buffer in model.buffers() if dist.is_initialized() else ():
        dist.broadcast(buffer, 0)


def join_shares(share: Tensor, length: int) -> Tensor:
    """Undo `own_share` on every worker: return `length` rows, from each one's `share` of them."""
    whole = share.new_zeros(length, *share.shape[1:])
    own_share(whole).copy_(share)
    return total(whole)


def describe_process(device: torch.device) -> dict[str, str]:
    """Return the code and the device that a run's numbers came from."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    return {"source_digest": source_digest(), "torch_version": torch.__version__, "device": f"{device.type}: {name}"}


def prepare_process(threads: int) -> None:
    """Tune a process that exists to train."""
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # glibc would hand each large tensor back to the kernel and fault it in again at the next step.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
