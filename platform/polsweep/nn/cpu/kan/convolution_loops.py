"""The loops of KAN convolutions side by side, reading only the five rows of an edge's table that an input activates.

Vectors run along the outputs, whose parts alternate. A complex layer keeps one table, of φʳ + jφⁱ: its output is that
function of the real parts plus j times that function of the imaginary parts. Arrays are contiguous:

    records  (1 + pixels, channels, parts, RECORD): for each input, its SiLU, four consecutive splines, the number of
             the first of them, and its pixel. The first row is that of the padding.
    sources  (taps, stride), int32: the row of `records` that each tap reads for each pixel
    firsts   (branches + 1), int32: where each branch's taps start
    table    (taps, chunks, channels, terms, vectors·LANES): the outputs are cut into chunks that fit the registers
    y        (pixels, branches, outputs)

The gradient of y comes as `y_gradient` (branches, 1 + stride, chunks·vectors·LANES), after a row of zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from polsweep.nn.cpu.kan.bases import Knots, sigmoid, silu_slope
from polsweep.nn.cpu.tracing import (
    HAS_AVX512,
    LANES,
    Pointer,
    Value,
    at_least,
    at_most,
    interleave,
    kernel,
    local_array,
    loop,
    repeating,
    select,
    spans,
    when,
    zeros,
)

RECORD, MOST_VECTORS = 8, 48 // LANES
_ACTIVE, _FIRST_SPLINE, _PIXEL = 5, 5, 6
_SUMS = 24 if HAS_AVX512 else 12  # Three quarters of the registers
_CACHED_FLOATS, _TILE_PIXELS = 6000, 128


@kernel
def expand(x: Pointer, records: Pointer, count: Value, *grid: Value, slopes: bool) -> None:
    """Write the records of `count` inputs, or those of their derivatives if `slopes`. It writes whole vectors."""
    knots = Knots(*grid)
    for start in loop(0, count, LANES):
        value = x.load(start, count - start)
        gate, (interval, splines) = sigmoid(value), knots.active(value, slopes)
        # Near the ends of the grid, the four rows stay within the table and the splines move along them.
        first = at_most(at_least(interval - 3, 0), knots.size - 1)
        fields = [silu_slope(value, gate) if slopes else value * gate, *[repeating(0)] * (RECORD - 1)]
        for row in range(4):
            for n, spline in enumerate(splines):
                fields[1 + row] = select((interval - first).equals(3 + row - n), spline, fields[1 + row])
        fields[_FIRST_SPLINE] = first.reinterpreted()
        for n, vector in enumerate(interleave(fields)):
            records.store(start * RECORD + n * LANES, vector)


@dataclass
class _Layout:
    pixels: Value
    stride: Value
    branches: Value
    channels: Value
    terms: Value
    outputs: Value
    parts: int
    vectors: int

    def __post_init__(self) -> None:
        self.width = self.vectors * LANES
        self.chunks = (self.outputs + (self.width - 1)) // self.width

    def record(self, records: Pointer, row: Value | int, channel: Value, part: Value | int) -> Pointer:
        return records + row * (self.channels * self.parts * RECORD) + (channel * self.parts + part) * RECORD

    def edge(self, table: Pointer, tap: Value, chunk: Value, channel: Value) -> Pointer:
        return table + ((tap * self.chunks + chunk) * self.channels + channel) * self.terms * self.width

    def active_rows(self, edge: Pointer, first_spline: Value) -> list[Pointer]:
        splines = edge + first_spline * self.width
        return [edge, *(splines + row * self.width for row in range(1, _ACTIVE))]

    def gradient_row(self, y_gradient: Pointer, branch: Value, row: Value, chunk: Value) -> Pointer:
        return (
            y_gradient
            + (branch * (self.stride + 1) * self.chunks + chunk) * self.width
            + row * (self.chunks * self.width)
        )

    def each_chunk(self, firsts: Pointer) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Yield each branch, the start and the stop of its taps, and each chunk of its outputs."""
        for branch in loop(0, self.branches):
            start, stop = firsts[branch], firsts[branch + 1]
            for chunk in loop(0, self.chunks):
                yield branch, start, stop, chunk


