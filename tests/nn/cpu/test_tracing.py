"""The kernel language, against what torch and Python compute."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from polsweep.nn.cpu import in_parallel
from polsweep.nn.cpu.tracing import (
    LANES,
    Variable,
    at_least,
    at_most,
    blocks,
    compiler,
    interleave,
    kernel,
    local_array,
    loop,
    repeating,
    select,
    spans,
    when,
    zero_unless_above,
    zeros,
)
from torch_threads import on_threads

NAN = float("nan")
UNTOUCHED = -7.0
# Each is a traced expression of two vectors and a float, and the same in torch.
EXPRESSIONS = {
    "arithmetic": (lambda a, b, s: (2 - a) * b + s / (1 + a * a),) * 2,
    "sqrt": (lambda a, b, s: (a * a).sqrt(),) * 2,
    "select": (lambda a, b, s: select(a >= b, a, s), lambda a, b, s: torch.where(a >= b, a, s)),
    "equals": (lambda a, b, s: select(a.equals(b), 1, a), lambda a, b, s: torch.where(a == b, 1, a)),
    "at_most": (lambda a, b, s: at_most(a, s), lambda a, b, s: a.fmin(torch.tensor(s))),
    "at_least": (lambda a, b, s: at_least(a, s), lambda a, b, s: a.fmax(torch.tensor(s))),
    "zero_unless_above": (lambda a, b, s: zero_unless_above(b, a, s), lambda a, b, s: torch.where(a <= s, 0, b)),
    "whole": (lambda a, b, s: b.whole(), lambda a, b, s: b.trunc()),
    "bits": (lambda a, b, s: (b.reinterpreted() & 0x7FFFFFFF).reinterpreted(), lambda a, b, s: b.abs()),
    "swapped": (lambda a, b, s: b.swapped(), lambda a, b, s: b.view(-1, 2).flip(1).flatten()),
    "repeating": (
        lambda a, b, s: b * repeating(1, -1),
        lambda a, b, s: (b.view(-1, 2) * torch.tensor([1, -1])).ravel(),
    ),
    "total": (lambda a, b, s: b - b.total(), lambda a, b, s: b - b.sum()),
}


@kernel
def evaluate(a, b, scalar, results):
    for row, (traced, _) in enumerate(EXPRESSIONS.values()):
        results.store(row * LANES, traced(a.load(), b.load(), scalar))


@given(st.integers(0, 1000), st.sampled_from([-0.5, 0.0, 1.25]))
def test_vector_expressions_equal_torchs(seed, scalar):
    a, b = 3 * torch.randn(2, LANES, generator=torch.Generator().manual_seed(seed))
    a[0], a[1], a[2] = NAN, b[1], scalar
    results = torch.empty(len(EXPRESSIONS), LANES)
    evaluate(a, b, scalar, results)
    for (name, (_, expected)), found in zip(EXPRESSIONS.items(), results, strict=True):
        torch.testing.assert_close(found, expected(a, b, scalar), equal_nan=True, msg=name)


@kernel
def whole_numbers(results, a, b, is_set):
    for index, value in enumerate([a // b, 100 // b, a << 3, a & 6, a * 0.5, select(a < b, a, b), 0]):
        results[index] = value
    with when(is_set):
        results[index] = 1


@given(st.integers(-(2**40), 2**40), st.integers(1, 9), st.booleans())
def test_whole_numbers_have_64_bits_and_divide_towards_zero(a, b, is_set):
    results = torch.empty(7, dtype=torch.int64)
    whole_numbers(results, a, b, is_set)
    assert results.tolist() == [int(a / b), 100 // b, 8 * a, a & 6, 0, min(a, b), is_set]


@kernel
def add_up(x, result, rows):
    precise, (plain,) = Variable(repeating(0).double()), zeros(1)
    for row in loop(0, rows):
        precise += x.load(row * LANES)
        plain += x.load(row * LANES)
    result[0], result[1] = precise.total(), plain.total()


def test_a_variable_sums_in_its_own_precision():
    x, result = torch.zeros(3, LANES), torch.empty(2, dtype=torch.float64)
    x[:, 0] = torch.tensor([2.0**30, 1, -(2.0**30)])
    add_up(x, result, 3)
    assert result.tolist() == [1, 0]


@kernel
def conjugate(x, y, padded, count):
    for start in loop(0, count, 2 * LANES):
        real, imag = x.load_parts(start, 2, count - start)
        y.store_parts(start, [real, -1 * imag], count - start)
        padded.add(start // 2, real)


@given(st.integers(0, 3 * LANES))
def test_a_partial_vector_touches_nothing_past_the_end(count):
    x, y, padded = torch.full((8 * LANES,), NAN), torch.full((8 * LANES,), UNTOUCHED), torch.ones(4 * LANES)
    z = torch.complex(torch.arange(count) + 1.0, torch.arange(count) + 100.0)
    x[: 2 * count] = torch.view_as_real(z).flatten()
    conjugate(x, y, padded, 2 * count)
    assert torch.equal(torch.view_as_complex(y.view(-1, 2))[:count], z.conj().resolve_conj())
    assert (y[2 * count :] == UNTOUCHED).all()
    assert padded.tolist() == (1 + z.real).tolist() + [1] * (4 * LANES - count)


@kernel
def transpose(x, y, bits):
    scratch = local_array(LANES * LANES)
    scratch.clear(LANES * LANES)
    for row, vector in enumerate(interleave([(x + row * LANES).load() for row in range(LANES)])):
        scratch.add(row * LANES, vector)
    for offset in loop(0, LANES * LANES, LANES):
        y.store(offset, scratch.load(offset))
    bits[0] = x.as_ints()[1]


def test_interleaving_a_square_transposes_it():
    x, y, bits = torch.arange(LANES**2.0).view(LANES, LANES), torch.empty(LANES, LANES), torch.zeros(1).int()
    transpose(x, y, bits)
    assert torch.equal(y, x.T)
    assert bits.item() == 0x3F800000  # The float32 1.0.


@kernel
def record_loops(log, start, stop, step):
    """Writes the start and the stop of each iteration of each kind of loop, to a row for that kind."""
    kinds = [
        ((index, index + 1) for index in loop(start, stop, step)),
        spans(stop, step, start),
        ((first, first + length) for first, length in blocks(2 * stop, 6, multiple=2)),
        *(((first, first + length) for first, length in blocks(count, 4)) for count in (3, 4, 9)),
    ]
    for row, iterations in enumerate(kinds):
        cursor = Variable(0 * start + 64 * row)
        for first, last in iterations:
            log[cursor], log[cursor + 1] = first, last
            cursor += 2


@given(st.integers(0, 20), st.integers(0, 20), st.integers(1, 7))
def test_loops_visit_what_range_visits(start, stop, step):
    def pieces(start, stop, size):
        return [[first, min(first + size, stop)] for first in range(start, stop, size)]

    log = torch.full((6, 32, 2), -1)
    record_loops(log, start, stop, step)
    assert [row[row[:, 0] >= 0].tolist() for row in log] == [
        [[index, index + 1] for index in range(start, stop, step)],
        pieces(start, stop, step),
        pieces(0, 2 * stop, 6),
        *(pieces(0, count, 4) for count in (3, 4, 9)),
    ]


def test_a_python_condition_on_a_traced_value_is_refused():
    @kernel
    def mistaken(y, count):
        if count > 0:
            y[0] = 1

    with pytest.raises(TypeError, match="use `when` or `select`"):
        mistaken(torch.zeros(1), 1)


FILL = """
from polsweep.nn.cpu.tracing import kernel

