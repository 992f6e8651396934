"""Fills CONV's rows in a map's last, short tile, by cutting its rows into pieces and stacking those.

Each piece gets a bank to itself, with a copy of every input row under it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dpuflow.dpu.compiler.layers import Buffer, Layer, Move, Operand, Rearrange, Walk
from dpuflow.dpu.compiler.ranges import chunks, shifted
from dpuflow.dpu.compiler.scheduling.costs import overhead
from dpuflow.dpu.limits import MAX_CONV_STRIDE
from dpuflow.dpu.target import BANK_DEPTH, Target

_MOST_PASSES = 3
_MOST_WORDS = BANK_DEPTH * 2 // 3
_COPY_PRICE = 0.4
"""Of a cycle spent on copying, against one saved on CONV."""


@dataclass(frozen=True)
class Stack:
    """The pieces of these rows and columns of a convolution's output. All have the same length."""

    source: Operand
    down: Walk
    across: Walk
    rows: range
    columns: range
    length: int

    @property
    def pieces(self) -> list[tuple[int, range]]:
        """The last of a row overlaps its neighbour, so as not to reach past the map."""
        parts = [range(part.stop - self.length, part.stop) for part in chunks(self.columns, self.length)]
        return [(row, part) for part in parts for row in self.rows]

    @property
    def input_width(self) -> int:
        return len(self.across.under(range(self.length)))

    def input_buffer(self) -> Buffer:
        taps = self.down.kernel
        return Buffer(len(self.pieces) * taps, self.input_width, len(self.source.words), taps)

    def input_rows(self, slots: range) -> range:
        return range(slots.start * self.down.kernel, slots.stop * self.down.kernel)

    def stacker(self, origin: str, stacked: Buffer, slots: range) -> Rearrange:
        moves = tuple(move for slot in slots for move in self._moves(slot, *self.pieces[slot]))
        return Rearrange(origin=origin, inputs=(self.source,), output=Operand.whole(stacked), moves=moves)

    def _moves(self, slot: int, row: int, columns: range) -> Iterator[Move]:
        source, under = self.source.buffer, self.across.under(columns)
        real = self.across.reads(columns, source.width)
        for tap, read in enumerate(self.down.under(range(row, row + 1))):
            to_row = slot * self.down.kernel + tap
            if 0 <= read < source.height:
                yield Move(to_row, shifted(real, -under.start), read, real.start)
                padding = [range(real.start - under.start), range(real.stop - under.start, len(under))]
            else:
                padding = [range(len(under))]
            # Zeros are made from any pixels that the tile reads.
            any_row = self.down.reads(range(row, row + 1), source.height).start
            for part in (part for side in padding for part in chunks(side, len(real))):
                yield Move(to_row, part, any_row, real.start, zero=True)

    def convolution(self, layer: Layer, stacked: Buffer) -> Layer:
        made = Buffer(len(self.pieces), self.length, len(layer.output.words))
        taps = self.down.kernel
        return replace(
            layer,
            inputs=(Operand.whole(stacked),),
            output=Operand.whole(made),
            rows=Walk(taps, taps),
            columns=self.across._replace(pad=0),
        )

    def unstacker(self, layer: Layer, made: Operand) -> Rearrange:
        moves = tuple(Move(row, columns, slot, 0) for slot, (row, columns) in enumerate(self.pieces))
        return Rearrange(origin=layer.origin, inputs=(made,), output=layer.output, moves=moves)


def best_stack(layer: Layer, rows: range, columns: range, output_words: int, target: Target) -> Stack | None:
    """`output_words` counts those of all the layers that can share the stacked input."""
    if layer.rows.kernel > MAX_CONV_STRIDE or layer.columns.phases > 1:
        return None
    source, taps = layer.inputs[0], layer.rows.kernel * layer.columns.kernel
    depth, issue, copy_issue = taps * len(source.words), overhead(target), overhead(target, 1)
    best, lowest = None, float(output_words * (len(columns) * depth + issue))
    for passes in range(1, _MOST_PASSES + 1):
        parts = min(passes * target.conv_rows // len(rows), len(columns))
        stack = Stack(source, layer.rows, layer.columns, rows, columns, -(-len(columns) // parts))
        row_words = stack.input_width * len(source.words)
        if (
            passes * layer.rows.kernel * row_words > _MOST_WORDS
            or passes * stack.length * len(layer.output.words) > _MOST_WORDS
        ):
            continue
        unstacking = output_words * (stack.length + copy_issue / len(layer.output.words))
        copying = (parts * -(-len(rows) // target.alu_rows) + passes) * (
            layer.rows.kernel * (row_words + 2 * copy_issue) + unstacking
        )
        price = output_words * passes * (stack.length * depth + issue) + _COPY_PRICE * copying
        if price < lowest:
            best, lowest = stack, price
    return best
