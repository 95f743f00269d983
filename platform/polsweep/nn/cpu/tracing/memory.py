"""Reading and writing arrays in a kernel. Offsets count elements, and nothing checks them."""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from polsweep.nn.cpu.tracing.control import loop
from polsweep.nn.cpu.tracing.processor import LANES
from polsweep.nn.cpu.tracing.values import (
    FLOAT,
    INDEX,
    INT,
    Index,
    Value,
    Variable,
    as_code,
    call_intrinsic,
    emitter,
    interleave,
    repeating,
    type_suffix,
)


class Pointer:
    """A position in an array. Indexing it reads or writes one element, and adding to it moves it."""

    def __init__(self, code: Any) -> None:
        self.code, self.element = code, code.type.pointee

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(emitter.builder.gep(self.code, [as_code(offset, INDEX)], inbounds=True))

    def __getitem__(self, offset: Index) -> Value:
        value = Value(emitter.builder.load((self + offset).code))
        return Value(as_code(value, INDEX)) if self.element == INT else value

    def __setitem__(self, offset: Index, value: Any) -> None:
        emitter.builder.store(as_code(value, self.element), (self + offset).code)

    def as_ints(self) -> "Pointer":
        """Return a pointer that reads and writes the same bytes as int32."""
        return Pointer(emitter.builder.bitcast(self.code, INT.as_pointer()))

    def _vector(self, offset: Index, lanes: int) -> tuple[Any, Any]:
        kind = ir.VectorType(self.element, lanes)
        return kind, emitter.builder.bitcast(
            emitter.builder.gep(self.code, [as_code(offset, INDEX)]), kind.as_pointer()
        )

    def load(self, offset: Index = 0, available: Value | None = None, lanes: int = LANES) -> Value:
        """Read a vector. Lanes beyond the `available` elements are not read, and hold zero."""
        kind, address = self._vector(offset, lanes)
        result = Variable(Value(ir.Constant(kind, None)))
        for mask in _masks(available, lanes):
            if mask is None:
                result.set(Value(emitter.builder.load(address, align=4)))
            else:
                name = f"masked.load.{type_suffix(kind)}.p0"
                result.set(Value(call_intrinsic(name, kind, address, INT(4), mask, ir.Constant(kind, None))))
        return Value(result.code)

    def store(self, offset: Index, vector: Value, available: Value | None = None) -> None:
        """Write a vector, in the array's own type. Lanes beyond the `available` elements are not written."""
        kind, address = self._vector(offset, vector.kind.count)
        code = as_code(vector, kind)
        for mask in _masks(available, kind.count):
            if mask is None:
                emitter.builder.store(code, address, align=4)
            else:
                call_intrinsic(f"masked.store.{type_suffix(kind)}.p0", ir.VoidType(), code, address, INT(4), mask)

    def add(self, offset: Index, vector: Value) -> None:
        """Add a vector to the elements from `offset` on."""
        self.store(offset, self.load(offset, lanes=vector.kind.count) + vector)

    def prefetch(self, offset: Index) -> None:
        """Ask for a line of memory, which need not exist, to be brought to the second-level cache."""
        call_intrinsic("prefetch.p0", ir.VoidType(), self._vector(offset, LANES)[1], INT(0), INT(2), INT(1))

    def clear(self, count: Index) -> None:
        """Write zeros to `count` elements, a multiple of `LANES`."""
        for offset in loop(0, count, LANES):
            self.store(offset, repeating(0))

    def load_parts(self, offset: Index, parts: int, available: Value | None = None, lanes: int = LANES) -> list[Value]:
        """Read `lanes` real or complex numbers, whose parts alternate in memory. Return a vector for each part."""
        both = self.load(offset, available, parts * lanes)
        return [both.pick(range(part, parts * lanes, parts)) for part in range(parts)]

    def store_parts(self, offset: Index, parts: Sequence[Value], available: Value | None = None) -> None:
        """Write vectors of parts so that they alternate in memory, as `load_parts` reads them."""
        for n, vector in enumerate(interleave(parts)):
            self.store(offset + n * LANES, vector, None if available is None else available - n * LANES)


def local_array(count: int) -> Pointer:
    """Return uninitialised space on the stack, for at most a few thousand floats."""
    array = cgutils.alloca_once(emitter.builder, FLOAT, size=count)
    array.align = 64
    return Pointer(array)


def _masks(available: Value | None, lanes: int) -> Iterator[Any]:
    """Yield the masks to emit an access for, each in its own branch, since even a full mask slows an access down."""
    if available is None:
        yield None
        return
    with emitter.builder.if_else((available >= lanes).code, likely=True) as (whole, partial):
        with whole:
            yield None
        with partial:
            yield (Value(ir.Constant(ir.VectorType(INT, lanes), list(range(lanes)))) < available).code