traces = []

@kernel
def fill(y, *, factor):
    traces.append(factor)
    y[0] = factor * {value}
"""


def test_a_kernel_is_traced_once_for_each_variant_and_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def as_a_new_process(value):
        compiler._sources.cache_clear()
        (tmp_path / "fill.py").write_text(FILL.format(value=value))
        module, y, results = runpy.run_path(str(tmp_path / "fill.py")), torch.zeros(1), []
        for factor in (1, 2, 1):
            module["fill"](y, factor=factor)
            results.append(y.item())
        return results, module["traces"]

    assert as_a_new_process(3) == ([3, 6, 3], [1, 2])
    assert as_a_new_process(3) == ([3, 6, 3], [])
    assert as_a_new_process(5) == ([5, 10, 5], [1, 2])


@given(st.integers(0, 20), st.integers(1, 4))
def test_threads_share_the_work_without_gaps_or_overlaps(count, threads):
    with on_threads(threads):
        shares = in_parallel(range, count)
    assert [index for share in shares for index in share] == list(range(count))
    assert len(shares) == max(min(threads, count), 1)


def test_the_guides_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/kernels.md").read_text(), re.S)
    (tmp_path / "example.py").write_text(example)
    assert runpy.run_path(str(tmp_path / "example.py"))["result"].item() == sum(n**2 for n in range(21))
