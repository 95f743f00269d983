"""The innermost piece of the Fourier convolution's transforms, for traced kernels: a small DFT, unrolled."""

import cmath
from dataclasses import dataclass

from polsweep.nn.cpu.tracing import Index, Pointer, Value, interleave, loop, when

# A step's code is the length of its DFT, or one of these. A difference joins two pixels to one point.
COPY, DIFFERENCE = 1, -1
LENGTHS = (2, 4, 6, 8)
LONGEST = max(LENGTHS)
STEP_SIZE = 1 + 2 * LONGEST
# Where complex numbers lie. A spectrum holds real parts, imaginary parts and their sums, as a product's factors
# must; it is read as the three products of those planes, from which the complex product follows.
IMAGE, BAND, SPECTRUM = range(3)


def _plus_multiple(total: Value, factor: float, term: Value) -> Value:
    size = round(abs(factor), 12)
    if size == 0:
        return total
    term = term if size == 1 else term * size
    return total + term if factor > 0 else total - term


@dataclass
class _Complex:
    """A vector of complex numbers in registers."""

    real: Value
    imag: Value

    def plus(self, other: "_Complex", factor: complex = 1) -> "_Complex":
        """Return self + factor·other, with no product where a part of `factor` is 0 or ±1."""
        real = _plus_multiple(_plus_multiple(self.real, factor.real, other.real), -factor.imag, other.imag)
        imag = _plus_multiple(_plus_multiple(self.imag, factor.real, other.imag), factor.imag, other.real)
        return _Complex(real, imag)


def _dft(values: list[_Complex]) -> list[_Complex]:
    """Return the DFT of `values`: by radix 2 while the length is even, and then by its definition."""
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
class Memory:
    """Complex numbers in one of the three layouts. Planes lie `gap` apart, and a `sign` of -1 conjugates an image."""

    layout: int
    lanes: int
    start: Pointer
    gap: Index = 0
    sign: Value | float = 1

    def _at(self, offset: Value, vector: Value) -> Pointer:
        return self.start + offset + vector * (2 * self.lanes if self.layout == IMAGE else self.lanes)

    def read(self, offset: Value, vector: Value) -> _Complex:
        place = self._at(offset, vector)
        if self.layout == IMAGE:
            real, imag = place.load_parts(0, 2, lanes=self.lanes)
            return _Complex(real, imag * self.sign)
        count = 3 if self.layout == SPECTRUM else 2
        planes = [place.load(n * self.gap, lanes=self.lanes) for n in range(count)]
        if self.layout == BAND:
            return _Complex(*planes)
        reals, imags, sums = planes
        return _Complex(reals - imags, sums - (reals + imags))

    def write(self, offset: Value, vector: Value, value: _Complex, add: bool) -> None:
        place = self._at(offset, vector)
        if self.layout == IMAGE:
            gap: Index
            vectors, gap = interleave([value.real, value.imag * self.sign]), self.lanes
        else:
            vectors, gap = [value.real, value.imag], self.gap
            if self.layout == SPECTRUM:
                vectors.append(value.real + value.imag)
        for n, plane in enumerate(vectors):
            if add:
                place.add(n * gap, plane)
            else:
                place.store(n * gap, plane)


def run_step(step: Pointer, source: Memory, target: Memory, vectors: Value, add: bool = False) -> None:
    """Emit one step of a transform, on so many `vectors` of channels.

    `step` holds a code, `LONGEST` offsets of pixels, and as many of points. Towards the image the step is transposed,
    and it adds to the target unless it is a DFT and `add` is false.
    """
    to_image, given = target.layout < source.layout, step[0]
    for code in (COPY, DIFFERENCE, *LENGTHS):
        with when(given.equals(code)):
            pixels = [step[1 + n] for n in range(2 if code == DIFFERENCE else code)]
            points = [step[1 + LONGEST + n] for n in range(abs(code))]
            reads, writes = (points, pixels) if to_image else (pixels, points)
            for vector in loop(0, vectors):
                values = [source.read(offset, vector) for offset in reads]
                if code != DIFFERENCE:
                    values = _dft(values)
                elif to_image:
                    values.append(_Complex(-1 * values[0].real, -1 * values[0].imag))
                else:
                    values = [values[0].plus(values[1], -1)]
                for offset, value in zip(writes, values, strict=True):
                    target.write(offset, vector, value, to_image and (add or code <= COPY))
