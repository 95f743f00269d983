"""Holding a kernel against its formula: their outputs, their gradients, and the state that they leave behind."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn


def _copied(argument: Any, device: torch.device) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().to(device, copy=True).requires_grad_(argument.requires_grad)
    if isinstance(argument, nn.Module):
        return deepcopy(argument).to(device)
    if type(argument) in (list, tuple):
        return [_copied(each, device) for each in argument]
    return argument


def _tensors_in(argument: Any) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, nn.Module):
        yield from [*argument.parameters(), *argument.buffers()]
    elif isinstance(argument, list):
        for each in argument:
            yield from _tensors_in(each)


def effects(function: Callable[..., Tensor], arguments: tuple[Any, ...], device: torch.device) -> list[Tensor]:
    """Call `function` on copies of the arguments. Return its output, all gradients, and the copies as they then are."""
    copies = _copied(arguments, device)
    output, tensors = function(*copies), list(_tensors_in(copies))
    learnt = [tensor for tensor in tensors if tensor.requires_grad]
    # A gradient that differs from place to place shows any mix-up of places.
    gradient = torch.arange(output.numel(), device=device).add(1).sin().view(output.shape).to(output.dtype)
    gradients = torch.autograd.grad(output, learnt, gradient, materialize_grads=True)
    return [tensor.detach() for tensor in (output, *gradients, *tensors)]


def largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """Return the largest distance between two lists of `effects`, each relative to 1 plus the expected norm.

    It is infinite if their shapes or types differ, and NaN if either holds a NaN.
    """
    if [(each.shape, each.dtype) for each in found] != [(each.shape, each.dtype) for each in expected]:
        return torch.inf
    pairs = zip(found, expected, strict=True)
    return float(torch.stack([(a.double() - b.double()).norm() / (1 + b.double().norm()) for a, b in pairs]).max())
