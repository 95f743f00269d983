"""Tracing a kernel, and handing its code to Numba to compile, cache and call."""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch
from numba import extending, njit, types
from numba.core import cgutils

from polsweep.nn.cpu.tracing.memory import Pointer
from polsweep.nn.cpu.tracing.values import (
    DOUBLE,
    FLOAT,
    INDEX,
    INT,
    Value,
    as_code,
    emitter,
)

_ELEMENTS = {torch.float32: FLOAT, torch.float64: DOUBLE, torch.int32: INT, torch.int64: INDEX}
_NUMBERS = {int, float, bool}


# For each compiled variant's key, the function that emits its code from its arguments.
_TRACES: dict[int, Callable[[list[Any]], None]] = {}
intrinsic: Any = extending.intrinsic  # Its type stub keeps the typing context, which callers never pass.


@intrinsic(prefer_literal=True)
def _emit(_: Any, key: Any, arguments: Any) -> Any:
    """Give Numba a function whose code is whatever the trace with this `key` emits."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter.builder = builder
        _TRACES[key.literal_value](cgutils.unpack_tuple(builder, args[1]))

    return types.void(key, arguments), build


@cache
def _sources(file: str) -> bytes:
    """Return all code that may reach a kernel in `file`: that file, and the whole CPU back end."""
    return b"".join(path.read_bytes() for path in [Path(file), *sorted(Path(__file__).parents[1].rglob("*.py"))])


def _argument(code: Any, kind: Any) -> Value | Pointer:
    """Wrap an argument for the kernel's body. `kind` is a tensor's dtype, or a Python number's type."""
    if kind in _ELEMENTS:
        return Pointer(emitter.builder.inttoptr(code, _ELEMENTS[kind].as_pointer()))
    return Value(as_code(Value(code), FLOAT) if kind is float else code)


@cache
def _compiled(body: Callable[..., None], kinds: tuple[Any, ...], **constants: Any) -> Callable[..., None]:
    """Return the variant of a kernel for these kinds of arguments and these constants."""
    name = f"{body.__module__}.{body.__name__}{kinds}{constants}".encode()
    # Numba's cache goes by a closure's contents, so an edit to any kernel or helper compiles anew.
    key = int(hashlib.sha256(name + _sources(body.__code__.co_filename)).hexdigest()[:15], 16)
    _TRACES[key] = lambda codes: body(*map(_argument, codes, kinds), **constants)

    def run(*arguments: Any) -> None:
        _emit(key, arguments)

    # Each variant gets a cache file: workers that compile different ones at once would mix up a shared file.
    run.__qualname__ = f"{body.__name__}_{key:x}"
    return njit(nogil=True, cache=True, no_cfunc_wrapper=True)(run)  # type: ignore[call-overload]


def kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Compile `body` when it is first called. It runs without the GIL, and returns nothing.

    A CPU tensor arrives as a `Pointer` to its first element; its shape and strides are not passed. An int, a float or a
    bool arrives as a `Value`, a float in float32. Keyword arguments arrive as they are, and each choice of them
    compiles a variant.
    """

    @wraps(body)
    def call(*arguments: Any, **constants: Any) -> None:
        kinds: Any = tuple([kind if (kind := type(x)) in _NUMBERS else x.dtype for x in arguments])
        _compiled(body, kinds, **constants)(*[x if type(x) in _NUMBERS else x.data_ptr() for x in arguments])

    return call
