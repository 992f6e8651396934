"""Machine code with the memory that it runs on: what a compiler makes and the simulator takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dpuflow.dpu.target import Target
from dpuflow.graph import Tensor


class SegmentKind(StrEnum):
    CONST = "CONST"
    WORKSPACE = "WORKSPACE"
    INTERFACE = "INTERFACE"


@dataclass(frozen=True)
class Segment:
    """One of the eight stretches of DDR that instructions address. Only a CONST one has `data`."""

    kind: SegmentKind
    size: int
    data: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Port:
    """Where an input or output lies. `strides` are bytes per axis; None means dense."""

    tensor: Tensor
    segment: int
    address: int
    strides: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Program:
    """One DPU subgraph."""

    name: str
    target: Target
    code: bytes = field(repr=False)
    segments: Mapping[int, Segment]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    origins: tuple[str, ...] = field(default=(), repr=False)
    """For each instruction, the user's layer that it works for. Empty where that is unknown."""
