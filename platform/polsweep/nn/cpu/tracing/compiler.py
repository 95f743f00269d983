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


_TRACES: dict[int, Callable[[list[Any]], None]] = {}
intrinsic: Any = extending.intrinsic  # Its type stub keeps the typing context, which callers never pass.


@intrinsic(prefer_literal=True)
def _emit(_: Any, key: Any, arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter.builder = builder
        _TRACES[key.literal_value](cgutils.unpack_tuple(builder, args[1]))

    return types.void(key, arguments), build


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def _argument(code: Any, kind: Any) -> Value | Pointer:
    if kind in _ELEMENTS:
        return Pointer(emitter.builder.inttoptr(code, _ELEMENTS[kind].as_pointer()))
    return Value(as_code(Value(code), FLOAT) if kind is float else code)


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
