"""The two innermost pieces of the Fourier convolution, unrolled as LLVM code: a small DFT and a block of a product.

Numba would take seconds to type such straight-line code. Its cache does not notice edits to this file: touch
`fourier_kernels.py` after one.
"""

import cmath
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from polsweep.nn.cpu.simd import deinterleave, interleave, intrinsic, splat

LANES = 8
# A step's code is the length of its DFT, or one of these. A difference joins two pixels to one point.
COPY, DIFFERENCE = 1, -1
LENGTHS = (2, 4, 6, 8)
LONGEST = max(LENGTHS)
# Where complex numbers lie. A spectrum holds real parts, imaginary parts and their sums, as a product's factors
# must; it is read as the three products of those planes, from which the complex product follows.
IMAGE, BAND, SPECTRUM = range(3)

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(64)
_FUSE = ["contract"]


def _vector_at(builder: Any, start: Any, offset: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(start, [offset], inbounds=True), ir.VectorType(_FLOAT, lanes).as_pointer())


def _start(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset], inbounds=True)


@dataclass
class _Complex:
    """`LANES` complex numbers in registers. Arithmetic on them emits instructions."""

    builder: Any
    real: Any
    imag: Any

    def plus(self, other: "_Complex", factor: complex = 1) -> "_Complex":
        """self + factor·other, with no product where a part of `factor` is 0 or ±1."""
        real = self._add(self._add(self.real, factor.real, other.real), -factor.imag, other.imag)
        imag = self._add(self._add(self.imag, factor.real, other.imag), factor.imag, other.real)
        return _Complex(self.builder, real, imag)

    def _add(self, total: Any, factor: float, term: Any) -> Any:
        size = round(abs(factor), 12)
        if size == 0:
            return total
        if size != 1:
            term = self.builder.fmul(term, ir.Constant(term.type, size), flags=_FUSE)
        return (self.builder.fadd if factor > 0 else self.builder.fsub)(total, term, flags=_FUSE)


def _dft(values: list[_Complex]) -> list[_Complex]:
    """Radix 2 while the length is even, then the definition."""
    length = len(values)
    root = cmath.exp(-2j * cmath.pi / length)
    if length % 2 == 0:
        even, odd = _dft(values[::2]), _dft(values[1::2])
        return [even[k % len(even)].plus(odd[k % len(odd)], root**k) for k in range(length)]
    sums = [values[0]] * length
    for j, value in enumerate(values[1:], 1):
        sums = [total.plus(value, root ** (j * k)) for k, total in enumerate(sums)]
    return sums


@dataclass
class _Memory:
    """Complex numbers in one of the three layouts. `gap` parts the planes; `sign` -1 conjugates an image."""

    builder: Any
    layout: int
    start: Any
    gap: Any
    sign: Any

    def _planes(self, offset: Any) -> list[Any]:
        builder, count = self.builder, 3 if self.layout == SPECTRUM else 2
        offsets = [builder.add(offset, builder.mul(self.gap, _INDEX(plane))) for plane in range(count)]
        return [_vector_at(builder, self.start, place, LANES) for place in offsets]

    def read(self, offset: Any) -> _Complex:
        builder = self.builder
        if self.layout == IMAGE:
            pairs = builder.load(_vector_at(builder, self.start, offset, 2 * LANES), align=4)
            real, imag = deinterleave(builder, pairs)
            return _Complex(builder, real, builder.fmul(imag, self.sign))
        planes = [builder.load(address, align=4) for address in self._planes(offset)]
        if self.layout == BAND:
            return _Complex(builder, *planes)
        reals, imags, sums = planes
        return _Complex(builder, builder.fsub(reals, imags), builder.fsub(sums, builder.fadd(reals, imags)))

    def write(self, offset: Any, value: _Complex, add: bool) -> None:
        builder = self.builder
        if self.layout == IMAGE:
            addresses = [_vector_at(builder, self.start, offset, 2 * LANES)]
            vectors = [interleave(builder, value.real, builder.fmul(value.imag, self.sign))]
        else:
            addresses, vectors = self._planes(offset), [value.real, value.imag, builder.fadd(value.real, value.imag)]
        for address, vector in zip(addresses, vectors, strict=False):
            builder.store(builder.fadd(vector, builder.load(address, align=4)) if add else vector, address, align=4)


