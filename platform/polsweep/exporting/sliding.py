"""Applies a function of a small square window to an image of any size, inside an ONNX graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper
from torch import Tensor

from polsweep.exporting.graph import Graph
from polsweep.exporting.operators import translate


@dataclass(frozen=True)
class Windows:
    """Square outputs of a `side` start a `stride` apart, the first of them `lead` pixels before the image.

    Each is computed from a window that reaches `margin` pixels farther up and left. Beyond the image, a window holds
    the image's reflection if it is `reflected`, and else NaN.
    """

    side: int
    stride: int
    lead: int = 0
    margin: int = 0
    reflected: bool = True


def slide(graph: Graph, image: str, function: Callable[[Tensor], Tensor], example: Tensor, windows: Windows) -> str:
    """Return the name of the float32 (K, H, W) sum of the function's outputs over the (P, H, W) `image`.

    The function maps a real (P, size, size) window, such as `example`, to (K, side, side).
    """
    size, stride = example.shape[1], windows.stride
    shape = graph.add("Shape", image, start=1)
    counts = graph.add("Div", graph.add("Add", shape, windows.lead + stride - 1), stride)
    spanned = graph.add("Mul", graph.add("Sub", counts, 1), stride)
    padded = _padded(graph, image, shape, windows.lead + windows.margin, graph.add("Add", spanned, size), windows)

    body = Graph(graph)
    step, condition, across = body.new_name(), body.new_name(), graph.add("Gather", counts, [1])
    corner = body.add("Concat", body.add("Div", step, across), body.add("Mod", step, across), axis=0)
    corner = body.add("Mul", corner, stride)
    window = body.add("Slice", padded, corner, body.add("Add", corner, size), [1, 2])
    # A fixed shape lets a runtime plan the window's memory once.
    output, _ = translate(body, function, example, body.add("Reshape", window, example.shape))
    typed = helper.make_tensor_value_info
    inputs = [typed(step, TensorProto.INT64, []), typed(condition, TensorProto.BOOL, [])]
    outputs = [typed(body.add("Identity", condition), TensorProto.BOOL, [])]
    outputs.append(typed(body.add("Reshape", output, [-1]), TensorProto.FLOAT, [None]))
    steps = graph.add("ReduceProd", counts, keepdims=0)
    each = graph.add("Loop", steps, np.array(True), body=helper.make_graph(body.nodes, "window", inputs, outputs))

    columns = graph.add("Unsqueeze", graph.add("Transpose", each), [0])
    sums = graph.add(
        "Col2Im", columns, graph.add("Add", spanned, windows.side), [windows.side] * 2, strides=[stride] * 2
    )
    inner = graph.add("Slice", sums, [windows.lead] * 2, graph.add("Add", shape, windows.lead), [2, 3])
    return graph.add("Squeeze", inner, [0])


def _padded(graph: Graph, image: str, shape: str, before: int, padded_shape: str, windows: Windows) -> str:
    if not windows.reflected:
        after = graph.add("Sub", graph.add("Sub", padded_shape, shape), before)
        return graph.add("Pad", image, graph.add("Concat", [before] * 2, after, axis=0), np.float32(np.nan), [1, 2])
    # ONNX's own padding reflects only once, which a small image would not survive. This is `patches.reflect`.
    for axis in (0, 1):
        length, end = (
            graph.add("Gather", shape, axis),
            graph.add("Sub", graph.add("Gather", padded_shape, axis), before),
        )
        period = graph.add("Max", graph.add("Sub", graph.add("Add", length, length), 2), 1)
        folded = graph.add("Mod", graph.add("Range", -before, end, 1), period)
        image = graph.add("Gather", image, graph.add("Min", folded, graph.add("Sub", period, folded)), axis=axis + 1)
    return image
