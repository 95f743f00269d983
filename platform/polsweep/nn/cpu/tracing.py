"""Kernels as Python functions that run once, and leave LLVM code behind for Numba to compile and cache.

Numba takes seconds to type vector code, and its vectoriser cannot keep a block of sums in registers. In a `kernel`,
arithmetic on a `Value` emits an instruction, and `loop` and `when` emit control flow. Python's own loops and
conditions run while tracing, and so unroll and specialise. Memory is addressed by flat offsets, unchecked.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

import torch
from llvmlite import ir
from numba import config, extending, njit, types
from numba.core import cgutils, codegen

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES)
# AVX-512 has 32 registers of this many floats. AVX2 has 16, and so in effect has NEON, in pairs.
LANES = 16 if HAS_AVX512 else 8

_FLOAT, _DOUBLE, _INT, _INDEX = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_ELEMENTS = {torch.float32: _FLOAT, torch.float64: _DOUBLE, torch.int32: _INT, torch.int64: _INDEX}
_NUMBERS = {int, float, bool}
_builder: Any = None  # Numba compiles one function at a time, under a lock.


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _shaped_like(element: Any, kind: Any) -> Any:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def _code(value: Any, kind: Any) -> Any:
    """A number or a `Value` as LLVM's `kind`. A scalar fills every lane, and a float becomes whole by truncation."""
    if not isinstance(value, Value):
        return ir.Constant(kind, int(value) if isinstance(_element(kind), ir.IntType) else float(value))
    code, element = value.code, _element(kind)
    if (given := _element(code.type)) != element:
        if isinstance(given, ir.IntType):
            resize = _builder.sext if element == _INDEX else _builder.trunc
            convert = resize if isinstance(element, ir.IntType) else _builder.sitofp
        else:
            resize = _builder.fpext if element == _DOUBLE else _builder.fptrunc
            convert = _builder.fptosi if isinstance(element, ir.IntType) else resize
        code = convert(code, _shaped_like(element, code.type))
    if code.type == kind:
        return code
    return Value(_builder.insert_element(ir.Constant(kind, None), code, _INT(0))).pick([0] * kind.count).code


def _alike(*values: Any) -> list[Any]:
    """The operands in one type: a vector if any is one, of the widest kind of number among the `Value`s."""
    kinds = [value.kind for value in values if isinstance(value, Value)] or [_INDEX]
    element = max(map(_element, kinds), key=[ir.IntType(1), _INDEX, _INT, _FLOAT, _DOUBLE].index)
    kind = _shaped_like(element, max(kinds, key=lambda kind: isinstance(kind, ir.VectorType)))
    return [_code(value, kind) for value in values]


def _arithmetic(whole: str, real: str = "", swapped: bool = False) -> Callable[[Any, Any], "Value"]:
    def apply(left: Any, right: Any) -> "Value":
        a, b = _alike(right, left) if swapped else _alike(left, right)
        if isinstance(_element(a.type), ir.IntType):
            return Value(getattr(_builder, whole)(a, b))
        return Value(getattr(_builder, real)(a, b, flags=["contract"]))  # A product and a sum may fuse.

    return apply


def _comparison(symbol: str) -> Callable[[Any, Any], "Value"]:
    def apply(left: Any, right: Any) -> "Value":
        a, b = _alike(left, right)
        compare = _builder.icmp_signed if isinstance(_element(a.type), ir.IntType) else _builder.fcmp_ordered
        return Value(compare(symbol, a, b))

    return apply


def _intrinsic(name: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return _builder.call(cgutils.get_or_insert_function(_builder.module, signature, f"llvm.{name}"), operands)


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


class Value:
    """A number in a register, or a vector of them. Comparisons with NaN are false."""

    def __init__(self, code: Any) -> None:
        self._code, self.kind = code, code.type

    @property
    def code(self) -> Any:
        return self._code

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swapped=True)
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv"), _arithmetic("sdiv", swapped=True)
    __and__, __lshift__ = _arithmetic("and_"), _arithmetic("shl")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ["<", "<=", ">", ">=", "=="])

    def __bool__(self) -> bool:
        raise TypeError("a traced value is unknown while tracing: use `when` or `select`")

    def whole(self) -> "Value":
        """Truncated to int32."""
        return Value(_code(self, _shaped_like(_INT, self.kind)))

    def double(self) -> "Value":
        return Value(_code(self, _shaped_like(_DOUBLE, self.kind)))

    def reinterpreted(self) -> "Value":
        """The bits of a float32 vector as int32, or the reverse."""
        return Value(
            _builder.bitcast(self.code, _shaped_like(_INT if self.kind.element == _FLOAT else _FLOAT, self.kind))
        )

    def sqrt(self) -> "Value":
        return Value(_intrinsic(f"sqrt.{_suffix(self.kind)}", self.kind, self.code))

    def pick(self, lanes: Sequence[int], following: "Value | None" = None) -> "Value":
        """The vector of these `lanes`, whose numbering goes on into `following`."""
        order = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
        return Value(_builder.shuffle_vector(self.code, (self if following is None else following).code, order))

    def swapped(self) -> "Value":
        """With the two lanes of each pair exchanged."""
        return self.pick([lane ^ 1 for lane in range(self.kind.count)])

    def total(self) -> "Value":
        """The sum of the lanes."""
        half = self.kind.count // 2
        if half == 0:
            return Value(_builder.extract_element(self.code, _INT(0)))
        return (self.pick(range(half)) + self.pick(range(half, 2 * half))).total()


