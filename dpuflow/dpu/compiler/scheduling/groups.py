"""A group: stages that run together, a tile of rows at a time, in one or more strips of columns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dpuflow.dpu import isa
from dpuflow.dpu.compiler.layers import Buffer, Conv, Copy, Layer, Network, Store
from dpuflow.dpu.compiler.ranges import covering, hull, shares
from dpuflow.dpu.target import BANK_DEPTH

SMALL_BUFFER_WORDS = 1400
"""A buffer of this size can wait on the chip, whole, from one group to the next."""

_LONGEST_ROW = isa.largest(isa.Opcode.CONV, "length")
_LONGEST_CONV_STEP = isa.largest(isa.Opcode.CONVINIT, "jump_read_endl")


class Cut(NamedTuple):
    """The plan for one group."""

    stages: range
    strips: int


def buffer_words(buffer: Buffer, tile_rows: int) -> int:
    """The depth of bank that all of it would take."""
    lines = -(-buffer.height // (tile_rows * buffer.rows_per_bank))
    return lines * buffer.rows_per_bank * buffer.width * buffer.words


@dataclass(frozen=True, eq=False)
class Group:
    network: Network
    cut: Cut

    @cached_property
    def staged(self) -> list[Layer]:
        return [layer for stage in self.cut.stages for layer in self.network.stages[stage]]

    @cached_property
    def layers(self) -> list[Layer]:
        """Its stages, with the copies and loads that feed them."""
        found, stack = set(self.staged), list(self.staged)
        while stack:
            fresh = [s for s in self.network.sources[stack.pop()] if s.stage is None and s not in found]
            found.update(fresh)
            stack += fresh
        return sorted(found, key=self.network.position.__getitem__)

    @cached_property
    def foreign(self) -> list[Layer]:
        """The layers of earlier groups that it reads."""
        own = set(self.layers)
        return list(
            dict.fromkeys(s for layer in self.layers for s in self.network.sources[layer] if s not in own)
        )

    @cached_property
    def wanted(self) -> list[Layer]:
        """The layers whose results leave it."""
        last = self.staged[-1].stage or 0
        return [
            layer for layer in self.staged if isinstance(layer, Store) or self.network.last_use[layer] > last
        ]

    @cached_property
    def words(self) -> Mapping[Buffer, range]:
        """The words of each buffer's pixels that have room on the chip."""
        words: dict[Buffer, range] = {}
        for layer in self.layers:
            for buffer, used in (*layer.inputs, layer.output):
                small = (
                    self.cut.strips == 1
                    and buffer_words(buffer, self.network.target.conv_rows) <= SMALL_BUFFER_WORDS
                )
                words[buffer] = self.network.written[buffer] if small else hull(words.get(buffer), used)
        return words

    @cached_property
    def strips(self) -> list["Strip"]:
        return [Strip(self, number) for number in range(self.cut.strips)]

    @property
    def widest(self) -> int:
        return max(layer.output.buffer.width for layer in self.wanted)


@dataclass(frozen=True, eq=False)
class Strip:
    group: Group
    number: int

    def share(self, buffer: Buffer) -> range:
        """The columns of a result that are this strip's to deliver."""
        return shares(range(buffer.width), self.group.cut.strips)[self.number]

    @cached_property
    def columns(self) -> Mapping[Layer, range]:
        """What each layer makes, or for a foreign layer, what is read of it. Neighbouring strips overlap."""
        group = self.group
        if group.cut.strips == 1:
            return {layer: range(layer.output.buffer.width) for layer in (*group.layers, *group.foreign)}
        columns = {layer: share for layer in group.wanted if (share := self.share(layer.output.buffer))}
        for layer in reversed(group.layers):
            for source in group.network.sources[layer] if layer in columns else ():
                read = layer.columns.reads(columns[layer], source.output.buffer.width)
                columns[source] = hull(columns.get(source), read)
        return columns

    @cached_property
    def buffer_columns(self) -> Mapping[Buffer, range]:
        columns: dict[Buffer, range] = {}
        for layer, made in self.columns.items():
            columns[layer.output.buffer] = hull(columns.get(layer.output.buffer), made)
        return columns

    def fits(self, layer: Layer) -> bool:
        """Whether one tile's inputs fit one group of banks and its output another, and the fields reach."""
        # A copy can always take its source from DDR.
        inputs = [] if isinstance(layer, Copy) else [operand.buffer for operand in layer.inputs]
        buffers = [*inputs, layer.output.buffer]
        rows = [len(self.buffer_columns[buffer]) * len(self.group.words[buffer]) for buffer in buffers]
        lines = [row * buffer.rows_per_bank for row, buffer in zip(rows, buffers, strict=True)]
        stepped = [row for row, buffer in zip(rows, buffers, strict=True) if buffer.rows_per_bank > 1]
        return (
            max(sum(lines[:-1]) * _lines_read(layer, self.group.network.target.conv_rows), lines[-1])
            <= BANK_DEPTH
            and all(len(self.buffer_columns[buffer]) <= _LONGEST_ROW for buffer in buffers)
            and not (isinstance(layer, Conv) and max(stepped, default=0) > _LONGEST_CONV_STEP)
        )


def _lines_read(layer: Layer, tile_rows: int) -> int:
    if layer.rows.kernel == 1:
        return 1
    source = layer.inputs[0].buffer
    line_rows = tile_rows * source.rows_per_bank
    under = layer.rows.under(range(min(tile_rows, layer.output.buffer.height)))
    return min(len(covering(under, line_rows)), -(-source.height // line_rows))


def settle(network: Network, cuts: Iterable[Cut]) -> Iterator[Group]:
    """Narrows the strips, and then halves the group, until every tile fits."""
    for cut in cuts:
        group = Group(network, cut)
        if all(
            strip.fits(layer) for strip in group.strips for layer in group.layers if layer in strip.columns
        ):
            yield group
        elif cut.strips < group.widest:
            yield from settle(network, [Cut(cut.stages, min(cut.strips * 5 // 4 + 1, group.widest))])
        elif len(cut.stages) > 1:
            yield from settle(network, [Cut(half, 1) for half in shares(cut.stages, 2)])
        else:
            raise ValueError(f"one column of layer '{group.staged[0].origin}' does not fit the banks")
