"""A run's functions of a batch, replayed as CUDA graphs once they have proved to give what plain calls give."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from polsweep.errors import GpuStateError
from polsweep.training.streams import CudaStream

# A function takes an int64 (N,) batch. The tensors that it changes are listed by their kind, and then by their name.
Function = Callable[[Tensor], Tensor | None]
State = dict[str, dict[str, Tensor]]

# By how much a replay may differ from a plain call, as a share of what the call changed. Most replays are exact, but
# atomic sums round differently each time. AdamW turns a gradient of pure rounding into a full step of its weight.
_TOLERANCE, _WEIGHTS_TOLERANCE = 0.01, 0.5


class _Graph(NamedTuple):
    batch: Tensor
    replay: Callable[[], None]
    output: Tensor | None

    def __call__(self, batch: Tensor) -> Tensor | None:
        self.batch.copy_(batch)
        self.replay()
        return None if self.output is None else self.output.clone()


class _Snapshot:
    """A copy of what a function changes, and of the random numbers' state."""

    def __init__(self, state: Callable[[], State], generator: torch.Generator) -> None:
        self._state, self._generator, self.random_state = state, generator, generator.get_state()
        self._tensors = state()  # Held, so that no new tensor can take the address of one of them.
        self.places = places_of(self._tensors)
        self.values = {
            kind: {name: tensor.detach().clone() for name, tensor in named.items()}
            for kind, named in self._tensors.items()
        }

    @torch.no_grad()
    def restore(self) -> None:
        self._generator.set_state(self.random_state)
        for kind, named in self._state().items():
            for name in named.keys() & self.values[kind].keys():
                named[name].copy_(self.values[kind][name])


class Graphs:
    """Calls a run's functions. With a `stream`, each function gets a graph for each size of batch that recurs.

    The first call of a size is plain, and warms up. The second is made twice from the same state: plainly, and as the
    first replay of its graph. A function that needs the host, or whose replay differs, stays plain from then on.
    Either way the run has the same results.

    Args:
        stream: The run's stream, or None for plain calls only.
        say: Tells the user that a function was given up.
    """

    def __init__(self, stream: CudaStream | None = None, say: Callable[[str], None] = print) -> None:
        self._stream, self._say = stream, say
        self._graphs: dict[tuple[str, int], _Graph] = {}
        self._warm: set[tuple[str, int]] = set()
        self._reads: Hashable = None
        self._replayed: set[str] = set()
        self._failures: dict[str, str] = {}

    @property
    def is_enabled(self) -> bool:
        return self._stream is not None

    def call(self, name: str, function: Function, batch: Tensor, state: Callable[[], State] = dict) -> Tensor | None:
        """Return `function(batch)`.

        Args:
            name: Stands for the function, also in a notice.
            function: It must launch the same work for all batches of one size, on tensors that change only in place.
            batch: The int64 (N,) argument.
            state: Lists the tensors that the function changes.
        """
        if self._stream is None or name in self._failures or not len(batch):
            return function(batch)
        key = name, len(batch)
        if key in self._graphs:
            return self._graphs[key](batch)
        if key in self._warm:
            return self._call_and_capture(self._stream, name, function, batch, state)
        self._warm.add(key)
        output = function(batch)
        self._stream.synchronize()  # A first call may have made constants that other streams will read.
        return output

    def describe(self, name: str) -> str:
        """Return how the function of this name has run: by `graphs`, or `plain`, with the reason if it was given up."""
        if name in self._failures:
            return f"plain ({self._failures[name]})"
        return "graphs" if name in self._replayed else "plain"

    def follow(self, reads: Hashable) -> None:
        """Start afresh if `reads`, which stands for the places of the tensors that graphs read, has changed."""
        if reads != self._reads:
            self._clear()
        self._reads = reads

    def _call_and_capture(
        self, stream: CudaStream, name: str, function: Function, batch: Tensor, state: Callable[[], State]
    ) -> Tensor | None:
        before = _Snapshot(state, stream.generator)
        try:
            with stream.refusing_the_host():
                expected = function(batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            before.restore()
            output = function(batch)  # An error that has nothing to do with graphs is raised here again.
            self._give_up(name, error)
            return output
        after = _Snapshot(state, stream.generator)
        try:
            if after.places != before.places:
                raise RuntimeError("it replaces a tensor of the model, instead of changing it in place")
            before.restore()
            static = batch.clone()
            graph = _Graph(static, *stream.capture(lambda: function(static)))
            _require_alike(graph(batch), expected, _Snapshot(state, stream.generator), after, before)
            self._graphs[name, len(batch)] = graph
            self._replayed.add(name)
        except GpuStateError:
            raise
        except Exception as error:
            self._give_up(name, error)
        after.restore()
        return expected

    def _give_up(self, name: str, error: Exception) -> None:
        self._failures[name] = reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        self._say(f"The {name} runs without a CUDA graph: more slowly, with the same results. Why: {reason}")
        self._clear()

    def _clear(self) -> None:
        self._graphs, self._warm = {}, set()
        if self._stream is not None:
            self._stream.drop_graphs()


def places_of(state: State) -> tuple[int, ...]:
    """Return the address of each tensor."""
    return tuple(tensor.data_ptr() for named in state.values() for tensor in named.values())


def _require_alike(
    found: Tensor | None, expected: Tensor | None, replayed: _Snapshot, plain: _Snapshot, before: _Snapshot
) -> None:
    """Raise an error unless a replay did what the plain call did."""
    if not torch.equal(replayed.random_state, plain.random_state):
        raise ArithmeticError("its replay draws other random numbers than a plain call")
    errors = {}
    if found is not None and expected is not None:
        errors["outputs"] = _error(_numbers([found]), _numbers([expected]), 0)
    for kind, named in plain.values.items():
        if named:
            errors[kind] = _error(*(_numbers(each.values[kind].values()) for each in (replayed, plain, before)))
    for kind, error in errors.items():
        if not error <= (_WEIGHTS_TOLERANCE if kind == "weights" else _TOLERANCE):
            raise ArithmeticError(f"its replay gives other {kind} than a plain call")


def _numbers(tensors: Iterable[Tensor]) -> Tensor:
    parts = (torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in tensors)
    return torch.cat([each.flatten().float() for each in parts])


def _error(found: Tensor, expected: Tensor, before: Tensor | float) -> float:
    """Return the difference as a share of the change. What is not finite, as when a run diverges, does not count."""
    change = expected - before
    difference, change = (torch.where(change.isfinite(), each, 0) for each in (found - expected, change))
    largest = change.abs().max().clamp(min=1e-30)  # Scaled, so that squares do not overflow.
    return float((difference / largest).norm() / (change / largest).norm().clamp(min=1))
