"""Runs the GPU's kernels on CPU tensors under Triton's interpreter, and watches every access to memory.

`TRITON_INTERPRET=1` would do the first, but only for a whole process, and many times more slowly: it patches Triton's
language anew in each call of a device function.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from polsweep.nn.backends import borrowed_kernels

_builder = interpreter.interpreter_builder


@cache
def _as_python(function):
    return interpreter.InterpretedFunction(function).rewrite()


class _Launch:
    """Fails on what a GPU would let pass in silence: an access outside the tensors, or a race between programs."""

    def __init__(self, name, tensors):
        assert all(each.is_contiguous() for each in tensors), f"{name} was given a strided tensor"
        assert all(each.itemsize >= 4 for each in tensors), f"{name} was given a type that it is never checked with"
        self.name = name
        self.bounds = np.array([(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors], np.uint64)
        self.reads, self.writes = [], []

    def note(self, accesses, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        is_inside = (addresses[:, None] >= self.bounds[:, 0]) & (addresses[:, None] < self.bounds[:, 1])
        assert is_inside.any(1).all(), f"{self.name} reaches outside its tensors"
        accesses.append(
            (addresses, np.full(len(addresses), np.ravel_multi_index(_builder.grid_idx, _builder.grid_dim)))
        )

    def require_no_race(self):
        written, writers = map(np.concatenate, zip(*self.writes, strict=True))
        touched, programs = map(np.concatenate, zip(*self.writes, *self.reads, strict=True))
        if len(written):
            order = written.argsort()
            nearest = order[np.searchsorted(written[order], touched).clip(max=len(written) - 1)]
            is_race = (written[nearest] == touched) & (writers[nearest] != programs)
            assert not is_race.any(), f"one program of {self.name} touches what another writes"


def _run(function, *arguments, grid, warmup, **options):
    launch = _Launch(function.__name__, [each for each in arguments if isinstance(each, torch.Tensor)])
    plain_load, plain_store = _builder.create_masked_load, _builder.create_masked_store

    def load(pointers, mask, *others):
        launch.note(launch.reads, pointers, mask)
        return plain_load(pointers, mask, *others)

    def store(pointers, value, mask, *others):
        launch.note(launch.writes, pointers, mask)
        return plain_store(pointers, value, mask, *others)

    # Triton's own device functions, such as `tl.sum`, reach the language by another module than a kernel does.
    scope = interpreter._patch_lang(tl.sum.fn)
    try:
        with patch.multiple(_builder, create_masked_load=load, create_masked_store=store), np.errstate(all="ignore"):
            interpreter.GridExecutor(_as_python(function.fn), function.arg_names, grid)(*arguments)
    finally:
        scope.restore()
    launch.require_no_race()


def _call(function, *arguments, **keywords):
    return _as_python(function.fn)(*arguments, **keywords)


@contextmanager
def interpreted():
    """Give CPU tensors the GPU's kernels. New tensors hold NaN, so that an element which no kernel writes shows."""
    with ExitStack() as stack:
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        torch.use_deterministic_algorithms(True)
        stack.enter_context(patch.multiple(triton.JITFunction, run=_run, __call__=_call))
        # Triton would spend half of the time on checks for overflow, whose results it reads only when debugging.
        stack.enter_context(patch.object(_builder, "options", replace(_builder.options, sanitize_overflow=False)))
        stack.enter_context(borrowed_kernels("cpu", of="cuda"))
        yield
