"""Tasks, which each make one tile of a layer, and the blocks of bank that they use."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dpuflow.dpu.compiler.layers import Buffer, Layer


@dataclass(eq=False)
class Window:
    """The columns and words of a buffer that are on the chip together."""

    buffer: Buffer
    columns: range
    words: range
    is_sliding: bool = False
    """Whether some task reads several of its blocks, which must then share a group of banks."""
    blocks: dict[int, "Block"] = field(default_factory=dict)

    @property
    def row_words(self) -> int:
        return len(self.columns) * len(self.words)

    def block(self, line: int) -> "Block":
        if line not in self.blocks:
            self.blocks[line] = Block(self, line, self.row_words * self.buffer.rows_per_bank)
        return self.blocks[line]


@dataclass(frozen=True, eq=False)
class Block:
    """One line of a window: the rows that lie side by side in the banks of a group, at one address."""

    window: Window
    line: int
    size: int


class Access(NamedTuple):
    blocks: tuple[Block, ...]
    rows: range
    columns: range
    words: range


class Task(NamedTuple):
    layer: Layer
    reads: tuple[Access, ...]
    write: Access
    """For a Store, what it reads."""
    blocks: tuple[Block, ...]
    """All that it uses, once each. A Load uses none: its data moves only when a reader needs it."""
    cycles: int
    pace: float
    """How long after the task before it it starts."""
