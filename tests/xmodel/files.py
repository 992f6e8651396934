"""AMD's files, and ways to compare and to damage them."""

from dataclasses import fields

import numpy as np

from dpuflow.graph import ops
from dpuflow.xmodel.schema import ModelMessage
from tests import needs


def vendor(name, kind="compiled"):
    return needs.data(f"xmodels/{name}/{kind}.xmodel")


def golden(name):
    return np.load(needs.data(f"xmodels/{name}/golden.npz"))


def message(path):
    return ModelMessage.FromString(path.read_bytes())


def edited(source, destination, edit):
    model = message(source)
    edit(model)
    destination.write_bytes(model.SerializeToString())
    return destination


def first(model, op_type):
    return next(op for op in model.ops if op.type == op_type)


def dpu_attrs(model):
    return next(child.attrs for child in model.root.children if child.attrs["device"].text == "DPU")


def _plain(value):
    if isinstance(value, ops.Parameter):
        return value.fix_point, _plain(value.values)
    return (value.shape, value.dtype.str, value.tobytes()) if isinstance(value, np.ndarray) else value


def described(graph):
    """All that a graph says but the order of its nodes and the names of its constants."""

    def operator(op):
        return type(op).__name__, [_plain(getattr(op, field.name)) for field in fields(op)]

    constants = {node.name: operator(node.op) for node in graph.nodes if isinstance(node.op, ops.Const)}
    nodes = {
        node.output: (
            operator(node.op),
            [constants.get(name, name) for name in node.inputs],
            node.origin,
            node.host_reason,
        )
        for node in graph.nodes
        if node.name not in constants
    }
    return graph.inputs, nodes, graph.outputs