@kernel
def convolve(
    records: Pointer,
    sources: Pointer,
    firsts: Pointer,
    table: Pointer,
    y: Pointer,
    *sizes: Value,
    **variant: int,
) -> None:
    """Fill `y`. A tile of pixels meets as many edges at a time as stay in the first-level cache."""
    at = _Layout(*sizes, **variant)  # type: ignore[arg-type]
    edges = at_least(_CACHED_FLOATS // (at.terms * at.width), 1)
    tap_step, together = at_least(edges // at.channels, 1), min(max(_SUMS // (at.parts * at.vectors), 1), 8 // at.parts)
    tile = local_array((_TILE_PIXELS + together) * at.width)

    def add_edges(pixels: list[Value], taps: tuple[Value, Value], channels: tuple[Value, Value], out: Pointer) -> None:
        sums = [zeros(at.vectors) for _ in range(len(pixels) * at.parts)]
        for tap in loop(*taps):
            rows = [sources[tap * at.stride + pixel] for pixel in pixels]
            for channel in loop(*channels):
                edge = at.edge(table, tap, chunk, channel)
                inputs = [at.record(records, row, channel, part) for row in rows for part in range(at.parts)]
                weights = [at.active_rows(edge, record.as_ints()[_FIRST_SPLINE]) for record in inputs]
                for term, (record, active, totals) in product(range(_ACTIVE), zip(inputs, weights, sums, strict=True)):
                    for n in range(at.vectors):
                        totals[n] += record[term] * active[term].load(n * LANES)
        for pixel, n in product(range(len(pixels)), range(at.vectors)):
            real, *imag = (sums[pixel * at.parts + part][n] for part in range(at.parts))
            out.add(pixel * at.width + n * LANES, real + imag[0].swapped() * repeating(-1, 1) if imag else real)

    for first, last in spans(at.pixels, _TILE_PIXELS):
        for branch, start, stop, chunk in at.each_chunk(firsts):
            tile.clear((_TILE_PIXELS + together) * at.width)
            for tap in loop(start, stop, tap_step):
                for channels in spans(at.channels, edges):
                    for pixel in loop(first, last, together):
                        pixels = [at_most(pixel + n, last - 1) for n in range(together)]
                        add_edges(
                            pixels, (tap, at_most(tap + tap_step, stop)), channels, tile + (pixel - first) * at.width
                        )
            for pixel in loop(first, last):
                target = y + (pixel * at.branches + branch) * at.outputs + chunk * at.width
                for lane in range(0, at.width, LANES):
                    vector = tile.load((pixel - first) * at.width + lane)
                    target.store(lane, vector, at.outputs - chunk * at.width - lane)


@kernel
def sort_records(records: Pointer, ordered: Pointer, ends: Pointer, pixels: Value, columns: Value, size: Value) -> None:
    """Copy each column's records to `ordered` (columns, pixels, RECORD), in the order of their first splines.

    `ends` (1 + columns·size) receives where each run of one column and one first spline starts and ends.
    """

    def each_record() -> Iterator[tuple[Value, Pointer, Value]]:
        for pixel in loop(0, pixels):
            for column in loop(0, columns):
                record = records + ((pixel + 1) * columns + column) * RECORD
                yield pixel, record, column * size + record.as_ints()[_FIRST_SPLINE] + 1

    for run in loop(0, columns * size + 1):
        ends[run] = 0
    for _, _, run in each_record():
        ends[run] += 1
    for run in loop(1, columns * size + 1):
        count, ends[run] = ends[run], ends[0]
        ends[0] += count
    ends[0] = 0
    for pixel, record, run in each_record():
        place = ends[run]
        ends[run] = place + 1
        ordered.store(place * RECORD, record.load(lanes=RECORD))
        ordered.as_ints()[place * RECORD + _PIXEL] = pixel


@kernel
def add_table_gradient(
    records: Pointer,
    ordered: Pointer,
    ends: Pointer,
    sources: Pointer,
    firsts: Pointer,
    y_gradient: Pointer,
    gradient: Pointer,
    *sizes: Value,
    **variant: int,
) -> None:
    """Add to the table's `gradient`. A run of sorted inputs activates the same five rows, so sums stay in registers."""
    at = _Layout(*sizes, **variant)  # type: ignore[arg-type]
    size, most = at.terms - 4, 3 if HAS_AVX512 else 2
    groups = [
        range(first * LANES, min(first + most, at.vectors) * LANES, LANES) for first in range(0, at.vectors, most)
    ]

    for branch, start, stop, chunk in at.each_chunk(firsts):
        for lanes in groups:
            for channel in loop(0, at.channels):
                for part in range(at.parts):
                    for spline in loop(0, size):
                        run = ends + (channel * at.parts + part) * size + spline
                        for tap in loop(start, select(run[0] < run[1], stop, start)):
                            # A pixel feeds, through one tap, the pixel that it reads through the opposite one.
                            targets = sources + (start + stop - 1 - tap) * at.stride
                            sums = [zeros(len(lanes)) for _ in range(_ACTIVE)]
                            for place in loop(run[0], run[1]):
                                record = ordered + place * RECORD
                                incoming = at.gradient_row(y_gradient, branch, targets[record.as_ints()[_PIXEL]], chunk)
                                vectors = [incoming.load(lane) for lane in lanes]
                                for term, totals in enumerate(sums):
                                    for n, vector in enumerate(vectors):
                                        totals[n] += record[term] * vector
                            rows = at.active_rows(at.edge(gradient, tap, chunk, channel), spline)
                            for row, totals in zip(rows, sums, strict=True):
                                for lane, total in zip(lanes, totals, strict=True):
                                    row.add(lane, total.swapped() * repeating(1, -1) if part else total)
        for tap in loop(start, stop):
            beyond = zeros(at.vectors)
            for pixel in loop(0, at.pixels):
                with when(sources[tap * at.stride + pixel].equals(0)):
                    for n in range(at.vectors):
                        beyond[n] += at.gradient_row(y_gradient, branch, pixel + 1, chunk).load(n * LANES)
            of_zero = [total + total.swapped() * repeating(1, -1) if at.parts == 2 else total for total in beyond]
            for channel in loop(0, at.channels):
                rows = at.active_rows(at.edge(gradient, tap, chunk, channel), records.as_ints()[_FIRST_SPLINE])
                for term, row in enumerate(rows):
                    for n, vector in enumerate(of_zero):
                        row.add(n * LANES, records[term] * vector)


@kernel
def input_gradient(
    records: Pointer,
    sources: Pointer,
    firsts: Pointer,
    table: Pointer,
    y_gradient: Pointer,
    gradient: Pointer,
    *sizes: Value,
    **variant: int,
) -> None:
    """Fill `gradient` (pixels, channels, parts), from the records of the inputs' slopes."""
    at = _Layout(*sizes, **variant)  # type: ignore[arg-type]
    for channel in loop(0, at.channels):
        for pixel in loop(0, at.pixels):
            inputs = [at.record(records, pixel + 1, channel, part) for part in range(at.parts)]
            splines = [record.as_ints()[_FIRST_SPLINE] for record in inputs]
            sums = [zeros(_ACTIVE) for _ in inputs]
            for branch, start, stop, chunk in at.each_chunk(firsts):
                for tap in loop(start, stop):
                    incoming = at.gradient_row(
                        y_gradient, branch, sources[(start + stop - 1 - tap) * at.stride + pixel], chunk
                    )
                    edge = at.edge(table, tap, chunk, channel)
                    for lane in range(0, at.width, LANES):
                        vector = incoming.load(lane)
                        for part, totals in enumerate(sums):
                            for term, row in enumerate(at.active_rows(edge, splines[part])):
                                totals[term] += row.load(lane) * (vector.swapped() if part else vector)
            for part, (record, totals) in enumerate(zip(inputs, sums, strict=True)):
                total = sum((record[term] * totals[term] for term in range(1, _ACTIVE)), record[0] * totals[0])
                signed = total * repeating(1, -1) if part else total
                gradient[(pixel * at.channels + channel) * at.parts + part] = signed.total()
