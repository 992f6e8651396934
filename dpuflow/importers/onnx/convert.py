"""Walks an ONNX graph: folds what is constant, and converts the rest."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.inliner import inline_local_functions

from dpuflow.errors import InputError
from dpuflow.graph import Graph, GraphBuilder, Tensor, ops
from dpuflow.importers.onnx.broadcasts import without_needless_repeats
from dpuflow.importers.onnx.inputs import declare_input
from dpuflow.importers.onnx.layer import Layer, Unsupported, Value
from dpuflow.importers.onnx.layout import NHWC, View, plain
from dpuflow.importers.onnx.operators import CONVERTERS, REASONS
from dpuflow.importers.onnx.shuffles import with_plain_shuffles

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
MALFORMED = (ValueError, IndexError, KeyError, TypeError, ZeroDivisionError, MemoryError)


def convert(model: onnx.ModelProto, name: str, size: tuple[int, int] | None) -> Graph:
    opset = max((each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), default=0)
    if opset < OLDEST_OPSET:
        raise InputError(f"{name}: has opset {opset}; export it again with opset {OLDEST_OPSET} or later")
    source = (inline_local_functions(model) if model.functions else model).graph
    outputs = list(dict.fromkeys(output.name for output in source.output))
    walk = _Walk(GraphBuilder(name, outputs), opset)
    stored = {tensor.name for tensor in source.initializer}
    for declared in source.input:
        if declared.name not in stored:
            walk.values[declared.name] = declare_input(walk.builder, declared, size)
    walk.run(source)
    graph = walk.builder.finish(*map(walk.output, outputs))
    graph = without_needless_repeats(with_plain_shuffles(graph))
    if not graph.inputs:
        raise InputError(f"{name}: none of its outputs depends on an input")
    return _with_output_names(graph, outputs)


class _Walk:
    def __init__(self, builder: GraphBuilder, opset: int) -> None:
        self.builder, self.opset = builder, opset
        self.values: dict[str, Value] = {}

    def run(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = _array(tensor)
            except MALFORMED as error:
                raise InputError(f"{self.builder.name}: the tensor '{tensor.name}' is damaged") from error
        for node in _needed(graph):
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
        layer = Layer(self.builder, _origin(node), name, node.op_type, self.opset, inputs, attributes, count)
        results = CONVERTERS[node.op_type](layer)
        return [results] if isinstance(results, View | np.ndarray) else results


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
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
    feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
    reads, makes = ([*map(helper.make_empty_tensor_value_info, side)] for side in (feeds, node.output))
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", reads, makes), opsets={"": opset})
        return [np.asarray(result) for result in evaluator.run(None, feeds)]
    except RuntimeError as error:
        raise Unsupported(f"has constant inputs, but cannot be computed: {str(error)[:200]}") from error


def _origin(node: onnx.NodeProto) -> str:
    """The PyTorch module's path where the exporter noted it, else the best name that the file has."""
    for entry in node.metadata_props:
        scopes = [scope for scope in re.findall("'(.*?)'", entry.value) if scope]
        if scopes and entry.key == "pkg.torch.onnx.name_scopes":  # the modules, and last the operator
            return scopes[-2:][0]
    owners = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
    return node.name or next(owners, node.output[0])


def _with_output_names(graph: Graph, names: list[str]) -> Graph:
    renamed: dict[str, str] = {}
    builder = GraphBuilder(graph.name)
    for ours, theirs in zip(graph.outputs, names, strict=True):
        if ours in renamed or ours not in graph.producers:
            builder.add(ops.Unary(ops.Function.IDENTITY), graph.tensors[ours], origin=theirs)
        else:
            renamed[ours] = theirs
    nodes = tuple(
        replace(
            node,
            inputs=tuple(renamed.get(name, name) for name in node.inputs),
            output=replace(node.output, name=renamed.get(node.name, node.name)),
        )
        for node in (*graph.nodes, *builder.nodes)
    )
    return replace(graph, nodes=nodes, outputs=tuple(names))
