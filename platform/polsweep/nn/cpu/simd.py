"""Explicit float32 vectors for Numba, whose own vectoriser cannot keep a row of a table in registers.

LLVM maps them onto the registers of the processor at hand (SSE, AVX2, AVX-512, NEON). Arrays are addressed by
flat offsets, unchecked. Numba's cache does not notice edits to this file: touch the kernel modules after one.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its type stub keeps the typing context, which callers never pass.
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """A multiple of four lanes, held in pieces of 16, 8 and 4: LLVM breaks other lengths into scalars in loops."""

    def __init__(self, lanes: int) -> None:
        self.pieces = [16] * (lanes // 16) + [size for size in (8, 4) if lanes & size]
        super().__init__(name=f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.LiteralStructType([ir.VectorType(_FLOAT, n) for n in vector.pieces]))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)], inbounds=True)


def _piece_addresses(builder: Any, start: Any, vector: Vector) -> list[Any]:
    return [
        builder.bitcast(
            builder.gep(start, [_INT(sum(vector.pieces[:n]))]), ir.VectorType(start.type.pointee, size).as_pointer()
        )
        for n, size in enumerate(vector.pieces)
    ]


def pick(builder: Any, piece: Any, lanes: Sequence[int], following: Any = None) -> Any:
    """Emit the vector of these `lanes` of `piece`, whose numbering goes on into `following`."""
    order = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(piece, piece if following is None else following, order)


def splat(builder: Any, number: Any, lanes: int) -> Any:
    """Emit a vector that holds a float32 in every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(_FLOAT, 4), ir.Undefined), number, _INT(0))
    return pick(builder, first, [0] * lanes)


@intrinsic
def at(_: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, offset), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` consecutive float32 elements; `lanes` is a constant."""
    vector = Vector(lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _piece_addresses(builder, _address(context, builder, signature, args), vector)
        return cgutils.pack_struct(builder, [builder.load(address, align=4) for address in addresses])

    return vector(array, offset, lanes), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector into a float32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _piece_addresses(builder, _address(context, builder, signature, args), value)
        for piece, address in zip(cgutils.unpack_tuple(builder, args[2]), addresses, strict=True):
            builder.store(piece, address, align=4)

    return types.void(array, offset, value), build


def deinterleave(builder: Any, pairs: Any) -> list[Any]:
    """Emit the even and the odd lanes of a vector."""
    return [pick(builder, pairs, range(part, pairs.type.count, 2)) for part in (0, 1)]


def interleave(builder: Any, even: Any, odd: Any) -> Any:
    """The inverse of `deinterleave`."""
    lanes = even.type.count
    return pick(builder, even, [lane + part * lanes for lane in range(lanes) for part in (0, 1)], odd)


def _pair_address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    (lanes,) = vector.pieces
    return builder.bitcast(_address(context, builder, signature, args), ir.VectorType(_FLOAT, 2 * lanes).as_pointer())


@intrinsic(prefer_literal=True)
def load_complex(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The real and the imaginary parts of 4, 8 or 16 complex numbers whose parts alternate."""
    vector = Vector(lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = deinterleave(builder, builder.load(_pair_address(context, builder, signature, args, vector), align=4))
        return cgutils.pack_array(builder, [cgutils.pack_struct(builder, [part]) for part in parts])

    return types.UniTuple(vector, 2)(array, offset, lanes), build


@intrinsic
def store_complex(_: Any, array: Any, offset: Any, real: Any, imag: Any) -> Any:
    """The inverse of `load_complex`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pairs = interleave(builder, *(builder.extract_value(part, 0) for part in args[2:]))
        builder.store(pairs, _pair_address(context, builder, signature, args, real), align=4)

    return types.void(array, offset, real, imag), build


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code that apply `emit` piece by piece to vectors and numbers of these types."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def pieces(value: Any, kind: Any) -> list[Any]:
            if kind == vector:
                return cgutils.unpack_tuple(builder, value)
            return [splat(builder, context.cast(builder, value, kind, types.float32), size) for size in vector.pieces]

        operands = zip(*map(pieces, args, kinds), strict=True)
        return cgutils.pack_struct(builder, [emit(builder, *operand) for operand in operands])

    return vector(*kinds), build


def _llvm_function(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind, symbol = ir.FunctionType(x.type, [x.type]), f"llvm.{name}.v{x.type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), [x])

    return intrinsic(lambda _, value: _lanewise(emit, value))


sqrt = _llvm_function("sqrt")


@intrinsic
def zero_unless_above(_: Any, value: Any, test: Any, limit: Any) -> Any:
    """`value`, but zero where `test` ≤ `limit`. A NaN in `test` keeps the value, so that divergence shows."""

    def emit(builder: Any, value: Any, test: Any, limit: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", test, limit), ir.Constant(value.type, 0.0), value)

    return _lanewise(emit, value, test, limit)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        # "contract" lets LLVM fuse a product and a sum.
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]), left, right)

    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if Vector in (type(left), type(right)) else None

    choose.__annotations__.clear()  # Numba wants the same signature on both functions.
    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
