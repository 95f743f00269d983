"""Carries out torch's operations on complex tensors as operations on their real and imaginary parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from polsweep.errors import InputError
from polsweep.exporting.recording import leaves

# These act on each part alone: they move, select or add up values.
_LINEAR = {
    *("alias", "clone", "detach", "reshape", "permute", "transpose", "t", "squeeze", "unsqueeze", "expand", "unfold"),
    *(
        "select",
        "slice",
        "split",
        "split_with_sizes",
        "unbind",
        "index",
        "index_select",
        "cat",
        "stack",
        "flip",
        "roll",
    ),
    *("constant_pad_nd", "copy", "slice_scatter", "select_scatter", "sum", "mean", "neg", "zeros_like"),
}
# These are linear in each of their first two arguments.
_PRODUCTS = {"mul", "mm", "bmm"}


@dataclass(frozen=True)
class Parts:
    """The parts stand for one complex tensor or number."""

    real: Any
    imag: Any

    @classmethod
    def of(cls, value: Any) -> "Parts":
        if isinstance(value, Parts):
            return value
        if isinstance(value, Tensor) and not value.is_complex():
            return cls(value, value.new_zeros(()).expand(value.shape))
        return cls(value.real, value.imag)

    def power(self) -> Tensor:
        return self.real * self.real + self.imag * self.imag


def _is_complex(value: Any) -> bool:
    return isinstance(value, Parts | complex) or (isinstance(value, Tensor) and value.is_complex())


def perform_on_parts(operation: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Carry out one of torch's primitive operations, with `Parts` in place of each complex tensor."""
    name = operation.overloadpacket.__name__
    if name in ("view", "_unsafe_view"):
        # A part lies in memory otherwise than its complex tensor did.
        name, operation = "reshape", torch.reshape
    if name == "complex":
        return Parts(*torch.broadcast_tensors(*arguments))
    if name == "view_as_complex":
        return Parts(*arguments[0].unbind(-1))
    if not any(map(_is_complex, leaves(arguments))) and not keywords.get("dtype", torch.float32).is_complex:
        return operation(*arguments, **keywords)
    if name in _LINEAR:
        return _on_each_part(operation, arguments, keywords)
    if name in _PRODUCTS:
        return _product(getattr(torch, name), *arguments)
    if name not in _RULES:
        raise InputError(f"The model uses {operation} on complex numbers, which cannot be exported.")
    return _RULES[name](*arguments, **keywords)


def _on_each_part(operation: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    def on(part: str) -> Any:
        def own(leaf: Any) -> Any:
            holds_values = _is_complex(leaf) or (isinstance(leaf, Tensor) and leaf.is_floating_point())
            return getattr(Parts.of(leaf), part) if holds_values else leaf

        own_arguments: Any = map_aggregate(arguments, own)
        return operation(*own_arguments, **keywords)

    real, imag = on("real"), on("imag")
    return Parts(real, imag) if isinstance(real, Tensor) else list(map(Parts, real, imag))


def _product(multiply: Callable[[Any, Any], Tensor], left: Any, right: Any) -> Parts:
    a, b = Parts.of(left), Parts.of(right)
    if not _is_complex(right):
        return Parts(multiply(a.real, right), multiply(a.imag, right))
    if not _is_complex(left):
        return Parts(multiply(left, b.real), multiply(left, b.imag))
    return Parts(
        multiply(a.real, b.real) - multiply(a.imag, b.imag), multiply(a.real, b.imag) + multiply(a.imag, b.real)
    )


def _add(left: Any, right: Any, alpha: float = 1) -> Parts:
    a, b = Parts.of(left), Parts.of(right)
    return Parts(torch.add(a.real, b.real, alpha=alpha), torch.add(a.imag, b.imag, alpha=alpha))


def _conjugate(z: Any) -> Parts:
    return Parts(Parts.of(z).real, -Parts.of(z).imag)


def _divide(numerator: Any, denominator: Any) -> Parts:
    if _is_complex(denominator):
        numerator, denominator = _product(torch.mul, numerator, _conjugate(denominator)), Parts.of(denominator).power()
    return Parts(Parts.of(numerator).real / denominator, Parts.of(numerator).imag / denominator)


def _modulus(z: Parts) -> Tensor:
    # The square of a power that float32 holds may lie outside its range.
    return Parts(z.real.double(), z.imag.double()).power().sqrt().to(z.real.dtype)


def _sign(z: Parts) -> Parts:
    modulus = _modulus(z)
    return _divide(z, torch.where(modulus == 0, 1, modulus))


def _convert(value: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    z = Parts.of(value)
    if dtype is None:
        return z
    return Parts(z.real.to(dtype.to_real()), z.imag.to(dtype.to_real())) if dtype.is_complex else z.real.to(dtype)


def _convolve(z: Any, weight: Any, bias: Any, *geometry: Any) -> Parts:
    sums = _product(lambda x, kernel: torch.convolution(x, kernel, None, *geometry), z, weight)
    return sums if bias is None else _add(sums, bias.view(-1, *[1] * (sums.real.ndim - 2)))


def _choose(condition: Tensor, chosen: Any, other: Any) -> Parts:
    a, b = Parts.of(chosen), Parts.of(other)
    return Parts(torch.where(condition, a.real, b.real), torch.where(condition, a.imag, b.imag))


def _differ(left: Any, right: Any) -> Tensor:
    a, b = Parts.of(left), Parts.of(right)
    return (a.real != b.real) | (a.imag != b.imag)


_RULES: dict[str, Callable[..., Any]] = {
    "view_as_real": lambda z: torch.stack([z.real, z.imag], -1),
    "add": _add,
    "sub": lambda left, right, alpha=1: _add(left, right, -alpha),
    "div": _divide,
    "addmm": lambda bias, left, right: _add(_product(torch.mm, left, right), bias),
    "convolution": _convolve,
    "_conj": _conjugate,
    "abs": _modulus,
    "sgn": _sign,
    "isnan": lambda z: z.real.isnan() | z.imag.isnan(),
    "ne": _differ,
    "eq": lambda left, right: ~_differ(left, right),
    "where": _choose,
    "_to_copy": _convert,
    "ones_like": lambda z, **_: Parts.of(torch.ones(z.real.shape, dtype=z.real.dtype)),
}
