"""A tensor as a list of pieces of buffers, so that joining and slicing channels costs nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dpuflow.dpu.compiler.ddr import Extent
from dpuflow.dpu.compiler.layers import Buffer, Operand
from dpuflow.dpu.compiler.ranges import common, covering, shifted


class Piece(NamedTuple):
    buffer: Buffer
    lanes: range

    def operand(self, word_bytes: int) -> Operand:
        return Operand(self.buffer, covering(self.lanes, word_bytes))


@dataclass(frozen=True)
class Value:
    pieces: tuple[Piece, ...]

    @classmethod
    def joined(cls, pieces: Iterable[Piece]) -> "Value":
        merged: list[Piece] = []
        for piece in pieces:
            if merged and merged[-1].buffer is piece.buffer and merged[-1].lanes.stop == piece.lanes.start:
                merged[-1] = Piece(piece.buffer, range(merged[-1].lanes.start, piece.lanes.stop))
            else:
                merged.append(piece)
        return cls(tuple(merged))

    @property
    def extent(self) -> Extent:
        buffer = self.pieces[0].buffer
        return buffer.height, buffer.width, sum(len(piece.lanes) for piece in self.pieces)

    def spans(self) -> list[tuple[range, Piece]]:
        """Each piece, with the channels of the tensor that it holds."""
        spans, start = [], 0
        for piece in self.pieces:
            spans.append((range(start, start + len(piece.lanes)), piece))
            start += len(piece.lanes)
        return spans

    def cut(self, channels: range) -> "Value":
        return Value(
            tuple(
                Piece(piece.buffer, shifted(kept, piece.lanes.start - span.start))
                for span, piece in self.spans()
                if (kept := common(span, channels))
            )
        )

    def is_aligned(self, word_bytes: int) -> bool:
        return all(piece.lanes.start % word_bytes == 0 for piece in self.pieces)
