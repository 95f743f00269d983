"""A stand-in for CUDA's streams and graphs, so that a CPU can show what a graph would freeze or skip.

A capture notes each torch operation with its arguments, and leaves every tensor as it was. A replay repeats those
operations on the same memory, and runs none of the Python that made them. Layers take their torch formulas, along the
branches that they take on a GPU. It shows nothing of CUDA itself: no concurrency, allocator, cuDNN or Triton.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from polsweep.nn.backends import borrowed_kernels, formulas_only
from polsweep.training import optimizer, streams

_READING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "_linalg_eigh"}


@dataclass
class Card:
    """What has happened on the card, and what is to go wrong. Memory is in arbitrary units."""

    graphs: list = field(default_factory=list)
    streams: list = field(default_factory=list)
    replays: list = field(default_factory=list)  # The stream of each.
    current: object = None
    fails_to_capture: bool = False
    memory: int = 1000
    memory_of_a_run: int = 10

    @property
    def reserved(self):
        return self.memory_of_a_run * (len(self.streams) - len(streams._idle_streams[0]))


def waits_for_the_device(function, arguments):
    name = function.overloadpacket.__name__
    if name == "index":
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return name in _READING


class RefusingTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if waits_for_the_device(function, arguments):
            raise RuntimeError("called a synchronizing CUDA operation")
        return function(*arguments, **(keywords or {}))


class Graph(TorchDispatchMode):
    def __init__(self, card):
        super().__init__()
        self.card, self.calls, self.is_valid = card, [], not card.fails_to_capture
        card.graphs.append(self)

    def register_generator_state(self, generator):
        self.generator = generator

    def pool(self):
        return id(self)

    def capture_begin(self, pool):
        assert self.card.current is not None, "CUDA cannot capture on the default stream"
        self.stream, self.before, self.random_state = self.card.current, {}, self.generator.get_state()
        self.__enter__()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.is_valid &= not waits_for_the_device(function, arguments)
        for each in tree_leaves((arguments, keywords)):
            if isinstance(each, torch.Tensor) and (memory := each.untyped_storage()).data_ptr() not in self.before:
                self.before[memory.data_ptr()] = memory, memory.clone()
        # Aliases keep the shapes of this moment, whatever later happens to the tensors.
        frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, keywords or {}))
        results = function(*arguments, **(keywords or {}))
        if function.namespace == "aten" and not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, *frozen, tree_map_only(torch.Tensor, torch.Tensor.detach, results)))
        return results

    def capture_end(self):
        self.__exit__(None, None, None)
        for memory, content in self.before.values():
            memory.copy_(content)
        self.generator.set_state(self.random_state)
        if not self.is_valid:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def replay(self):
        assert self.calls and self.card.current is self.stream, "the graph was reset, or is on another stream"
        self.card.replays.append(self.stream)
        # As on a card, torch does not count these writes in the tensors' versions.
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            for function, arguments, keywords, results in self.calls:
                found = function(*arguments, **keywords)
                for kept, new in zip(tree_leaves(results), tree_leaves(found), strict=True):
                    if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)

    def reset(self):
        self.calls = []


def _capturable_adamw(model, weight_decay):
    """Return AdamW as `optimizer.adamw` makes it for a GPU."""
    adamw = optimizer.adamw(model, weight_decay)
    for group in adamw.param_groups:
        group.update(capturable=True, lr=torch.tensor(float(group["lr"])))
    return adamw


def _unchecked_one_hot(indices, count):
    """Only on a CPU does torch's own read the indices, to check their range."""
    return (indices[..., None] == torch.arange(count)).long()


@contextmanager
def simulated_card():
    """Make runs on the device `cpu` behave as if it were a GPU, while the block runs."""
    card = Card()

    def new_stream(index):
        card.streams.append(SimpleNamespace(wait_stream=lambda other: None, synchronize=lambda: None))
        return card.streams[-1]

    @contextmanager
    def on_stream(stream):
        before, card.current = card.current, stream
        try:
            yield
        finally:
            card.current = before

    # The host's generator serves as the card's, so here no draw counts as the host's.
    generator = SimpleNamespace(
        clone_state=lambda: torch.default_generator, graphsafe_get_state=lambda: None, graphsafe_set_state=id
    )
    cuda = {
        "init": nullcontext,
        "manual_seed_all": id,
        "current_device": lambda: 0,
        "default_generators": [generator],
        "Stream": new_stream,
        "stream": on_stream,
        "current_stream": lambda index: card.current,
        "CUDAGraph": lambda: Graph(card),
        "mem_get_info": lambda device: (card.memory - card.reserved, card.memory),
        "memory_reserved": lambda device: card.reserved,
        "max_memory_reserved": lambda device: max(card.reserved, card.memory_of_a_run),
        "reset_peak_memory_stats": id,
    }
    with ExitStack() as stack:
        for context in (
            patch.multiple(torch.cuda, **cuda),
            patch.object(torch.Tensor, "is_cpu", False),
            patch.object(streams, "is_card", lambda device: True),
            patch.dict(streams._idle_streams, clear=True),
            patch.object(streams.CudaStream, "refusing_the_host", lambda self: RefusingTheHost()),
            patch("polsweep.training.step.adamw", _capturable_adamw),
            patch("torch.optim.adam._get_capturable_supported_devices", lambda **_: ["cpu"]),
            patch("torch.nn.functional.one_hot", _unchecked_one_hot),
            borrowed_kernels("cpu", of="cuda"),
            formulas_only(),
        ):
            stack.enter_context(context)
        yield card
