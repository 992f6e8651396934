"""How a Program lies in a DPU subgraph's attributes."""

from math import prod
from pathlib import Path

from dpuflow.dpu.program import Port, Program, Segment, SegmentKind
from dpuflow.dpu.target import Target
from dpuflow.errors import InputError
from dpuflow.graph import Tensor, ops
from dpuflow.xmodel.file import Subgraph, XirOp, reading

_SEGMENTS = {f"REG_{number}": number for number in range(8)}


def read_programs(path: Path | str) -> list[Program]:
    """One for each DPU subgraph, in running order."""
    with reading(path) as model:
        if not model.is_compiled:
            raise ValueError("it holds no machine code. Compile it first, with `dpuflow compile`")
        return [_program(subgraph) for subgraph in model.dpu_subgraphs]


def _program(subgraph: Subgraph) -> Program:
    try:
        target = Target(subgraph.attrs.get("dpu_fingerprint", int))
    except InputError as error:
        raise ValueError(error) from error
    inputs = tuple(_port(op.source().tensor, op) for op in subgraph.of_type("upload"))
    outputs = tuple(_port(op.tensor, op.source()) for op in subgraph.of_type("download"))
    segments = _segments(subgraph, {port.segment for port in inputs + outputs})
    for port in inputs + outputs:
        _check_inside(port, segments)
    return Program(subgraph.name, target, subgraph.attrs.get("mc_code", bytes), segments, inputs, outputs)


def segment_data(subgraph: Subgraph, segment: int) -> bytes:
    return subgraph.attrs.get("reg_id_to_parameter_value", dict, {}).get(f"REG_{segment}", b"")


def _segments(subgraph: Subgraph, with_ports: set[int]) -> dict[int, Segment]:
    kinds = subgraph.attrs.get("reg_id_to_context_type", dict)
    segments = {}
    for key, size in sorted(subgraph.attrs.get("reg_id_to_size", dict).items()):
        if key not in _SEGMENTS or key not in kinds or not isinstance(size, int) or size < 0:
            raise ValueError(f"subgraph '{subgraph.name}' has no valid segment '{key}'")
        number = _SEGMENTS[key]
        if kinds[key] == SegmentKind.CONST:
            segments[number] = Segment(SegmentKind.CONST, size, segment_data(subgraph, number))
        else:
            kind = SegmentKind.INTERFACE if number in with_ports else SegmentKind.WORKSPACE
            segments[number] = Segment(kind, size)
    return segments


def dense_strides(shape: ops.Shape) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _port(tensor: Tensor, placed: XirOp) -> Port:
    """The tensor outside the subgraph has the name, and the one inside has the address."""
    dense = dense_strides(tensor.shape)
    strides = placed.tensor_attrs.get("stride", tuple, dense)
    if len(strides) != len(dense):
        raise ValueError(f"'{tensor.name}' has {len(dense)} axes and {len(strides)} strides")
    is_dense = all(size == 1 or a == b for size, a, b in zip(tensor.shape, strides, dense, strict=True))
    segment, address = (placed.tensor_attrs.get(name, int) for name in ("reg_id", "ddr_addr"))
    return Port(tensor, segment, address, None if is_dense else strides)


def _check_inside(port: Port, segments: dict[int, Segment]) -> None:
    strides = port.strides or dense_strides(port.tensor.shape)
    last = port.address + sum(
        (size - 1) * step for size, step in zip(port.tensor.shape, strides, strict=True)
    )
    if port.segment not in segments or min(port.address, *strides) < 0 or last >= segments[port.segment].size:
        raise ValueError(f"'{port.tensor.name}' lies outside its segment")
