"""Walks an ONNX graph: folds what is constant, and converts the rest."""

import re
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.inliner import inline_local_functions

from dpuflow.errors import InputError
from dpuflow.graph import Graph, GraphBuilder, Tensor
from dpuflow.importers.onnx.batches import MAX_BATCH, batch_refusal, fixed_batch, require_same_outputs
from dpuflow.importers.onnx.broadcasts import without_needless_repeats
from dpuflow.importers.onnx.inputs import declare_input, picture_inputs
from dpuflow.importers.onnx.layer import Layer, Unsupported, Value, require_within_limit
from dpuflow.importers.onnx.layout import NHWC, View, plain
from dpuflow.importers.onnx.operators import CONVERTERS, REASONS
from dpuflow.importers.onnx.outputs import with_output_names
from dpuflow.importers.onnx.shuffles import with_plain_shuffles

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
MALFORMED = (ValueError, IndexError, KeyError, TypeError, ArithmeticError, MemoryError)


def convert(model: onnx.ModelProto, name: str, size: tuple[int, int] | None) -> Graph:
    opset = max((each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), default=0)
    if opset < OLDEST_OPSET:
        raise InputError(f"{name}: has opset {opset}; export it again with opset {OLDEST_OPSET} or later")
    source = (inline_local_functions(model) if model.functions else model).graph
    outputs = list(dict.fromkeys(output.name for output in source.output))
    if (batch := fixed_batch(source)) > MAX_BATCH:
        raise InputError(f"{name}: {batch_refusal(batch)}")
    walk = _Walk(GraphBuilder(name, outputs), opset, batch)
    inputs = {each.name: declare_input(walk.builder, each, size) for each in picture_inputs(source)}
    walk.values.update(inputs)
    try:
        walk.run(source)
    except InputError as error:
        if batch == 1:
            raise
        raise InputError(f"{error}. The model {batch_refusal(batch)}") from error
    graph = walk.builder.finish(*map(walk.output, outputs))
    graph = without_needless_repeats(with_plain_shuffles(graph))
    if not graph.inputs:
        raise InputError(f"{name}: none of its outputs depends on an input")
    graph = with_output_names(graph, outputs)
    if batch > 1:
        require_same_outputs(model, graph, inputs, batch)
    return graph


class _Walk:
    def __init__(self, builder: GraphBuilder, opset: int, batch: int) -> None:
        self.builder, self.opset, self.batch = builder, opset, batch
        self.values: dict[str, Value] = {}

    def run(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = _array(tensor)
            except MALFORMED as error:
                raise InputError(f"{self.builder.name}: the tensor '{tensor.name}' is damaged") from error
        for node in needed_nodes(graph):
            where = f"{self.builder.name}: layer '{_origin(node)}' ({node.op_type})"
            try:
                self.values.update(zip(node.output, self._results(node), strict=False))
            except Unsupported as error:
                raise InputError(f"{where} {error}") from error
            except MALFORMED as error:
                raise InputError(f"{where} has operands or attributes that do not fit: {error}") from error

    def output(self, name: str) -> Tensor:
        if name not in self.values:
            raise InputError(f"{self.builder.name}: cannot compute the output '{name}'")
        value = self.values[name]
        layer = Layer(self.builder, name, name, "output", self.opset, [], {}, 1)
        if isinstance(value, View):
            makers = (node.origin for node in self.builder.nodes if node.output is value.tensor)
            layer.origin = next(makers, name)
        if value.ndim == 4:
            return layer.stored(value, NHWC)
        return layer.stored(value, plain(value.ndim), value.shape or (1,))

    def _results(self, node: onnx.NodeProto) -> Iterable[Value]:
        if node.domain not in STANDARD_DOMAINS:
            raise Unsupported(f"is a custom operator of {node.domain}; export it as standard ONNX operators")
        if missing := [name for name in node.input if name and name not in self.values]:
            raise Unsupported(f"reads '{missing[0]}', which dpuflow cannot compute from the layers before it")
        inputs = [self.values[name] if name else None for name in node.input]
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            return [attributes["value"]]
        known = not any(isinstance(value, View) for value in inputs)
        if known and node.op_type == "If":
            branch = attributes["then_branch" if inputs[0] else "else_branch"]
            self.run(branch)
            return [self.values[output.name] for output in branch.output]
        if known and not any(attribute.HasField("g") for attribute in node.attribute):
            return _folded(node, inputs, self.opset)
        if node.op_type not in CONVERTERS:
            raise Unsupported(REASONS.get(node.op_type, "is an operator that dpuflow cannot run"))
        name, count = node.output[0], len(node.output)
        layer = Layer(
            self.builder, _origin(node), name, node.op_type, self.opset, inputs, attributes, count, self.batch
        )
        results = CONVERTERS[node.op_type](layer)
        return [results] if isinstance(results, View | np.ndarray) else results


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, kept = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(_reads(node))
            kept.append(node)
    return kept[::-1]


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each))]


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:  # onnx would look in the working directory
        raise ValueError("its external data was not loaded")
    return numpy_helper.to_array(tensor)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.SparseTensorProto):
        raise Unsupported("holds a sparse tensor, and dpuflow reads dense ones")
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _folded(node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Value]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and many models do without

    if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        raise Unsupported("draws random numbers; call model.eval() before exporting")
    if (values := _values_asked_for(node.op_type, inputs)) > 0:
        require_within_limit((values,))
    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    reads, makes = ([*map(helper.make_empty_tensor_value_info, side)] for side in (feeds, node.output))
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", reads, makes), opsets={"": opset})
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except RuntimeError as error:
        raise Unsupported(f"has constant inputs, but cannot be computed: {str(error)[:200]}") from error


def _values_asked_for(kind: str, inputs: list[Any]) -> int:
    """By the operators with which a few bytes of a file can ask for any amount of memory."""
    match kind:
        case "ConstantOfShape":
            return prod(inputs[0].tolist())
        case "Expand":
            return prod(np.broadcast_shapes(inputs[0].shape, tuple(inputs[1].tolist())))
        case "Tile":
            return inputs[0].size * prod(inputs[1].tolist())
        case "Range":
            return int((inputs[1].item() - inputs[0].item()) / inputs[2].item())
    return 0


def _origin(node: onnx.NodeProto) -> str:
    """The PyTorch module's path where the exporter noted it, else the best name that the file has."""
    for entry in node.metadata_props:
        scopes = [scope for scope in re.findall("'(.*?)'", entry.value) if scope]
        if scopes and entry.key == "pkg.torch.onnx.name_scopes":  # the modules, and last the operator
            return scopes[-2:][0]
    owners = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
    return node.name or next(owners, node.output[0])