@intrinsic(prefer_literal=True)
def run_step(_: Any, layouts: Any, step: Any, source: Any, target: Any, vectors: Any, sign: Any, add: Any) -> Any:
    """Apply one step of a transform to `vectors` times `LANES` channels.

    `layouts` is the constant 3·(source's layout) + (target's layout). `source` and `target` are (array, offset, gap).
    `step` is (table, offset) of a code, `LONGEST` offsets of pixels, and as many of points. Towards the image the step
    is transposed, and it adds to the target unless it is a DFT and `add` is false.
    """
    source_layout, target_layout = divmod(layouts.literal_value, 3)
    to_image = target_layout < source_layout

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = _start(context, builder, step[0], *cgutils.unpack_tuple(builder, args[1]))
        signs = splat(builder, args[5], LANES)

        def entries(first: int, count: int) -> list[Any]:
            return [builder.load(builder.gep(row, [_INDEX(first + n)])) for n in range(count)]

        def memory(layout: int, which: int, vector: Any) -> _Memory:
            array, offset, gap = cgutils.unpack_tuple(builder, args[which])
            offset = builder.add(offset, builder.mul(vector, _INDEX(LANES * (1 + (layout == IMAGE)))))
            return _Memory(builder, layout, _start(context, builder, source[0], array, offset), gap, signs)

        def emit(code: int, adding: bool) -> None:
            with cgutils.for_range(builder, args[4]) as loop:
                pixels, points = entries(1, 2 if code == DIFFERENCE else code), entries(1 + LONGEST, abs(code))
                reads, writes = (points, pixels) if to_image else (pixels, points)
                values = list(map(memory(source_layout, 2, loop.index).read, reads))
                if code != DIFFERENCE:
                    values = _dft(values)
                elif to_image:
                    values.append(_Complex(builder, builder.fneg(values[0].real), builder.fneg(values[0].imag)))
                else:
                    values = [values[0].plus(values[1], -1)]
                for offset, value in zip(writes, values, strict=True):
                    memory(target_layout, 3, loop.index).write(offset, value, adding)

        for code in (COPY, DIFFERENCE, *LENGTHS):
            with builder.if_then(builder.icmp_signed("==", entries(0, 1)[0], _INDEX(code))):
                if to_image and code > COPY:
                    with builder.if_else(args[6]) as branches:
                        for branch, adding in zip(branches, (True, False), strict=True):
                            with branch:
                                emit(code, adding)
                else:
                    emit(code, to_image)

    return types.void(layouts, step, source, target, types.intp, types.float32, types.boolean), build


@intrinsic(prefer_literal=True)
def multiply_block(_: Any, rows: Any, lanes: Any, a: Any, b: Any, c: Any, depth: Any, add: Any) -> Any:
    """c = a·b, or c += a·b, for a block of constant `rows` × `lanes` that stays in registers.

    `a` is (array, offset, row stride, column stride); `b` and `c` are (array, offset, row stride).
    """
    height, width = rows.literal_value, lanes.literal_value

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def operand(which: int) -> list[Any]:
            array, offset, *strides = cgutils.unpack_tuple(builder, args[which])
            return [_start(context, builder, a[0], array, offset), *strides]

        (left, left_row, left_column), (right, right_row), (result, result_row) = map(operand, (2, 3, 4))
        lines = [builder.gep(left, [builder.mul(left_row, _INDEX(row))]) for row in range(height)]
        targets = [_vector_at(builder, result, builder.mul(result_row, _INDEX(row)), width) for row in range(height)]
        zero = ir.Constant(ir.VectorType(_FLOAT, width), 0.0)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in targets]
        with cgutils.for_range(builder, args[5]) as loop:
            vector = builder.load(_vector_at(builder, right, builder.mul(loop.index, right_row), width), align=4)
            for line, total in zip(lines, sums, strict=True):
                factor = builder.load(builder.gep(line, [builder.mul(loop.index, left_column)]))
                product = builder.fmul(splat(builder, factor, width), vector, flags=_FUSE)
                builder.store(builder.fadd(builder.load(total), product, flags=_FUSE), total)
        with builder.if_then(args[6]):
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.fadd(builder.load(total), builder.load(target, align=4)), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return types.void(rows, lanes, a, b, c, types.intp, types.boolean), build
