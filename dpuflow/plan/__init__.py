"""Makes the plan that the runtime interprets: pre-process, engine calls and host operators, decode."""

import io
from collections.abc import Sequence
from dataclasses import asdict, fields
from math import isfinite
from typing import Any, NamedTuple, Protocol

import numpy as np
from dpuflow_remote.plan import ARRAYS_FILE, PLAN_VERSION, Arrays, Step

from dpuflow.errors import InputError
from dpuflow.graph import Graph, Node, Tensor, ops
from dpuflow.heads import box_layout, check_head, head_outputs
from dpuflow.model import ClassifierHead, Head, Model, Preprocessing, RawHead

XMODEL_FILE = "model.xmodel"


class Part(Protocol):
    @property
    def graph(self) -> Graph: ...
    @property
    def on_dpu(self) -> bool: ...


class Plan(NamedTuple):
    document: dict[str, Any]
    """For the manifest."""
    arrays: Arrays

    @property
    def files(self) -> dict[str, bytes]:
        """What must lie beside the manifest."""
        if not self.arrays:
            return {}
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **self.arrays)
        return {ARRAYS_FILE: content.getvalue()}


def check_model(model: Model) -> tuple[Preprocessing, Head]:
    """Gives the pre-processing and the head, or raises InputError if they do not fit the graph."""
    graph, preprocessing, head = model.graph, model.preprocessing, model.head
    if preprocessing is None or head is None:
        raise InputError(f"{graph.name}: needs a recipe that gives its pre-processing and its head")
    channels = 1 if preprocessing.channels == "grey" else 3
    shapes = [tensor.shape for tensor in graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][3] != channels:
        raise InputError(
            f"{graph.name}: {preprocessing.channels} pre-processing makes one picture of {channels} "
            f"channels, and the network takes {', '.join(map(str, shapes))}, channels last"
        )
    if not {len(preprocessing.mean), len(preprocessing.std)} <= {1, channels}:
        raise InputError(f"{graph.name}: mean and std each need one value, or one for each channel")
    check_head(head, graph)
    if not isinstance(head, RawHead) and model.classes and len(model.classes) != head.classes:
        raise InputError(f"{graph.name}: has {head.classes} classes, and {len(model.classes)} class names")
    return preprocessing, head


def make_plan(model: Model, parts: Sequence[Part]) -> Plan:
    """For a DPU. `parts` are the model's graph once it is quantized, in running order."""
    steps, arrays = [], dict[str, np.ndarray]()
    tensors = dict(model.graph.tensors)
    for part in parts:
        tensors |= part.graph.tensors
        if part.on_dpu:
            steps.append(_engine_step("dpu", XMODEL_FILE, part.graph))
        else:
            steps += [host_step(node, arrays) for node in part.graph.nodes]
    return Plan(_document(model, steps, tensors), arrays)


def make_onnx_plan(model: Model, file: str, engine: str = "onnx", **settings: object) -> Plan:
    """For the whole network in one ONNX file, with float inputs and outputs. `settings` are the engine's."""
    step = _engine_step(engine, file, model.graph) | settings
    return Plan(_document(model, [step], model.graph.tensors), {})


def host_step(node: Node, arrays: Arrays) -> Step:
    """Adds to `arrays` the attributes that JSON cannot hold."""
    attributes, stored = {}, {}
    for field in fields(node.op):
        value = getattr(node.op, field.name)
        if isinstance(value, ops.Parameter):
            value = value.real()
        if isinstance(value, np.ndarray) or (isinstance(value, float) and not isfinite(value)):
            stored[field.name] = f"array{len(arrays)}"
            arrays[stored[field.name]] = np.asarray(value, np.float32)
        else:
            attributes[field.name] = np.asarray(value).tolist()
    return {
        "step": "host",
        "op": type(node.op).__name__,
        "layer": node.origin,
        "inputs": list(node.inputs),
        "output": node.name,
        "attributes": attributes,
        "arrays": stored,
    }


def _engine_step(engine: str, file: str, graph: Graph) -> Step:
    inputs = [tensor.name for tensor in graph.inputs]
    return {
        "step": "engine",
        "engine": engine,
        "file": file,
        "inputs": inputs,
        "outputs": list(graph.outputs),
    }


def _decode_step(head: Head, graph: Graph) -> Step:
    step = {"step": "decode", "inputs": [tensor.name for tensor in head_outputs(head, graph)]}
    if isinstance(head, RawHead):
        return step | {"kind": "raw"}
    if isinstance(head, ClassifierHead):
        return {**step, "kind": "classes", "softmax": head.logits}
    _, height, width, _ = graph.inputs[0].shape
    return {**step, "kind": "boxes", "size": [width, height], **asdict(box_layout(head, graph))}


def _document(model: Model, network: list[Step], tensors: dict[str, Tensor]) -> dict[str, Any]:
    preprocessing, head = check_model(model)
    picture = {"step": "preprocess", "output": model.graph.inputs[0].name}
    steps = [picture | preprocessing.model_dump(mode="json"), *network, _decode_step(head, model.graph)]
    names = [name for step in steps[:-1] for name in step.get("outputs") or [step["output"]]]
    numbered = [] if isinstance(head, RawHead) else [str(label) for label in range(head.classes)]
    return {
        "version": PLAN_VERSION,
        "classes": list(model.classes or numbered),
        "tensors": {
            name: {"shape": [int(size) for size in tensors[name].shape], "fix_point": tensors[name].fix_point}
            for name in names
        },
        "steps": steps,
    }
