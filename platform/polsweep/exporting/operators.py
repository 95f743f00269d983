"""Translates torch's primitive operations on real tensors into ONNX nodes.

A rule takes the translator, the operation's result on the example, and its arguments. The example's shapes are fixed,
so the result tells every shape and dtype. An operation without a rule is decomposed by torch into simpler ones.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from onnx import helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from polsweep.errors import InputError
from polsweep.exporting.complex_parts import perform_on_parts
from polsweep.exporting.graph import Graph
from polsweep.exporting.recording import leaves, record
from polsweep.nn.backends import formulas_only

Rule = Callable[..., Any]


def translate(graph: Graph, function: Callable[[Tensor], Tensor], example: Tensor, argument: str) -> tuple[str, Tensor]:
    """Add to the graph what `function` does to the real tensor named `argument`, which is shaped like `example`.

    Return the name of its real result, and that result for the example.
    """
    with formulas_only(), _without_fused_transformers():
        recording = record(function, example)
    translator = Translator(graph)
    translator.names[example] = argument
    with torch.no_grad(), translator:
        result = recording.replay(example, perform_on_parts)
    return translator.name(result), result


@contextmanager
def _without_fused_transformers() -> Iterator[None]:
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _stored_as(dtype: torch.dtype) -> np.dtype:
    # ONNX Runtime has few kernels for the narrow integers.
    is_whole = not (dtype.is_floating_point or dtype == torch.bool)
    return np.dtype(np.int64 if is_whole else str(dtype).removeprefix("torch."))


class Translator(TorchDispatchMode):
    """While it is active, each operation on a tensor that has one of its `names` adds nodes to the graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.names = graph, WeakTensorKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        reads_the_input = any(isinstance(leaf, Tensor) and leaf in self.names for leaf in leaves((args, kwargs)))
        if not reads_the_input or name in _ONLY_READ_A_SHAPE:
            return func(*args, **kwargs)
        if name not in _RULES:
            return self._decomposed(func, args, kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.numel() == 0:
            return result  # It has no values, and so is a constant.
        # Of several results, a rule may give only the first.
        for tensor, found in zip(leaves(result), leaves(_RULES[name](self, result, *args, **kwargs)), strict=False):
            self.names[tensor] = found
        return result

    def _decomposed(self, operation: Any, arguments: Any, keywords: Any) -> Any:
        simpler = _SIMPLER.get(operation.overloadpacket.__name__) or _decompositions().get(operation)
        with self:
            result = simpler(*arguments, **keywords) if simpler else operation.decompose(*arguments, **keywords)
        if result is NotImplemented:
            raise InputError(f"The model uses {operation}, which cannot be exported.")
        return result

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Return the name in the graph of a tensor or a number, converted to `dtype`."""
        stored = _stored_as(dtype or value.dtype)
        if not isinstance(value, Tensor):
            return self.graph.constant(np.array(value, stored))
        if value in self.names:
            is_alike = _stored_as(value.dtype) == stored
            return self.names[value] if is_alike else self.cast(self.names[value], dtype or value.dtype)
        distinct = value[tuple(slice(None) if stride else slice(1) for stride in value.stride())]
        name = self.graph.constant(distinct.detach().resolve_neg().numpy().astype(stored))
        return name if distinct.shape == value.shape else self.add("Expand", name, value.shape)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node as `Graph.add` does. Its inputs may also be tensors."""
        named = (self.name(each) if isinstance(each, Tensor) else each for each in inputs)
        return self.graph.add(operator, *named, **attributes)

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.graph.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(_stored_as(dtype)))


@cache
def _decompositions() -> dict[Any, Rule]:
    return torch.export.default_decompositions().materialize()


def _elementwise(operator: str) -> Rule:
    def rule(t: Translator, out: Tensor, *values: Any) -> str:
        chosen = "And" if operator == "Mul" and out.dtype == torch.bool else operator
        return t.add(chosen, *(t.name(value, out.dtype) for value in values))

    return rule


def _sum_or_difference(operator: str, t: Translator, out: Tensor, left: Any, right: Any, alpha: float = 1) -> str:
    other = t.name(right, out.dtype)
    if alpha != 1:
        other = t.add("Mul", other, t.name(alpha, out.dtype))
    return t.add(operator, t.name(left, out.dtype), other)


def _comparison(operator: str) -> Rule:
    return lambda t, out, *pair: t.add(operator, *(t.name(value, torch.result_type(*pair)) for value in pair))