class Variable(Value):
    """A value that changes within a `loop` or a `when`."""

    def __init__(self, first: Value) -> None:
        self._slot, self.kind = cgutils.alloca_once(_builder, first.kind), first.kind
        self.set(first)

    @property
    def code(self) -> Any:
        return _builder.load(self._slot)

    def set(self, value: Any) -> None:
        _builder.store(_code(value, self.kind), self._slot)

    def __iadd__(self, term: Any) -> Self:
        self.set(self + term)
        return self


Index = Value | int


def repeating(*pattern: float) -> Value:
    """The float32 vector that repeats `pattern`."""
    return Value(ir.Constant(ir.VectorType(_FLOAT, LANES), [float(x) for x in pattern] * (LANES // len(pattern))))


def zeros(count: int, lanes: int = LANES) -> list[Variable]:
    """Vectors to sum into."""
    return [Variable(Value(ir.Constant(ir.VectorType(_FLOAT, lanes), None))) for _ in range(count)]


def select(condition: Value, chosen: Any, otherwise: Any) -> Value:
    return Value(_builder.select(condition.code, *_alike(chosen, otherwise)))


def at_most(value: Value, limit: Any) -> Value:
    """NaN becomes the limit, here and in `at_least`."""
    return select(value < limit, value, limit)


def at_least(value: Value, limit: Any) -> Value:
    return select(value > limit, value, limit)


def zero_unless_above(value: Value, test: Value, limit: Any) -> Value:
    """`value`, but zero where `test` ≤ `limit`. A NaN in `test` keeps the value, so that divergence shows."""
    return select(test <= limit, 0, value)


def interleave(vectors: Sequence[Value]) -> list[Value]:
    """Lane 0 of each of 2ⁿ vectors, then lane 1 of each, and so on. For `LANES` vectors that is the transpose."""
    half, count = len(vectors) // 2, vectors[0].kind.count
    pairs = [lane + side * count for lane in range(count) for side in (0, 1)]
    for _ in range(half.bit_length()):
        neighbours = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.pick(lanes, b) for a, b in neighbours for lanes in (pairs[:count], pairs[count:])]
    return list(vectors)


class Pointer:
    """A place in an array. Indexing it reads or writes one element."""

    def __init__(self, code: Any) -> None:
        self.code, self.element = code, code.type.pointee

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(_builder.gep(self.code, [_code(offset, _INDEX)], inbounds=True))

    def __getitem__(self, offset: Index) -> Value:
        value = Value(_builder.load((self + offset).code))
        return Value(_code(value, _INDEX)) if self.element == _INT else value

    def __setitem__(self, offset: Index, value: Any) -> None:
        _builder.store(_code(value, self.element), (self + offset).code)

    def as_ints(self) -> "Pointer":
        return Pointer(_builder.bitcast(self.code, _INT.as_pointer()))

    def _vector(self, offset: Index, lanes: int) -> tuple[Any, Any]:
        kind = ir.VectorType(self.element, lanes)
        return kind, _builder.bitcast(_builder.gep(self.code, [_code(offset, _INDEX)]), kind.as_pointer())

    def load(self, offset: Index = 0, available: Value | None = None, lanes: int = LANES) -> Value:
        """A vector. Lanes beyond the `available` elements are not read, and hold zero."""
        kind, address = self._vector(offset, lanes)
        result = Variable(Value(ir.Constant(kind, None)))
        for mask in _masks(available, lanes):
            if mask is None:
                result.set(Value(_builder.load(address, align=4)))
            else:
                name = f"masked.load.{_suffix(kind)}.p0"
                result.set(Value(_intrinsic(name, kind, address, _INT(4), mask, ir.Constant(kind, None))))
        return Value(result.code)

    def store(self, offset: Index, vector: Value, available: Value | None = None) -> None:
        kind, address = self._vector(offset, vector.kind.count)
        code = _code(vector, kind)
        for mask in _masks(available, kind.count):
            if mask is None:
                _builder.store(code, address, align=4)
            else:
                _intrinsic(f"masked.store.{_suffix(kind)}.p0", ir.VoidType(), code, address, _INT(4), mask)

    def add(self, offset: Index, vector: Value) -> None:
        self.store(offset, self.load(offset, lanes=vector.kind.count) + vector)

    def prefetch(self, offset: Index) -> None:
        """Ask for a line of memory, which need not exist, to be brought to the second-level cache."""
        _intrinsic("prefetch.p0", ir.VoidType(), self._vector(offset, LANES)[1], _INT(0), _INT(2), _INT(1))

    def clear(self, count: Index) -> None:
        """Write zeros to `count` elements, a multiple of `LANES`."""
        for offset in loop(0, count, LANES):
            self.store(offset, repeating(0))

    def load_parts(self, offset: Index, parts: int, available: Value | None = None, lanes: int = LANES) -> list[Value]:
        """A vector for each part of `lanes` real or complex numbers, whose parts alternate in memory."""
        both = self.load(offset, available, parts * lanes)
        return [both.pick(range(part, parts * lanes, parts)) for part in range(parts)]

    def store_parts(self, offset: Index, parts: Sequence[Value], available: Value | None = None) -> None:
        for n, vector in enumerate(interleave(parts)):
            self.store(offset + n * LANES, vector, None if available is None else available - n * LANES)


def local_array(count: int) -> Pointer:
    """Room for a few thousand floats on the stack."""
    array = cgutils.alloca_once(_builder, _FLOAT, size=count)
    array.align = 64
    return Pointer(array)


def _masks(available: Value | None, lanes: int) -> Iterator[Any]:
    """The masks to emit an access for, each in its own branch. Even a full mask slows an access down."""
    if available is None:
        yield None
        return
    with _builder.if_else((available >= lanes).code, likely=True) as (whole, partial):
        with whole:
            yield None
        with partial:
            yield (Value(ir.Constant(ir.VectorType(_INT, lanes), list(range(lanes)))) < available).code


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    with _builder.if_then(_code(condition, ir.IntType(1))):
        yield


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """`range` with a positive step, at run time."""
    index = Variable(Value(_code(start, _INDEX)))
    test, body, end = (_builder.append_basic_block() for _ in range(3))
    _builder.branch(test)
    _builder.position_at_end(test)
    _builder.cbranch((index < stop).code, body, end)
    _builder.position_at_end(body)
    yield Value(index.code)
    index += step
    # Kernels unroll what pays. LLVM would unroll the rest too, and take several times as long to compile.
    module = _builder.module
    hints = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    hints.operands = (hints, module.add_metadata([ir.MetaDataString(module, "llvm.loop.disable_nonforced")]))
    _builder.branch(test).set_metadata("llvm.loop", hints)
    _builder.position_at_end(end)


def spans(stop: Value, size: Index, start: Index = 0) -> Iterator[tuple[Value, Value]]:
    """The starts and stops that cut `range(start, stop)` into pieces of at most `size`."""
    for first in loop(start, stop, size):
        yield first, at_most(first + size, stop)


def blocks(count: Index, size: int, multiple: int = 1) -> Iterator[tuple[Index, int]]:
    """The pieces of `range(count)` as starts and constant lengths: the body is emitted for each length that can occur.

    `count` and `size` are multiples of `multiple`.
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


_TRACES: dict[int, Callable[[list[Any]], None]] = {}
intrinsic: Any = extending.intrinsic  # Its type stub keeps the typing context, which callers never pass.


@intrinsic(prefer_literal=True)
def _emit(_: Any, key: Any, arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        global _builder
        _builder = builder
        _TRACES[key.literal_value](cgutils.unpack_tuple(builder, args[1]))

    return types.void(key, arguments), build


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def _argument(code: Any, kind: Any) -> Value | Pointer:
    if kind in _ELEMENTS:
        return Pointer(_builder.inttoptr(code, _ELEMENTS[kind].as_pointer()))
    return Value(_code(Value(code), _FLOAT) if kind is float else code)


@cache
def _compiled(body: Callable[..., None], kinds: tuple[Any, ...], **constants: Any) -> Callable[..., None]:
    name = f"{body.__module__}.{body.__name__}{kinds}{constants}".encode()
    # Numba's cache goes by a closure's contents, so an edit to any kernel or helper compiles anew.
    key = int(hashlib.sha256(name + _sources()).hexdigest()[:15], 16)
    _TRACES[key] = lambda codes: body(*map(_argument, codes, kinds), **constants)

    def run(*arguments: Any) -> None:
        _emit(key, arguments)

    # A cache file each: workers that compile different variants at once would mix up a shared one.
    run.__qualname__ = f"{body.__name__}_{key:x}"
    return njit(nogil=True, cache=True, no_cfunc_wrapper=True)(run)  # type: ignore[call-overload]


def kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Compile `body` when first called. It runs without the GIL.

    A CPU tensor arrives as a `Pointer` to its first element, and an int, a float or a bool as a `Value`.
    Keyword arguments arrive as they are, and each choice of them compiles a variant.
    """

    @wraps(body)
    def call(*arguments: Any, **constants: Any) -> None:
        kinds: Any = tuple([kind if (kind := type(x)) in _NUMBERS else x.dtype for x in arguments])
        _compiled(body, kinds, **constants)(*[x if type(x) in _NUMBERS else x.data_ptr() for x in arguments])

    return call
