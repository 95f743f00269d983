"""Loops and conditions that run in the compiled kernel. Python's own run once, during tracing."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from polsweep.nn.cpu.tracing.values import (
    INDEX,
    Index,
    Value,
    Variable,
    as_code,
    at_most,
    emitter,
)


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    """Run the body of `with when(condition):` only if the scalar `condition` holds in the compiled kernel."""
    with emitter.builder.if_then(as_code(condition, ir.IntType(1))):
        yield


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """Emit a loop over `range(start, stop, step)`, for a positive step. Python runs the `for` body once, to emit it.

    Never leave such a `for` by `break` or `return`: the loop's end is emitted when the generator resumes.
    """
    index = Variable(Value(as_code(start, INDEX)))
    test, body, end = (emitter.builder.append_basic_block() for _ in range(3))
    emitter.builder.branch(test)
    emitter.builder.position_at_end(test)
    emitter.builder.cbranch((index < stop).code, body, end)
    emitter.builder.position_at_end(body)
    yield Value(index.code)
    index += step
    # Kernels unroll what pays. LLVM would unroll the rest too, and take several times as long to compile.
    module = emitter.builder.module
    hints = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    hints.operands = (hints, module.add_metadata([ir.MetaDataString(module, "llvm.loop.disable_nonforced")]))
    emitter.builder.branch(test).set_metadata("llvm.loop", hints)
    emitter.builder.position_at_end(end)


def spans(stop: Value, size: Index, start: Index = 0) -> Iterator[tuple[Value, Value]]:
    """Emit a loop over the starts and stops that cut `range(start, stop)` into pieces of at most `size`."""
    for first in loop(start, stop, size):
        yield first, at_most(first + size, stop)


def blocks(count: Index, size: int, multiple: int = 1) -> Iterator[tuple[Index, int]]:
    """Emit a loop over the pieces of `range(count)`, as starts and lengths. Lengths are Python ints, up to `size`.

    The body is emitted once for each length that can occur. `count` and `size` are multiples of `multiple`.
    """
    rest = count - count // size * size
    for start in [0] if isinstance(count, int) and count // size == 1 else loop(0, count - rest, size):
        yield start, size
    if isinstance(rest, Value):
        for length in range(multiple, size, multiple):
            with when(rest.equals(length)):
                yield count - rest, length
    elif rest:
        yield count - rest, rest