def _reduction(operator: str) -> Rule:
    def rule(t: Translator, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
        axes = np.ravel(range(x.ndim) if dim is None or dim == [] else dim).tolist()
        if out.dtype == torch.bool:
            return t.cast(
                t.add(operator, t.cast(t.name(x, torch.bool), torch.float32), axes, keepdims=keepdim), out.dtype
            )
        return t.add(operator, t.name(x, out.dtype), axes, keepdims=keepdim)

    return rule


def _reshape(t: Translator, out: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    name = t.name(x, out.dtype)
    return name if x.shape == out.shape else t.add("Reshape", name, out.shape, allowzero=1)


def _take(t: Translator, out: Tensor, x: Tensor, dim: int, indices: Any) -> str:
    return t.add("Gather", x, indices, axis=dim)


def _slice(
    t: Translator, out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    first, last, _ = slice(start, end).indices(x.shape[dim])
    return t.name(x) if out.shape == x.shape else t.add("Slice", x, [first], [last], [dim], [step])


def _slice_scatter(
    t: Translator, out: Tensor, x: Tensor, new: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    sources = np.arange(x.shape[dim])
    sources[start:end:step] = x.shape[dim] + np.arange(new.shape[dim])
    return t.add("Gather", t.add("Concat", x, t.name(new, x.dtype), axis=dim), sources, axis=dim)


def _scatter(t: Translator, out: Tensor, x: Tensor, dim: int, index: Tensor, new: Any, reduction: str = "none") -> str:
    values = t.add("Expand", t.name(new, x.dtype), index.shape)
    return t.add("ScatterElements", x, index, values, axis=dim, reduction=reduction)


def _index(t: Translator, out: Tensor, x: Tensor, indices: list[Tensor | None]) -> str:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or given[0][1].dtype == torch.bool:
        raise InputError("The model indexes a tensor by a mask or along several axes, which cannot be exported.")
    return _take(t, out, x, *given[0])


def _concatenate(t: Translator, out: Tensor, tensors: list[Tensor], dim: int = 0) -> str:
    return t.add("Concat", *(t.name(each, out.dtype) for each in tensors if each.numel()), axis=dim)


def _pad(t: Translator, out: Tensor, x: Tensor, widths: list[int], value: float = 0, mode: str = "constant") -> str:
    axes = [-1 - axis for axis in range(len(widths) // 2)]
    return t.add("Pad", x, [*widths[::2], *widths[1::2]], t.name(value, x.dtype), axes, mode=mode)


def _clamp(t: Translator, out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> str:
    name = t.name(x, out.dtype)
    for operator, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            name = t.add(operator, name, t.name(bound, out.dtype))
    return name


def _where(t: Translator, out: Tensor, condition: Tensor, chosen: Any, other: Any) -> str:
    dtype = torch.int64 if out.dtype == torch.bool else out.dtype
    found = t.add("Where", condition, t.name(chosen, dtype), t.name(other, dtype))
    return found if dtype == out.dtype else t.cast(found, out.dtype)


def _convolution(t: Translator, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> str:
    *spacings, is_transposed, output_padding, groups = geometry
    strides, pads, dilations = (np.broadcast_to(each, x.ndim - 2).tolist() for each in spacings)
    shared = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    if is_transposed:
        return t.add("ConvTranspose", x, weight, bias, output_padding=output_padding, **shared)
    return t.add("Conv", x, weight, bias, **shared)


def _window(kernel: list[int], stride: Any, padding: Any) -> dict[str, list[int]]:
    sides, strides, pads = (np.broadcast_to(each, 2).tolist() for each in (kernel, stride or kernel, padding))
    return {"kernel_shape": sides, "strides": strides, "pads": pads * 2}


def _average_pool(
    t: Translator,
    out: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    window = _window(kernel, stride, padding)
    means = t.add("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
    if divisor_override is None:
        return means
    return t.add("Mul", means, t.name(math.prod(window["kernel_shape"]) / divisor_override, x.dtype))


def _max_pool(
    t: Translator,
    out: Any,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: int = 0,
) -> str:
    dilations = np.broadcast_to(dilation, 2).tolist()
    return t.add("MaxPool", x, ceil_mode=ceil, dilations=dilations, **_window(kernel, stride, padding))


def _bilinear(t: Translator, out: Tensor, x: Tensor, size: Any, align_corners: bool, *_: Any) -> str:
    mode = "align_corners" if align_corners else "half_pixel"
    return t.add("Resize", x, None, None, out.shape, mode="linear", coordinate_transformation_mode=mode)


def _sums_of_bags(t: Translator, out: Any, table: Tensor, indices: Tensor, offsets: Tensor, *_: Any) -> str:
    """Translate `embedding_bag` as the dense forms use it: for sums over bags of one size."""
    return t.add("ReduceSum", t.add("Gather", table, indices.view(len(offsets), -1)), [1], keepdims=0)


def _contraction(gradient: Tensor, x: Tensor, weight: Tensor, *_: Any) -> tuple[None, Tensor, None]:
    """Compute `conv2d_weight` for a 1×1 kernel, which `nn.baselines.products` uses as a product of matrices."""
    left, right = (each.movedim(1, -1).flatten(0, 2) for each in (gradient, x))
    return None, (left.T @ right).reshape(weight.shape), None


def _transposed(t: Translator, out: Tensor, x: Tensor, first: int = 0, second: int = -1) -> str:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return t.add("Transpose", x, perm=order)


_ONLY_READ_A_SHAPE = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "full", "empty")),
}
_SAME_VALUES = ("alias", "clone", "detach", "_to_copy", "view", "_unsafe_view", "squeeze", "unsqueeze")
_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("abs", "neg", "exp", "log", "sqrt", "erf", "sign", "sin", "cos", "tanh")},
    **{name: name.capitalize() for name in ("relu", "sigmoid", "reciprocal", "floor", "mul", "div", "pow")},
    "maximum": "Max",
    "minimum": "Min",
    "mm": "MatMul",
    "bmm": "MatMul",
    **{f"{kind}_{name}": name.capitalize() for kind in ("logical", "bitwise") for name in ("and", "or", "not")},
}
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin", "any": "ReduceMax"}

_RULES: dict[str, Rule] = {
    **dict.fromkeys(_SAME_VALUES, _reshape),
    **{name: _elementwise(operator) for name, operator in _ELEMENTWISE.items()},
    **{name: _comparison(operator) for name, operator in _COMPARISONS.items()},
    **{name: _reduction(operator) for name, operator in _REDUCTIONS.items()},
    "add": partial(_sum_or_difference, "Add"),
    "sub": partial(_sum_or_difference, "Sub"),
    "isnan": lambda t, out, x: t.add("IsNaN", x),
    "clamp": _clamp,
    "where": _where,
    "_softmax": lambda t, out, x, dim, _: t.add("Softmax", x, axis=dim),
    "_log_softmax": lambda t, out, x, dim, _: t.add("LogSoftmax", x, axis=dim),
    "argmax": lambda t, out, x, dim, keepdim=False: t.add("ArgMax", x, axis=dim, keepdims=keepdim),
    "permute": lambda t, out, x, order: t.add("Transpose", x, perm=[axis % x.ndim for axis in order]),
    "transpose": _transposed,
    "t": _transposed,
    "expand": lambda t, out, x, *_, **__: t.add("Expand", x, out.shape),
    "copy": lambda t, out, _, new, *__: t.add("Expand", t.name(new, out.dtype), out.shape),
    "select": _take,
    "index_select": _take,
    "index": _index,
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduction="add"),
    "cat": _concatenate,
    "constant_pad_nd": _pad,
    "replication_pad2d": partial(_pad, mode="edge"),
    "reflection_pad2d": partial(_pad, mode="reflect"),
    "convolution": _convolution,
    "avg_pool2d": _average_pool,
    "max_pool2d_with_indices": _max_pool,
    "upsample_bilinear2d": _bilinear,
    "_embedding_bag_forward_only": _sums_of_bags,
}


def _split(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    return [x.narrow(dim, end - size, size) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    dim, positions = dim % x.ndim, torch.arange(x.shape[dim]).unfold(0, size, step)
    return x.index_select(dim, positions.flatten()).unflatten(dim, positions.shape).movedim(dim + 1, -1)


def _flip(x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims:
        x = x.index_select(dim, torch.arange(x.shape[dim]).flip(0))
    return x


def _layer_norm(x: Tensor, shape: list[int], gain: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    centred = x - (mean := x.mean(axes, keepdim=True))
    y = centred * (scale := ((centred * centred).mean(axes, keepdim=True) + eps).rsqrt())
    return y * (1 if gain is None else gain) + (0 if bias is None else bias), mean, scale


def _batch_norm(x: Tensor, gain: Any, bias: Any, mean: Tensor, variance: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    scale = (1 if gain is None else gain) / (variance + rest[-1]).sqrt()
    y = (x.movedim(1, -1) - mean) * scale + (0 if bias is None else bias)
    return y.movedim(-1, 1), mean, variance


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2
    return x * (1 + (x / math.sqrt(2)).erf()) / 2


def _select_scatter(x: Tensor, new: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return x.slice_scatter(new.unsqueeze(dim), dim, index, index + 1)


# Torch counts these among its simplest operations, and so does not decompose them.
_SIMPLER: dict[str, Rule] = {
    "linalg_vector_norm": lambda x, power=2, dim=None, keepdim=False: (
        (x.abs() ** power).sum(dim, keepdim) ** (1 / power)
    ),
    "ne": lambda left, right: ~(left == right),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "log10": lambda x: x.log() / math.log(10),
    "log1p": lambda x: (1 + x).log(),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, slope * x),
    "gelu": _gelu,
    "addmm": lambda bias, left, right, beta=1, alpha=1: torch.add(beta * bias, left @ right, alpha=alpha),
    "embedding": lambda table, indices, *_: table[indices],
    "split_with_sizes": _split,
    "select_scatter": _select_scatter,
    "unfold": _unfold,
    "flip": _flip,
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
    "convolution_backward": _contraction,
}
