"""The loops of a 1×1 KAN layer from many channels to few, on several affine images, or views, of its input.

Few outputs cannot fill a vector, so vectors run along the inputs: along pixels in the forward pass, along channels
in the backward one. Each lane then activates other splines, so a tile's features are written out in full, in cache,
and meet the weights in matrix products. A complex product takes three real ones, called planes: of the real parts, of
the imaginary parts, and of their sums.
"""

from collections.abc import Iterator, Sequence

from polsweep.nn.cpu.kan.bases import Knots, sigmoid, silu_slope
from polsweep.nn.cpu.matrices import Block, multiply
from polsweep.nn.cpu.tracing import (
    HAS_AVX512,
    LANES,
    Index,
    Pointer,
    Value,
    at_least,
    at_most,
    interleave,
    kernel,
    loop,
    repeating,
    select,
    spans,
    zeros,
)

_FORWARD_BLOCK, _WEIGHT_BLOCK, _FEATURE_BLOCK = (
    (Block(5, 4), Block(5, 3), Block(8, 3)) if HAS_AVX512 else (Block(5, 2), Block(5, 2), Block(4, 3))
)
FORWARD_PIXELS, BACKWARD_PIXELS = _FORWARD_BLOCK.vectors * LANES, 16 if HAS_AVX512 else 24
_CACHED_FLOATS = 7000 if HAS_AVX512 else 4000


def _mapped(matrix: Sequence[Value], x: Sequence[Value]) -> list[Value]:
    """Return matrix·[x, 1], given the P·(P + 1) entries of a matrix."""
    rows = [matrix[first : first + len(x) + 1] for first in range(0, len(matrix), len(x) + 1)]
    return [sum((entry * part for entry, part in zip(row, x, strict=False)), row[-1]) for row in rows]


def _by_residue(knots: Knots, x: Value, slopes: bool = False) -> list[tuple[Value, Value]]:
    """For each residue r modulo 4, find the active spline whose number is 4q + r. Return 4q, and its value or slope."""
    interval, splines = knots.active(x, slopes)
    splines = [splines[3], *splines[:3]]
    for bit in (1, 2):
        stays = (interval & bit).equals(0)
        splines = [select(stays, splines[n], splines[n - bit]) for n in range(4)]
    return [((interval - residue) & -4, spline) for residue, spline in enumerate(splines)]


def _splines_of(knots: Knots, residue: int, actives: Sequence[Value]) -> Iterator[tuple[Value, list[Value]]]:
    """Yield the term of each spline with this residue, and for each part the lanes in which it is the active one."""
    for first in loop(0, knots.splines - residue, 4):
        yield first + (residue + 1), [active.equals(first) for active in actives]


def _expand(
    knots: Knots, x: Sequence[Value], gates: Sequence[Value], features: Pointer, plane: Value, step: int
) -> None:
    """Write the planes of every term of a vector. Planes lie `plane` apart, and terms `step`."""

    def write(term: Index, parts: list[Value]) -> None:
        for n, value in enumerate([*parts, parts[0] + parts[1]] if len(parts) == 2 else parts):
            (features + n * plane).store(term * step, value)

    write(0, [part * gate for part, gate in zip(x, gates, strict=True)])
    for residue, of_parts in enumerate(zip(*(_by_residue(knots, part) for part in x), strict=True)):
        actives, splines = zip(*of_parts, strict=True)
        for term, masks in _splines_of(knots, residue, actives):
            write(term, [select(mask, spline, 0) for mask, spline in zip(masks, splines, strict=True)])


def _contract(knots: Knots, x: Sequence[Value], gates: Sequence[Value], features: Pointer, plane: Value) -> list[Value]:
    """Return the gradient of a vector, from that of the features which `_expand` wrote for it."""

    def read(term: Index) -> list[Value]:
        planes = [(features + n * plane).load(term * LANES) for n in range(2 * len(x) - 1)]
        return [part + planes[2] for part in planes[:2]] if len(x) == 2 else planes

    totals = [silu_slope(part, gate) * slope for part, gate, slope in zip(x, gates, read(0), strict=True)]
    for residue, of_parts in enumerate(zip(*(_by_residue(knots, part, slopes=True) for part in x), strict=True)):
        (actives, slopes), chosen = zip(*of_parts, strict=True), zeros(len(x))
        for term, masks in _splines_of(knots, residue, actives):
            for kept, mask, gradient in zip(chosen, masks, read(term), strict=True):
                kept.set(select(mask, gradient, kept))
        totals = [total + slope * kept for total, slope, kept in zip(totals, slopes, chosen, strict=True)]
    return totals


