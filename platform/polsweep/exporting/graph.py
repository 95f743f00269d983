"""Builds ONNX graphs node by node."""

import hashlib
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18


class Graph:
    """A graph collects nodes. One that is the body of a loop shares the names and the constants of its `parent`."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = parent.constants if parent else {}
        self._numbers: count[int] = parent._numbers if parent else count()

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output.

        Each input is a value's name, None if it is left out, or a constant: an array, or whole numbers for int64.
        """
        names = [each if isinstance(each, str) else "" if each is None else self.constant(each) for each in inputs]
        output = output or self.new_name()
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, values: Any) -> str:
        """Return the name of a constant. Equal constants are stored once."""
        array = np.asarray(values) if isinstance(values, np.ndarray | np.generic) else np.array(values, np.int64)
        key = array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self.new_name())
        return self.constants[key].name
