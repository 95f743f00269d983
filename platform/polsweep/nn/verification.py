"""Holding a kernel against its formula: their outputs, their gradients, and the state that they leave behind."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn


def _copied(argument: Any, device: torch.device) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().to(device, copy=True).requires_grad_(argument.requires_grad)
    if isinstance(argument, nn.Module):
        return deepcopy(argument).to(device)
    if type(argument) in (list, tuple):
        return type(argument)(_copied(each, device) for each in argument)
    if is_dataclass(argument) and not isinstance(argument, type):
        return replace(
            argument, **{each.name: _copied(getattr(argument, each.name), device) for each in fields(argument)}
        )
    return argument


def _tensors_in(argument: Any) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, nn.Module):
        yield from [*argument.parameters(), *argument.buffers()]
    elif isinstance(argument, list | tuple):
        for each in argument:
            yield from _tensors_in(each)


def effects(function: Callable[..., Tensor], arguments: tuple[Any, ...], device: torch.device) -> list[Tensor]:
    """Call `function` on copies of the arguments. Return its output, all gradients, and the copies as they then are."""
    copies = _copied(arguments, device)
    output, tensors = function(*copies), list(_tensors_in(copies))
    learnt = [tensor for tensor in tensors if tensor.requires_grad]
    # A gradient that differs from place to place shows any mix-up of places.
    gradient = torch.arange(output.numel(), device=device).add(1).sin().view(output.shape).to(output.dtype)
    gradients = torch.autograd.grad(output, learnt, gradient, materialize_grads=True) if learnt else ()
    return [tensor.detach() for tensor in (output, *gradients, *tensors)]


def largest_error(found: list[Tensor], expected: list[Tensor]) -> float:
    """Return the largest distance between two lists of `effects`, each relative to 1 plus the expected norm.

    It is infinite if their shapes or types differ, and NaN if only one of them holds a NaN in some place.
    """
    if [(each.shape, each.dtype) for each in found] != [(each.shape, each.dtype) for each in expected]:
        return torch.inf
    return float(torch.stack([_error(*pair) for pair in zip(found, expected, strict=True)]).max())


def _error(found: Tensor, expected: Tensor) -> Tensor:
    found, expected = (each.cpu().to(torch.complex128) for each in (found, expected))
    counts = ~(found.isnan() & expected.isnan())
    return (found - expected)[counts].norm() / (1 + expected[counts].norm())
