"""Numbers and vectors in a kernel. Each operation on one emits an LLVM instruction."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from llvmlite import ir
from numba.core import cgutils

from polsweep.nn.cpu.tracing.processor import LANES


class _Emitter:
    """Holds llvmlite's builder for the kernel that is being traced. Numba compiles one function at a time."""

    builder: Any = None


emitter = _Emitter()
FLOAT, DOUBLE, INT, INDEX = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _shaped_like(element: Any, kind: Any) -> Any:
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def as_code(value: Any, kind: Any) -> Any:
    """Return a number or a `Value` as LLVM code of the type `kind`.

    A scalar fills every lane, and a float becomes whole by truncation.
    """
    if not isinstance(value, Value):
        return ir.Constant(kind, int(value) if isinstance(_element(kind), ir.IntType) else float(value))
    code, element = value.code, _element(kind)
    if (given := _element(code.type)) != element:
        if isinstance(given, ir.IntType):
            resize = emitter.builder.sext if element == INDEX else emitter.builder.trunc
            convert = resize if isinstance(element, ir.IntType) else emitter.builder.sitofp
        else:
            resize = emitter.builder.fpext if element == DOUBLE else emitter.builder.fptrunc
            convert = emitter.builder.fptosi if isinstance(element, ir.IntType) else resize
        code = convert(code, _shaped_like(element, code.type))
    if code.type == kind:
        return code
    return Value(emitter.builder.insert_element(ir.Constant(kind, None), code, INT(0))).pick([0] * kind.count).code


def _alike(*values: Any) -> list[Any]:
    """Return the operands' code in one type: a vector if any is one, of the widest number type among the `Value`s."""
    kinds = [value.kind for value in values if isinstance(value, Value)] or [INDEX]
    element = max(map(_element, kinds), key=[ir.IntType(1), INDEX, INT, FLOAT, DOUBLE].index)
    kind = _shaped_like(element, max(kinds, key=lambda kind: isinstance(kind, ir.VectorType)))
    return [as_code(value, kind) for value in values]


def _arithmetic(whole: str, real: str = "", swapped: bool = False) -> Callable[[Any, Any], "Value"]:
    """Return an operator that emits llvmlite's instruction `whole` for integers, and `real` for floats."""

    def apply(left: Any, right: Any) -> "Value":
        a, b = _alike(right, left) if swapped else _alike(left, right)
        if isinstance(_element(a.type), ir.IntType):
            return Value(getattr(emitter.builder, whole)(a, b))
        return Value(getattr(emitter.builder, real)(a, b, flags=["contract"]))  # A product and a sum may fuse.

    return apply


def _comparison(symbol: str) -> Callable[[Any, Any], "Value"]:
    def apply(left: Any, right: Any) -> "Value":
        a, b = _alike(left, right)
        compare = (
            emitter.builder.icmp_signed if isinstance(_element(a.type), ir.IntType) else emitter.builder.fcmp_ordered
        )
        return Value(compare(symbol, a, b))

    return apply


def call_intrinsic(name: str, result: Any, *operands: Any) -> Any:
    """Emit a call of LLVM's built-in function `name`, which returns the type `result`."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return emitter.builder.call(
        cgutils.get_or_insert_function(emitter.builder.module, signature, f"llvm.{name}"), operands
    )


def type_suffix(kind: Any) -> str:
    """Return the name of a vector type within an intrinsic's name, such as v8f32."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


