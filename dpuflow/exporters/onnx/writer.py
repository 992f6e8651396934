"""Appends ONNX nodes, and remembers the order in which each tensor's axes lie.

The graph is NHWC and ONNX convolves NCHW. A tensor stays in the order that its producer left it in, and is
transposed only for a reader that needs another, so a network of convolutions holds no Transpose at all.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from dpuflow.graph import Graph, ops

Order = tuple[int, ...]
NCHW: Order = (0, 3, 1, 2)
# The oldest with a Softmax along any axis and with per-channel Q/DQ. TensorRT 8.0 reads it.
OPSET = 13


def plain(rank: int) -> Order:
    return tuple(range(rank))


class Value(NamedTuple):
    """An ONNX value that holds `tensor.transpose(order)`."""

    name: str
    order: Order

    def axis(self, tensor_axis: int) -> int:
        return self.order.index(tensor_axis % len(self.order))


class Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.model = onnx.ModelProto(producer_name="dpuflow")
        self.opset = OPSET
        self.stem = ""
        """What new names start with: the tensor that is being computed."""
        self._taken = set(graph.tensors)
        self._values: dict[str, list[Value]] = {}

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._unique(f"{self.stem}/{kind}")
        self.model.graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def floats(self, values: np.ndarray | Sequence[float] | float, role: str) -> str:
        return self._initializer(np.asarray(values, "<f4"), onnx.TensorProto.FLOAT, role)

    def integers(self, values: np.ndarray | Sequence[int], role: str) -> str:
        return self._initializer(np.asarray(values, "<i8"), onnx.TensorProto.INT64, role)

    def reshape(self, name: str, *shape: int) -> str:
        return self.node("Reshape", name, self.integers(shape, "shape"))

    def define(self, tensor: str, value: Value) -> None:
        self._values[tensor] = [value]

    def order_for(self, *tensors: str) -> Order:
        """The order that spares the largest of `tensors` a transpose."""
        rank = max(len(self.graph.tensors[name].shape) for name in tensors)
        computed = [name for name in tensors if name in self._values]
        fitting = [name for name in computed if len(self.graph.tensors[name].shape) == rank]
        if not fitting:
            return plain(rank)
        return self._values[max(fitting, key=lambda name: self.graph.tensors[name].size)][0].order

    def as_it_lies(self, tensor: str) -> Value:
        order = self.order_for(tensor)
        return Value(self.read(tensor, order), order)

    def read(self, tensor: str, order: Order) -> str:
        """The tensor with its axes in `order`. One of lower rank first gains leading axes."""
        shape = self.graph.tensors[tensor].shape
        widened = (1,) * (len(order) - len(shape)) + shape
        producer = self.graph.producers.get(tensor)
        if producer and isinstance(producer.op, ops.Const):
            return self.floats(producer.op.value.real().reshape(widened).transpose(order), "constant")
        known = self._values[tensor]
        for value in known:
            if value.order == order:
                return value.name
        if widened == shape:
            source = known[0]
        else:
            source = Value(self.reshape(self.read(tensor, plain(len(shape))), *widened), plain(len(order)))
        name = source.name
        if source.order != order:
            name = self.node("Transpose", name, perm=[source.axis(axis) for axis in order])
        known.append(Value(name, order))
        return name

    def _initializer(self, values: np.ndarray, kind: int, role: str) -> str:
        name = self._unique(f"{self.stem}/{role}")
        self.model.graph.initializer.add(
            name=name, data_type=kind, dims=values.shape, raw_data=values.tobytes()
        )
        return name

    def _unique(self, wanted: str) -> str:
        name, numbers = wanted, count(1)
        while name in self._taken:
            name = f"{wanted}_{next(numbers)}"
        self._taken.add(name)
        return name
