"""What TensorRT needs of an ONNX file beyond what ONNX Runtime does."""

from typing import Any

import numpy as np
import onnx
from dpuflow_remote.engines.onnx import OnnxEngine
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from dpuflow.boards import PortableBoard
from dpuflow.build.portable.int8 import Int8
from dpuflow.errors import CheckFailed
from dpuflow.exporters.onnx.qdq import reach
from dpuflow.graph import Graph

_SINCE = {"GridSample": (8, 5)}
"""The operators of our export that TensorRT 8.2, the last for JetPack 4, lacks."""


def require_operators(exported: onnx.ModelProto, graph: Graph, board: PortableBoard) -> None:
    newest = board.profile.jetson and board.profile.jetson.newest_tensorrt
    for node in exported.graph.node:
        if newest and (needed := _SINCE.get(node.op_type, newest)) > newest:
            layer = graph.producers[node.name.rpartition("/")[0]].origin
            raise CheckFailed(
                f"{graph.name}: layer '{layer}' needs TensorRT {needed[0]}.{needed[1]} for {node.op_type}, "
                f"and {board.name} stops at {newest[0]}.{newest[1]}"
            )


def batched(exported: onnx.ModelProto, graph: Graph) -> tuple[onnx.ModelProto, bool]:
    """The model with a free batch axis and True, or as it was if two frames at once give other answers."""
    model = onnx.ModelProto()
    model.CopyFrom(exported)
    for edge in (*model.graph.input, *model.graph.output):
        for first in edge.type.tensor_type.shape.dim[:1]:
            first.dim_param = "batch"
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Reshape":
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            shape[:1] = -1
            constants[node.input[1]].raw_data = shape.tobytes()
    return (model, True) if _keeps_frames_apart(model, exported, graph) else (exported, False)


def _keeps_frames_apart(model: onnx.ModelProto, single: onnx.ModelProto, graph: Graph) -> bool:
    (tensor,), names = graph.inputs, list(dict.fromkeys(graph.outputs))
    if any(graph.tensors[name].shape[:1] != (1,) for name in names):
        return False
    frames = np.random.default_rng(0).random((2, *tensor.shape), np.float32)
    apart = OnnxEngine(single.SerializeToString(), names).run_batch([{tensor.name: own} for own in frames])
    try:
        together = OnnxEngine(model.SerializeToString(), names).run({tensor.name: frames[:, 0]})
    except (Fail, InvalidArgument, RuntimeException):
        return False
    expected = {name: np.concatenate([own[name] for own in apart]) for name in names}
    return all(
        together[name].shape == values.shape
        and np.allclose(together[name], values, 0, 1e-4 * np.abs(values).max())
        for name, values in expected.items()
    )


def implicit_int8(exported: onnx.ModelProto, int8: Int8) -> dict[str, Any]:
    """For TensorRT 7, which has no use for Q/DQ: it runs a layer in INT8 if its tensors have ranges.

    Whatever a float convolution touches gets none, unless an INT8 one reads it too.
    """
    ranged = set(int8.ranges) - {output.name for output in exported.graph.output}
    decoding = {output.name for output in exported.graph.output}
    for node in reversed(exported.graph.node):
        if node.op_type == "Conv" and node.name not in int8.layers:
            ranged -= {node.input[0], node.output[0]}
        elif node.op_type != "Conv" and node.output[0] in decoding:
            decoding.update(node.input)
    ranged = (ranged - decoding).union(*int8.layers.values())
    return {"ranges": {name: reach(*bounds) for name, bounds in int8.ranges.items() if name in ranged}}
