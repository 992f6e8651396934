"""The network as the DPU's units see it: layers that read and write whole words of buffers."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, reduce
from typing import ClassVar, NamedTuple, Self

from dpuflow.dpu.compiler.ddr import Storage, View
from dpuflow.dpu.compiler.ranges import hull, overlap, shifted
from dpuflow.dpu.isa import Queue
from dpuflow.dpu.target import Target
from dpuflow.graph import Tensor


@dataclass(frozen=True, eq=False)
class Buffer:
    """A feature map as it lies in the banks. Lanes without a channel hold any defined value."""

    height: int
    width: int
    words: int
    rows_per_bank: int = 1


class Operand(NamedTuple):
    buffer: Buffer
    words: range

    @classmethod
    def whole(cls, buffer: Buffer) -> "Operand":
        return cls(buffer, range(buffer.words))


class Walk(NamedTuple):
    """How a window moves along one axis. Padding after the input follows from the output's size."""

    kernel: int = 1
    stride: int = 1
    pad: int = 0
    phases: int = 1
    """The outputs that share one position of the window, each with weights of its own."""

    def under(self, outputs: range) -> range:
        """The inputs that these outputs read, padding included."""
        first, last = outputs.start // self.phases, (outputs.stop - 1) // self.phases
        return range(first * self.stride - self.pad, last * self.stride - self.pad + self.kernel)

    def reads(self, outputs: range, size: int) -> range:
        under = self.under(outputs)
        return range(max(under.start, 0), min(under.stop, size))


class Bank(Enum):
    CONV_WEIGHTS = auto()
    ALU_WEIGHTS = auto()
    BIAS = auto()


@dataclass(frozen=True, eq=False)
class Table:
    """Parameters that are loaded together. Row r of the view goes to the r-th bank of its kind."""

    bank: Bank
    view: View
    words: int


class Entry(NamedTuple):
    """Where in a table the parameters of a layer's first output word are, and the step to the next word's."""

    table: Table
    offset: int = 0
    step: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    queue: ClassVar[Queue]

    origin: str
    output: Operand
    inputs: tuple[Operand, ...] = ()
    stage: int | None = None
    """From 1 up. A stage is never parted. A layer without one runs wherever its output is wanted."""
    rows: Walk = field(default_factory=Walk)
    columns: Walk = field(default_factory=Walk)
    parameters: tuple[Entry, ...] = ()
    """The weights, then the bias."""
    fields: Mapping[str, int] = field(default_factory=dict)
    """The instruction fields that set its arithmetic."""

    @property
    def steps(self) -> int:
        """The cycles for one column of as many rows as an instruction makes."""
        return len(self.output.words) * self.rows.kernel * self.columns.kernel * len(self.inputs)

    def part(self, words: range) -> Self:
        """The layer that makes only these words of the output."""
        skipped = words.start - self.output.words.start
        return replace(
            self,
            output=Operand(self.output.buffer, words),
            inputs=self._inputs_for(shifted(words, -self.output.words.start)),
            parameters=tuple(e._replace(offset=e.offset + skipped * e.step) for e in self.parameters),
        )

    def _inputs_for(self, words: range) -> tuple[Operand, ...]:
        return tuple(Operand(buffer, shifted(words, own.start)) for buffer, own in self.inputs)


class Conv(Layer):
    """Reads every word of its buffer, for each word that it makes."""

    queue = Queue.CONV

    @property
    def steps(self) -> int:
        return super().steps * len(self.inputs[0].words)

    def _inputs_for(self, words: range) -> tuple[Operand, ...]:
        return self.inputs


class Alu(Layer):
    queue = Queue.MISC


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Layer):
    queue = Queue.MISC

    shifts: tuple[int, ...] = (0,)


class Copy(Elementwise):
    """Becomes a LOAD if its source is not on the chip when it runs."""


class Move(NamedTuple):
    """Part of an output row, and where in the input it starts."""

    row: int
    columns: range
    source_row: int
    source_column: int
    zero: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Rearrange(Layer):
    queue = Queue.MISC

    moves: tuple[Move, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Load(Layer):
    queue = Queue.LOAD

    view: View


@dataclass(frozen=True, eq=False, kw_only=True)
class Store(Layer):
    """It writes no bank: `output` repeats its input, to give its size."""

    queue = Queue.SAVE

    view: View


@dataclass(frozen=True, eq=False)
class Network:
    """Each layer comes after those whose results it reads."""

    target: Target
    layers: tuple[Layer, ...]
    inputs: Mapping[Tensor, Storage]
    outputs: Mapping[Tensor, Storage]

    @cached_property
    def writers(self) -> Mapping[Buffer, list[Layer]]:
        writers = defaultdict(list)
        for layer in self.layers:
            if not isinstance(layer, Store):
                writers[layer.output.buffer].append(layer)
        return writers

    @cached_property
    def sources(self) -> Mapping[Layer, list[Layer]]:
        """The layers whose words a layer reads."""
        return {layer: self.writers_of(*layer.inputs) for layer in self.layers}

    def writers_of(self, *operands: Operand) -> list[Layer]:
        found = (
            w for buffer, words in operands for w in self.writers[buffer] if overlap(w.output.words, words)
        )
        return list(dict.fromkeys(found))

    @cached_property
    def stores(self) -> Mapping[Layer, list[Layer]]:
        """The layers whose results a layer takes from DDR."""
        into = defaultdict(list)
        for layer in self.layers:
            if isinstance(layer, Store):
                into[layer.view.storage].append(layer)
        found: dict[Layer, list[Layer]] = {}
        for layer in self.layers:
            views = [layer.view] if isinstance(layer, Load) else [e.table.view for e in layer.parameters]
            found[layer] = [store for view in views for store in into.get(view.storage, ())]
        return found

    @cached_property
    def stages(self) -> list[list[Layer]]:
        by_number = defaultdict(list)
        for layer in self.layers:
            if layer.stage is not None:
                by_number[layer.stage].append(layer)
        return [by_number[number] for number in sorted(by_number)]

    @cached_property
    def position(self) -> Mapping[Layer, int]:
        return {layer: index for index, layer in enumerate(self.layers)}

    @cached_property
    def last_use(self) -> Mapping[Layer, int]:
        """The last stage that reads each layer's result, or 0."""
        last = dict.fromkeys(self.layers, 0)
        for layer in reversed(self.layers):
            for source in self.sources[layer]:
                last[source] = max(last[source], layer.stage or last[layer])
        return last

    @cached_property
    def written(self) -> Mapping[Buffer, range]:
        """The words of each buffer that are in use."""
        return {
            buffer: reduce(hull, (w.output.words for w in writers))
            for buffer, writers in self.writers.items()
        }
