"""What a block holds, and where in DDR there is a copy."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dpuflow.dpu.compiler.ddr import View
from dpuflow.dpu.compiler.scheduling.commands import Command


@dataclass(eq=False, slots=True)
class Patch:
    """One task's part of a block. It is on the chip if it has a writer, and in DDR if it has a view."""

    rows: range
    columns: range
    words: range
    origin: str
    writer: Command | None = None
    view: View | None = None


class Saves:
    """The SAVEs into one storage, by their first byte."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._saves: list[tuple[int, Command]] = []
        self._longest = 0

    def add(self, span: range, command: Command) -> None:
        place = bisect_right(self._starts, span.start)
        self._starts.insert(place, span.start)
        self._saves.insert(place, (span.stop, command))
        self._longest = max(self._longest, len(span))

    def into(self, span: range) -> list[Command]:
        first, last = (bisect_left(self._starts, byte) for byte in (span.start - self._longest, span.stop))
        return [command for stop, command in self._saves[first:last] if stop > span.start]


def runs(patches: list[Patch], word_bytes: int) -> Iterator[list[Patch]]:
    """Patches that can move as one: adjacent in the block, and in DDR if they are there."""
    run: list[Patch] = []
    for patch in sorted(patches, key=lambda patch: (patch.rows.start, patch.words.start)):
        if run and not _continues(run[-1], patch, word_bytes):
            yield run
            run = []
        run.append(patch)
    if run:
        yield run


def _continues(first: Patch, second: Patch, word_bytes: int) -> bool:
    if (first.rows, first.columns, first.words.stop) != (second.rows, second.columns, second.words.start):
        return False
    if first.view is None or second.view is None:
        return first.view is second.view
    size = len(first.words) * word_bytes
    follows = replace(first.view, offset=first.view.offset + size, extent=second.view.extent)
    return (
        first.view.extent[2] == size
        and second.view == follows
        and size + second.view.extent[2] <= first.view.pixel_step
    )


def joined_view(views: list[View]) -> View:
    return (
        replace(views[0], extent=(*views[0].extent[:2], sum(view.extent[2] for view in views)))
        if views[1:]
        else views[0]
    )
