"""Defining and launching Triton kernels, and the few device functions that all of them share."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl

from polsweep.nn.dry_run import report_launch

Pointer = tl.tensor
# A program of a kernel that walks its tensors in order takes this many elements.
BLOCK = tl.constexpr(1024)


def kernel(body: Callable[..., None]) -> Any:
    """Make a kernel of `body` that one compilation serves, whatever the values of its `tl.int32` arguments.

    Triton would otherwise compile it again whenever one of them is 1, or a multiple of 16.
    """
    sizes = [name for name, each in inspect.signature(body).parameters.items() if each.annotation is tl.int32]
    return triton.jit(body, do_not_specialize=sizes)


def launch(function: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel on the device of its first argument, unless the grid is empty. On `meta`, only report it."""
    device = arguments[0].device
    if min(grid) == 0:
        return
    if device.type == "meta":
        report_launch(f"{function.fn.__module__.rpartition('.')[2]}.{function.fn.__name__}", (grid, *arguments))
        return
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        function[grid](*arguments, enable_fp_fusion=True)  # Triton 3.10 makes False the default, and 3.9 warns.


def pieces(count: int, size: Any) -> int:
    """Return how many pieces of `size`, an int or a `tl.constexpr`, it takes to cover `count`."""
    return -(-count // getattr(size, "value", size))


@triton.jit
def piece(number: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """Return the indices in piece `number` of a range."""
    return tl.arange(0, size) + number * size


@triton.jit
def only_if(mask: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """Return `mask & condition` for a scalar condition. Triton's interpreter gives that expression a wrong type."""
    return tl.where(condition, mask.to(tl.int32), 0) != 0


@triton.jit
def unravel(index: tl.tensor, height: tl.tensor, width: tl.tensor, channels: tl.tensor) -> tl.tuple:
    """Return the image, the row, the column and the channel of flat indices into (N, height, width, channels)."""
    pixel = index // channels
    line = pixel // width
    return line // height, line % height, pixel % width, index % channels