def forward_scratch_size(terms: int, outputs: int) -> int:
    return (5 * LANES + 3 * outputs + 3 * LANES * terms) * FORWARD_PIXELS


@kernel
def forward(
    x: Pointer, maps: Pointer, weights: Pointer, y: Pointer, scratch: Pointer, *sizes: Value, parts: int
) -> None:
    """Fill `y` (pixels, outputs, parts) from `x` (pixels, channels, parts).

    `maps` is (views, channels, parts, parts + 1), and `weights` (planes, views, channels, terms, outputs).
    """
    pixels, views, channels, outputs, *grid = sizes
    knots, planes, tile, entries = Knots(*grid), 2 * parts - 1, FORWARD_PIXELS, parts * (parts + 1)
    columns, values, gates, sums = (scratch + n * LANES * tile for n in range(4))
    features = sums + planes * outputs * tile
    step = at_most(at_least(_CACHED_FLOATS // (planes * tile * knots.terms), 1), LANES // parts)
    plane = step * knots.terms * tile
    for start, stop in spans(pixels, tile):
        sums.clear(planes * outputs * tile)
        for first, last in spans(channels, LANES // parts):
            for lane in loop(0, tile, LANES):
                rows = [x + (at_most(start + lane + n, stop - 1) * channels + first) * parts for n in range(LANES)]
                for row in rows:
                    row.prefetch(tile * channels * parts)
                for n, column in enumerate(interleave([row.load(0, (last - first) * parts) for row in rows])):
                    columns.store(n * tile + lane, column)
            for view in loop(0, views):
                # The sigmoid's long chain gets a short loop of its own, many iterations of which overlap.
                for channel in loop(0, last - first):
                    matrix = [maps[(view * channels + first + channel) * entries + n] for n in range(entries)]
                    for lane in loop(channel * parts * tile, (channel * parts + 1) * tile, LANES):
                        raw = [columns.load(lane + part * tile) for part in range(parts)]
                        for part, value in enumerate(_mapped(matrix, raw)):
                            values.store(lane + part * tile, value)
                            gates.store(lane + part * tile, sigmoid(value))
                for low, high in spans(last - first, step):
                    for channel in loop(low, high):
                        for lane in loop(0, tile, LANES):
                            places = [(channel * parts + part) * tile + lane for part in range(parts)]
                            target = features + (channel - low) * knots.terms * tile + lane
                            _expand(knots, [*map(values.load, places)], [*map(gates.load, places)], target, plane, tile)
                    for which in loop(0, planes):
                        left = weights + ((which * views + view) * channels + first + low) * knots.terms * outputs
                        right, result = (features + which * plane, tile), (sums + which * outputs * tile, tile)
                        shape = (outputs, (high - low) * knots.terms, tile // LANES)
                        multiply((left, 1, outputs), right, result, shape, _FORWARD_BLOCK, add=True)
        for output in loop(0, outputs):
            for pixel in loop(start, stop):
                totals = [sums[(n * outputs + output) * tile + pixel - start] for n in range(planes)]
                if parts == 2:
                    totals = [totals[0] - totals[1], totals[2] - (totals[0] + totals[1])]
                for part, total in enumerate(totals):
                    y[(pixel * outputs + output) * parts + part] = total


def backward_scratch_size(terms: int, outputs: int) -> int:
    return ((8 + 3 * terms) * LANES + 3 * outputs) * BACKWARD_PIXELS


@kernel
def backward(
    x: Pointer,
    maps: Pointer,
    weights: Pointer,
    y_gradient: Pointer,
    x_gradient: Pointer,
    maps_gradient: Pointer,
    weights_gradient: Pointer,
    scratch: Pointer,
    *sizes: Value,
    parts: int,
) -> None:
    """Fill `x_gradient`, and add to the other two.

    Channels go in groups of `LANES`: `maps` and its float64 gradient are (groups, views, parts, parts + 1, LANES), and
    `weights` and its gradient (groups, views, planes, outputs, terms, LANES).
    """
    pixels, views, channels, outputs, *grid = sizes
    knots, planes, tile, entries = Knots(*grid), 2 * parts - 1, BACKWARD_PIXELS, parts * (parts + 1)
    inputs, totals, values, gates, features = (scratch + n * parts * LANES * tile for n in range(5))
    plane = knots.terms * LANES
    slopes = features + tile * planes * plane

    def read(array: Pointer, pixel: Value) -> list[Value]:
        return [array.load((pixel * parts + part) * LANES) for part in range(parts)]

    def write(array: Pointer, pixel: Value, vectors: Sequence[Value]) -> None:
        for part, vector in enumerate(vectors):
            array.store((pixel * parts + part) * LANES, vector)

    for start, stop in spans(pixels, tile):
        count = stop - start
        for item in loop(0, count * outputs):
            given = [y_gradient[(start * outputs + item) * parts + part] for part in range(parts)]
            for n, slope in enumerate(
                [given[0] - given[1], 0 - (given[0] + given[1]), given[1]] if parts == 2 else given
            ):
                slopes[n * tile * outputs + item] = slope
        for first in loop(0, channels, LANES):
            corner, available = (start * channels + first) * parts, (channels - first) * parts
            for pixel in loop(0, count):
                write(inputs, pixel, x.load_parts(corner + pixel * channels * parts, parts, available))
                write(totals, pixel, [repeating(0)] * parts)
            for view in loop(0, views):
                group = first // LANES * views + view
                matrix = [maps.load((group * entries + n) * LANES) for n in range(entries)]
                for pixel in loop(0, count):
                    # The processor does not foresee reads that are a row apart.
                    for lane in range(0, parts * LANES, LANES):
                        x.prefetch(corner + (pixel + tile) * channels * parts + lane)
                        x_gradient.prefetch(corner + pixel * channels * parts + lane)
                    write(values, pixel, mapped := _mapped(matrix, read(inputs, pixel)))
                    write(gates, pixel, [*map(sigmoid, mapped)])
                for pixel in loop(0, count):
                    _expand(
                        knots, read(values, pixel), read(gates, pixel), features + pixel * planes * plane, plane, LANES
                    )
                for which in loop(0, planes):
                    left, matrices = slopes + which * tile * outputs, (group * planes + which) * outputs * plane
                    expanded = (features + which * plane, planes * plane)
                    result, shape = (weights_gradient + matrices, plane), (outputs, count, knots.terms)
                    multiply((left, 1, outputs), expanded, result, shape, _WEIGHT_BLOCK, add=True)
                    # The features are overwritten by their gradient.
                    right, whole = (weights + matrices, plane), (tile, outputs, knots.terms)
                    multiply((left, outputs, 1), right, expanded, whole, _FEATURE_BLOCK, add=False)
                for pixel in loop(0, count):
                    source = features + pixel * planes * plane
                    write(values, pixel, _contract(knots, read(values, pixel), read(gates, pixel), source, plane))
                sums = zeros(entries)
                for pixel in loop(0, count):
                    raw, total = read(inputs, pixel), read(totals, pixel)
                    for row, slope in enumerate(read(values, pixel)):
                        for column, part in enumerate(raw):
                            total[column] += matrix[row * (parts + 1) + column] * slope
                            sums[row * (parts + 1) + column] += slope * part
                        sums[row * (parts + 1) + parts] += slope
                    write(totals, pixel, total)
                for n, entry in enumerate(sums):
                    maps_gradient.add((group * entries + n) * LANES, entry)
            for pixel in loop(0, count):
                x_gradient.store_parts(corner + pixel * channels * parts, read(totals, pixel), available)
