"""Records the primitive operations by which a function of one tensor computes its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

Perform = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
"""Such a function carries out one operation, given its arguments and its keywords."""


def leaves(tree: Any) -> list[Any]:
    """Return all that nested tuples, lists and dictionaries hold."""
    found: list[Any] = []
    map_aggregate(tree, found.append)
    return found


def perform(operation: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return operation(*arguments, **keywords)


class _Slot:
    """A slot stands for a tensor that the function takes or computes."""


@dataclass(frozen=True)
class _Step:
    operation: Any
    inputs: tuple[Any, Any]
    outputs: list[_Slot | None]

    def slots_read(self) -> list[_Slot]:
        return [leaf for leaf in leaves(self.inputs) if isinstance(leaf, _Slot)]


@dataclass(frozen=True)
class Recording:
    """A recording repeats a function's operations on another tensor of the same shape.

    It takes the branches that the function took on the recorded example.
    """

    argument: _Slot
    steps: list[_Step]
    result: _Slot

    def replay(self, argument: Tensor, how: Perform = perform) -> Any:
        last_reader = {slot: step for step in self.steps for slot in step.slots_read() if slot is not self.result}
        values: dict[_Slot, Any] = {self.argument: argument}
        for step in self.steps:
            inputs: Any = map_aggregate(step.inputs, lambda leaf: values[leaf] if isinstance(leaf, _Slot) else leaf)
            outputs = leaves(how(step.operation, *inputs))
            values.update({slot: value for slot, value in zip(step.outputs, outputs, strict=True) if slot})
            for slot in step.slots_read():
                if last_reader.get(slot) is step:
                    values.pop(slot, None)
        return values[self.result]

    def pruned(self) -> "Recording":
        """Return the recording without the steps that its result does not need. No step may write in place."""
        needed, steps = {self.result}, []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.slots_read())
                steps.append(step)
        return Recording(self.argument, steps[::-1], self.result)


class _Recorder(TorchDispatchMode):
    def __init__(self, folds_constants: bool) -> None:
        super().__init__()
        self.folds_constants = folds_constants
        self.slots = WeakTensorKeyDictionary()
        self.steps: list[_Step] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs: Any = map_aggregate((args, kwargs or {}), self._slot_or_constant)
        # Once nothing is written in place, a tensor may lie in memory otherwise, and a copy is as good as a view.
        is_view = self.folds_constants and func in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
        result = torch.reshape(*args) if is_view else func(*args, **(kwargs or {}))
        step = _Step(func, inputs, [_Slot() if isinstance(leaf, Tensor) else None for leaf in leaves(result)])
        if any(step.outputs) and (step.slots_read() or not self.folds_constants):
            self.steps.append(step)
            for slot, tensor in zip(step.outputs, leaves(result), strict=True):
                if slot:
                    self.slots[tensor] = slot
        return result

    def _slot_or_constant(self, leaf: Any) -> Any:
        return self.slots.get(leaf, leaf) if isinstance(leaf, Tensor) else leaf


def _record(function: Callable[[Tensor], Tensor], example: Tensor, folds_constants: bool) -> Recording:
    recorder = _Recorder(folds_constants)
    recorder.slots[example] = argument = _Slot()
    with torch.no_grad(), recorder:
        result = function(example)
    return Recording(argument, recorder.steps, recorder.slots[result])


def record(function: Callable[[Tensor], Tensor], example: Tensor) -> Recording:
    """Return the steps from `example` to the function's result. None writes in place, and constants are worked out.

    Example:
        >>> recording = record(lambda x: x.clone().mul_(torch.ones(2) + 1), torch.zeros(2))
        >>> [str(step.operation) for step in recording.steps], recording.replay(torch.ones(2))
        (['aten.clone.default', 'aten.mul.Tensor'], tensor([2., 2.]))
    """
    # `functionalize` refuses autograd functions, of which the first recording keeps only the operations.
    in_place = _record(function, example.clone(), folds_constants=False)
    return _record(torch.func.functionalize(in_place.replay), example.clone(), folds_constants=True).pruned()
