"""A small language for vector kernels. docs/kernels.md explains it, with an example.

A function under `kernel` runs once, as Python, and leaves LLVM code behind for Numba to compile and cache. That one run
is called tracing. Arithmetic on a `Value` emits an instruction, and `loop` and `when` emit control flow. Python's own
`for` and `if` run during tracing, so they unroll and specialise the code. Memory access is not checked.

Plain Numba does not serve here: it takes seconds to type vector code, and cannot keep a block of sums in registers.
"""

from polsweep.nn.cpu.tracing.compiler import kernel
from polsweep.nn.cpu.tracing.control import blocks, loop, spans, when
from polsweep.nn.cpu.tracing.memory import Pointer, local_array
from polsweep.nn.cpu.tracing.processor import HAS_AVX512, LANES
from polsweep.nn.cpu.tracing.values import (
    Index,
    Value,
    Variable,
    at_least,
    at_most,
    interleave,
    repeating,
    select,
    zero_unless_above,
    zeros,
)

__all__ = [
    "HAS_AVX512",
    "LANES",
    "Index",
    "Pointer",
    "Value",
    "Variable",
    "at_least",
    "at_most",
    "blocks",
    "interleave",
    "kernel",
    "local_array",
    "loop",
    "repeating",
    "select",
    "spans",
    "when",
    "zero_unless_above",
    "zeros",
]
