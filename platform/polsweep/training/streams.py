"""What keeps runs apart that take turns in one process: a stream and random numbers of their own.

All of training's calls to CUDA's streams, generators and graphs are here. docs/gpu.md says what has run on a card.
"""

import gc
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from polsweep.errors import GpuStateError
from polsweep.inference.precision import gpu_arithmetic
from polsweep.training import workers

# Each stream keeps its workspaces for good, so a closed run leaves its stream to the next one.
_idle_streams: dict[int, list[Any]] = defaultdict(list)


class RunStream:
    """A run does all its work inside `current`. On a CPU, that gives it only its own random numbers."""

    def __init__(self) -> None:
        self._host_state = torch.get_rng_state()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Go on where the run's last turn left off, and then give the caller back its own state."""
        callers_state = torch.get_rng_state()
        torch.set_rng_state(self._host_state)
        try:
            yield
        finally:
            self._host_state = torch.get_rng_state()
            torch.set_rng_state(callers_state)

    def follow_caller(self) -> None:
        """Make the run's next work wait for whatever the caller has asked of the device."""

    def synchronize(self) -> None:
        """Wait until the device has done the run's work."""

    def close(self) -> None:
        """Free what the run held on the device. It must not go on afterwards."""


class DefaultCudaStream(RunStream):
    """A worker of a DDP run has its card to itself, and stays on the default stream."""

    def __init__(self, precision: str) -> None:
        super().__init__()
        self._precision = precision

    @contextmanager
    def current(self) -> Iterator[None]:
        with super().current(), gpu_arithmetic(self._precision):
            yield


class CudaStream(RunStream):
    """A CUDA stream with a generator of its own, and the graphs that were captured on it."""

    def __init__(self, device: torch.device, precision: str) -> None:
        super().__init__()
        torch.cuda.init()
        self._index = torch.cuda.current_device() if device.index is None else device.index
        self._precision = precision
        idle = _idle_streams[self._index]
        self._stream = idle.pop() if idle else torch.cuda.Stream(self._index)
        # Torch's operations draw from the default generator, which is pointed at this state during the run's turns.
        self._default_generator = torch.cuda.default_generators[self._index]
        self.generator = self._default_generator.clone_state()
        self._graphs: list[Any] = []
        self._release = weakref.finalize(self, _release, self._stream, self._graphs, idle)
        self._release.atexit = False

    @contextmanager
    def current(self) -> Iterator[None]:
        callers_generator = self._default_generator.graphsafe_get_state()
        self._default_generator.graphsafe_set_state(self.generator)
        try:
            with super().current(), torch.cuda.stream(self._stream), gpu_arithmetic(self._precision):
                yield
        finally:
            self._default_generator.graphsafe_set_state(callers_generator)

    def follow_caller(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream(self._index))

    def synchronize(self) -> None:
        self._stream.synchronize()

    def close(self) -> None:
        self._release()

    @contextmanager
    def refusing_the_host(self) -> Iterator[None]:
        """Raise an error if the block needs the host, as no graph can. Unlike a failed capture, that does no harm."""
        mode, host_state = torch.cuda.get_sync_debug_mode(), torch.get_rng_state()
        with warnings.catch_warnings(action="ignore"):  # Torch calls the mode a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
            if not torch.equal(host_state, torch.get_rng_state()):
                raise RuntimeError("it draws random numbers on the host")
        except Exception:
            torch.set_rng_state(host_state)
            raise
        finally:
            torch.cuda.set_sync_debug_mode(mode)

    def capture(self, function: Callable[[], Tensor | None]) -> tuple[Callable[[], None], Tensor | None]:
        """Record the work of `function` without doing it. Return what replays it, and the output that a replay fills.

        The stream's graphs share their memory, so an output holds only until any of them is replayed.

        Raises:
            GpuStateError: If the capture was left unfinished. After any other error, the process is sound.
        """
        # Torch cannot hand its cached memory back during a capture. `torch.cuda.graph` always does so before, slowly.
        if torch.cuda.mem_get_info(self._index)[0] < torch.cuda.memory_reserved(self._index):
            torch.cuda.empty_cache()
        pool = self._graphs[0].pool() if self._graphs else None
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self.generator)
        self._graphs.append(graph)
        with _without_garbage_collection():
            with _spoiling_the_process():
                graph.capture_begin(pool=pool)
            try:
                output = function()
            finally:
                with _spoiling_the_process():
                    graph.capture_end()
        return graph.replay, output

    def drop_graphs(self) -> None:
        """Free all the graphs. They go together, since they share memory and the stream's workspaces."""
        _drop(self._stream, self._graphs)


def is_card(device: torch.device) -> bool:
    """Return whether runs on this device get streams and graphs."""
    return device.type == "cuda"


def open_stream(device: torch.device, precision: str) -> RunStream:
    """Return a new run's stream. `precision` is its `train.precision`."""
    if not is_card(device):
        return RunStream()
    return DefaultCudaStream(precision) if workers.count() > 1 else CudaStream(device, precision)


def _drop(stream: Any, graphs: list[Any]) -> None:
    stream.synchronize()
    while graphs:
        graphs.pop().reset()


def _release(stream: Any, graphs: list[Any], idle: list[Any]) -> None:
    _drop(stream, graphs)
    idle.append(stream)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep an earlier run's graphs from being destroyed during a capture, which CUDA forbids."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _spoiling_the_process() -> Iterator[None]:
    """A capture that does not end leaves torch's generator and allocator in the midst of it, for good."""
    try:
        yield
    except RuntimeError as error:
        raise GpuStateError(f"A CUDA graph could not be captured: {str(error).partition(chr(10))[0]}") from error