class Value:
    """A number in a register, or a vector of them, whose elements are called lanes. Comparisons with NaN are false.

    A Python number in an expression takes the type of the `Value` beside it, so `index * 0.5` is 0.
    `code` is the LLVM value, and `kind` its LLVM type.
    """

    def __init__(self, code: Any) -> None:
        self._code, self.kind = code, code.type

    @property
    def code(self) -> Any:
        return self._code

    # `//` truncates, as in C. `==` stays Python's own; the traced comparison is `equals`.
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
        """Return this value truncated to int32."""
        return Value(as_code(self, _shaped_like(INT, self.kind)))

    def double(self) -> "Value":
        """Return this value as float64."""
        return Value(as_code(self, _shaped_like(DOUBLE, self.kind)))

    def reinterpreted(self) -> "Value":
        """Return the bits of a float32 vector as int32, or the reverse."""
        return Value(
            emitter.builder.bitcast(self.code, _shaped_like(INT if self.kind.element == FLOAT else FLOAT, self.kind))
        )

    def sqrt(self) -> "Value":
        """Return the square root of each lane of a vector."""
        return Value(call_intrinsic(f"sqrt.{type_suffix(self.kind)}", self.kind, self.code))

    def pick(self, lanes: Sequence[int], following: "Value | None" = None) -> "Value":
        """Return the vector of these `lanes`, whose numbering goes on into `following`."""
        order = ir.Constant(ir.VectorType(INT, len(lanes)), list(lanes))
        return Value(emitter.builder.shuffle_vector(self.code, (self if following is None else following).code, order))

    def swapped(self) -> "Value":
        """Return this vector with the two lanes of each pair exchanged, as a real part with its imaginary part."""
        return self.pick([lane ^ 1 for lane in range(self.kind.count)])

    def total(self) -> "Value":
        """Return the sum of the lanes."""
        half = self.kind.count // 2
        if half == 0:
            return Value(emitter.builder.extract_element(self.code, INT(0)))
        return (self.pick(range(half)) + self.pick(range(half, 2 * half))).total()


class Variable(Value):
    """A value that changes within a `loop` or a `when`, by `set` or `+=`. It keeps the type of its `first` value.

    Python's `=` only rebinds a name during tracing, and carries nothing from one iteration to the next.
    """

    def __init__(self, first: Value) -> None:
        self._slot, self.kind = cgutils.alloca_once(emitter.builder, first.kind), first.kind
        self.set(first)

    @property
    def code(self) -> Any:
        return emitter.builder.load(self._slot)

    def set(self, value: Any) -> None:
        emitter.builder.store(as_code(value, self.kind), self._slot)

    def __iadd__(self, term: Any) -> Self:
        self.set(self + term)
        return self


Index = Value | int


def repeating(*pattern: float) -> Value:
    """Return the float32 vector that repeats `pattern`."""
    return Value(ir.Constant(ir.VectorType(FLOAT, LANES), [float(x) for x in pattern] * (LANES // len(pattern))))


def zeros(count: int, lanes: int = LANES) -> list[Variable]:
    """Return `count` float32 vectors to sum into."""
    return [Variable(Value(ir.Constant(ir.VectorType(FLOAT, lanes), None))) for _ in range(count)]


def select(condition: Value, chosen: Any, otherwise: Any) -> Value:
    """Return `chosen` where the `condition` holds and `otherwise` elsewhere, lane by lane. Both are computed."""
    return Value(emitter.builder.select(condition.code, *_alike(chosen, otherwise)))


def at_most(value: Value, limit: Any) -> Value:
    """Return the smaller of the two. NaN becomes the limit."""
    return select(value < limit, value, limit)


def at_least(value: Value, limit: Any) -> Value:
    """Return the larger of the two. NaN becomes the limit."""
    return select(value > limit, value, limit)


def zero_unless_above(value: Value, test: Value, limit: Any) -> Value:
    """Return `value`, but zero where `test` ≤ `limit`. A NaN in `test` keeps the value, so that divergence shows."""
    return select(test <= limit, 0, value)


def interleave(vectors: Sequence[Value]) -> list[Value]:
    """Merge 2ⁿ vectors: lane 0 of each, then lane 1 of each, and so on. For `LANES` vectors that is the transpose."""
    half, count = len(vectors) // 2, vectors[0].kind.count
    pairs = [lane + side * count for lane in range(count) for side in (0, 1)]
    for _ in range(half.bit_length()):
        neighbours = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.pick(lanes, b) for a, b in neighbours for lanes in (pairs[:count], pairs[count:])]
    return list(vectors)
