"""Cuts groups into tasks, in an order in which each tile is made just before it is needed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dpuflow.dpu.compiler.layers import Buffer, Conv, Layer, Load, Operand, Store, Walk
from dpuflow.dpu.compiler.ranges import chunks, covering
from dpuflow.dpu.compiler.scheduling.costs import compute_cycles
from dpuflow.dpu.compiler.scheduling.crossings import Crossings
from dpuflow.dpu.compiler.scheduling.flow import Flow, Tile
from dpuflow.dpu.compiler.scheduling.groups import Group, Strip
from dpuflow.dpu.compiler.scheduling.pipelining import pipelined
from dpuflow.dpu.compiler.scheduling.stacking import Stack, best_stack
from dpuflow.dpu.compiler.scheduling.tasks import Access, Block, Task, Window


def tile(groups: Sequence[Group], stacking: bool) -> Iterator[list[Task]]:
    """The tasks of each group."""
    shared = _Shared(groups, stacking)
    for group in groups:
        flow = Flow(group, shared.crossings.exports[group], shared.crossings.fetches[group])
        yield pipelined([task for strip in group.strips for task in _Tiler(strip, flow, shared).tasks()])


class _Shared:
    """What the groups have in common, so that one finds on the chip what another left there."""

    def __init__(self, groups: Sequence[Group], stacking: bool) -> None:
        self.stacking = stacking
        self.stacks: dict[tuple[Stack, tuple[Block, ...]], Window] = {}
        self.conv_words: Counter[tuple[tuple[Operand, ...], Walk, Walk]] = Counter()
        for layer in groups[0].network.layers:
            self.conv_words[layer.inputs, layer.rows, layer.columns] += len(layer.output.words) * isinstance(
                layer, Conv
            )
        self.windows: dict[tuple[Buffer, range, Strip | None], Window] = {}
        self.done: set[tuple[Layer, int, Window]] = set()
        self.crossings = Crossings(groups)


class _Tiler:
    def __init__(self, strip: Strip, flow: Flow, shared: _Shared) -> None:
        self._strip, self._flow, self._shared = strip, flow, shared
        self._group = strip.group
        self._target = self._group.network.target
        self._tile = self._target.conv_rows
        self._tasks: list[Task] = []
        self._windows = {buffer: self._window(buffer) for buffer in strip.buffer_columns}
        self._columns = dict(strip.columns)
        self._columns |= {store: own for store in flow.exports if (own := strip.share(store.output.buffer))}
        self._columns |= {
            load: strip.buffer_columns[load.output.buffer]
            for layer, load in flow.fetches.items()
            if layer in strip.columns
        }

    def tasks(self) -> list[Task]:
        """Depth first. A tile is on the stack twice: to ask for its sources, and then to be made."""
        flow, done = self._flow, self._shared.done
        stack = [(layer, number, False) for layer, number in reversed(flow.results) if layer in self._columns]
        while stack:
            layer, number, has_sources = stack.pop()
            tile = flow.tiles[layer][number]
            if has_sources:
                self._make(layer, tile)
            elif (key := (layer, number, self._windows[layer.output.buffer])) not in done:
                done.add(key)
                stack.append((layer, number, True))
                stack += [
                    (s, under, False) for s in reversed(flow.sources[layer]) for under in reversed(tile.under)
                ]
        return self._tasks

    def _make(self, layer: Layer, tile: Tile) -> None:
        columns = self._columns[layer]
        reads = tuple(
            self._access(self._windows[buffer], tile.read, layer.columns.reads(columns, buffer.width), words)
            for buffer, words in layer.inputs
        )
        write = self._access(self._windows[layer.output.buffer], tile.made, columns, layer.output.words)
        if self._shared.stacking and isinstance(layer, Conv) and len(tile.made) < self._tile:
            sharing = self._shared.conv_words[layer.inputs, layer.rows, layer.columns]
            if stack := best_stack(layer, tile.made, columns, sharing, self._target):
                return self._add_stacked(layer, stack, reads[0], write)
        return self._add(layer, reads, write)

    def _add(self, layer: Layer, reads: tuple[Access, ...], write: Access) -> None:
        moves = isinstance(layer, Load | Store)
        cycles = 0 if moves else compute_cycles(layer, len(write.rows), len(write.columns), self._target)
        accesses = () if isinstance(layer, Load) else (*reads, write)
        blocks = tuple({block: None for access in accesses for block in access.blocks})
        self._tasks.append(Task(layer, reads, write, blocks, cycles, 0))

    def _add_stacked(self, layer: Layer, stack: Stack, read: Access, write: Access) -> None:
        passes, key = list(chunks(range(len(stack.pieces)), self._tile)), (stack, read.blocks)
        if key not in self._shared.stacks:
            stacked = self._shared.stacks[key] = _whole(stack.input_buffer())
            for slots in passes:
                stacker = stack.stacker(layer.origin, stacked.buffer, slots)
                self._add(stacker, (read,), self._access_rows(stacked, stack.input_rows(slots)))
        stacked = self._shared.stacks[key]
        conv = stack.convolution(layer, stacked.buffer)
        made = _whole(conv.output.buffer)
        for slots in passes:
            self._add(
                conv, (self._access_rows(stacked, stack.input_rows(slots)),), self._access_rows(made, slots)
            )
        self._add(
            stack.unstacker(layer, conv.output), (self._access_rows(made, range(made.buffer.height)),), write
        )

    def _access_rows(self, window: Window, rows: range) -> Access:
        return self._access(window, rows, window.columns, window.words)

    def _window(self, buffer: Buffer) -> Window:
        key = (buffer, self._group.words[buffer], self._strip if self._group.cut.strips > 1 else None)
        if key not in self._shared.windows:
            self._shared.windows[key] = Window(buffer, self._strip.buffer_columns[buffer], key[1])
        return self._shared.windows[key]

    def _access(self, window: Window, rows: range, columns: range, words: range) -> Access:
        blocks = tuple(map(window.block, covering(rows, self._tile * window.buffer.rows_per_bank)))
        window.is_sliding |= len(blocks) > 1
        return Access(blocks, rows, columns, words)


def _whole(buffer: Buffer) -> Window:
    return Window(buffer, range(buffer.width), range(buffer.words))
