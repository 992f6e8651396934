"""Commands: runs of instructions for one queue, with every address in the banks decided."""

from dataclasses import dataclass
from typing import NamedTuple

from dpuflow.dpu.compiler.ddr import View
from dpuflow.dpu.compiler.layers import Layer, Table
from dpuflow.dpu.compiler.scheduling.tasks import Block
from dpuflow.dpu.isa import Queue


class Place(NamedTuple):
    block: Block
    group: int
    address: int


class Transfer(NamedTuple):
    """The view's first channel goes with `word`."""

    place: Place
    rows: range
    columns: range
    word: int
    view: View


class TableLoad(NamedTuple):
    table: Table
    address: int


class Compute(NamedTuple):
    layer: Layer
    rows: range
    columns: range
    inputs: tuple[tuple[Place, ...], ...]
    output: Place
    tables: tuple[int, ...]


Work = Transfer | TableLoad | Compute


@dataclass(eq=False, slots=True)
class Command:
    """One without a queue is a fence, which only stands for all that it comes after."""

    queue: Queue | None
    after: list["Command"]
    work: Work | None = None
    cycles: int = 0
    origin: str = ""
    moment: float = 0.0
    """Roughly when it ends, as known while memory is being given out."""
