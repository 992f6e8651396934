"""Cuts groups into tasks, in an order in which each tile is made just before it is needed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dpuflow.dpu.compiler.ddr import Area, View
from dpuflow.dpu.compiler.layers import Buffer, Conv, Layer, Load, Operand, Store, Walk
from dpuflow.dpu.compiler.ranges import chunks, common, covering
from dpuflow.dpu.compiler.scheduling.costs import compute_cycles
from dpuflow.dpu.compiler.scheduling.groups import Group, Strip
from dpuflow.dpu.compiler.scheduling.pipelining import pipelined
from dpuflow.dpu.compiler.scheduling.stacking import Stack, best_stack
from dpuflow.dpu.compiler.scheduling.tasks import Access, Block, Task, Window


def tile(groups: Sequence[Group], stacking: bool) -> list[list[Task]]:
    """The tasks of each group."""
    shared = _Shared(groups, stacking)
    return [
        pipelined([task for strip in group.strips for task in _Tiler(strip, shared).tasks()])
        for group in groups
    ]


class _Shared:
    """What passes between groups: on the chip if both lay a buffer out alike, and else through DDR."""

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
        self.exports: dict[Group, dict[Store, list[Layer]]] = {}
        self.fetches: dict[Group, dict[Layer, Load]] = {}
        homes = {layer: group for group in groups for layer in group.staged}
        parted = {
            group: [f for f in group.foreign if not _alike(f.output.buffer, homes[f], group)]
            for group in groups
        }
        leaving = {layer for layers in parted.values() for layer in layers}
        stores: dict[Layer, Store] = {}
        for group in groups:
            self.exports[group] = dict(_exports([layer for layer in group.staged if layer in leaving], group))
            stores |= {layer: store for store, layers in self.exports[group].items() for layer in layers}
        loads: dict[tuple[Store, range], Load] = {}
        for group in groups:
            self.fetches[group] = {}
            for layer in parted[group]:
                words = common(stores[layer].output.words, group.words[layer.output.buffer])
                fetch = _fetch(stores[layer], words, group.network.target.word_bytes)
                self.fetches[group][layer] = loads.setdefault((stores[layer], words), fetch)


def _alike(buffer: Buffer, first: Group, second: Group) -> bool:
    return first.cut.strips == second.cut.strips == 1 and first.words[buffer] == second.words[buffer]


def _exports(layers: list[Layer], group: Group) -> Iterator[tuple[Store, list[Layer]]]:
    """Layers that write adjacent words are saved together, for long bursts."""
    runs: dict[Buffer, list[list[Layer]]] = defaultdict(list)
    for layer in sorted(layers, key=lambda layer: layer.output.words.start):
        own = runs[layer.output.buffer]
        if own and own[-1][-1].output.words.stop == layer.output.words.start:
            own[-1].append(layer)
        else:
            own.append([layer])
    for buffer, own in runs.items():
        for run in own:
            saved = Operand(buffer, range(run[0].output.words.start, run[-1].output.words.stop))
            channels = len(saved.words) * group.network.target.word_bytes
            view = View.fresh(Area.WORKSPACE, (buffer.height, buffer.width, channels))
            yield Store(origin=run[0].origin, inputs=(saved,), output=saved, view=view), run


def _fetch(store: Store, words: range, word_bytes: int) -> Load:
    first = (words.start - store.output.words.start) * word_bytes
    view = store.view.channels(first, first + len(words) * word_bytes)
    return Load(origin=store.origin, output=Operand(store.output.buffer, words), view=view)


class _Tiler:
    def __init__(self, strip: Strip, shared: _Shared) -> None:
        self._strip, self._shared = strip, shared
        self._group = group = strip.group
        self._target = group.network.target
        self._tile = self._target.conv_rows
        self._tasks: list[Task] = []
        self._progress: dict[tuple[Layer, int], float] = {}
        self._columns = dict(strip.columns)
        exports = shared.exports[group]
        self._columns |= {store: share for store in exports if (share := strip.share(store.output.buffer))}
        self._columns |= {
            load: strip.buffer_columns[load.output.buffer]
            for layer, load in shared.fetches[group].items()
            if layer in strip.columns
        }
        self._sinks = [layer for layer in (*group.wanted, *exports) if layer in self._columns]
        self._sources = self._ordered_sources(exports)

    def _ordered_sources(self, exports: Mapping[Store, list[Layer]]) -> dict[Layer, list[Layer]]:
        """The longest chain goes first, and the ALU before CONV, so that little waits for the rest."""
        group, fetches = self._group, self._shared.fetches[self._group]
        depths: dict[Layer, int] = dict.fromkeys(fetches.values(), 0)
        ordered: dict[Layer, list[Layer]] = {load: [] for load in fetches.values()}
        for layer, sources in (
            *((layer, group.network.sources[layer]) for layer in group.layers),
            *exports.items(),
        ):
            inside = [
                source for source in dict.fromkeys(fetches.get(s, s) for s in sources) if source in depths
            ]
            ordered[layer] = sorted(inside, key=lambda source: (-depths[source], -source.queue))
            depths[layer] = max((depths[source] for source in inside), default=0) + (layer.stage is not None)
        return ordered

    def tasks(self) -> list[Task]:
        tiles = [
            (layer, tile)
            for layer in self._sinks
            for tile in covering(range(layer.output.buffer.height), self._tile)
        ]
        for layer, tile in sorted(
            tiles, key=lambda key: (self._input_share(*key), not isinstance(key[0], Store))
        ):
            self._pull(layer, tile)
        return self._tasks

    def _rows(self, layer: Layer, tile: int) -> tuple[range, range]:
        """The rows that a tile makes, and those that it reads."""
        made = range(tile * self._tile, min((tile + 1) * self._tile, layer.output.buffer.height))
        return made, layer.rows.reads(made, layer.inputs[0].buffer.height) if layer.inputs else made

    def _input_share(self, layer: Layer, tile: int) -> float:
        """How much of the group's input has been read by the time this tile can be made."""
        if (layer, tile) not in self._progress:
            made, read = self._rows(layer, tile)
            shares = [self._input_share(source, read[-1] // self._tile) for source in self._sources[layer]]
            self._progress[layer, tile] = max(shares, default=made.stop / layer.output.buffer.height)
        return self._progress[layer, tile]

    def _pull(self, layer: Layer, tile: int) -> None:
        output = self._window(layer.output.buffer)
        if (layer, tile, output) in self._shared.done:
            return None
        self._shared.done.add((layer, tile, output))
        made, read = self._rows(layer, tile)
        for source in self._sources[layer]:
            for needed in covering(read, self._tile):
                self._pull(source, needed)
        columns = self._columns[layer]
        reads = tuple(
            self._access(self._window(buffer), read, layer.columns.reads(columns, buffer.width), words)
            for buffer, words in layer.inputs
        )
        write = self._access(output, made, columns, layer.output.words)
        if self._shared.stacking and isinstance(layer, Conv) and len(made) < self._tile:
            sharing = self._shared.conv_words[layer.inputs, layer.rows, layer.columns]
            if stack := best_stack(layer, made, columns, sharing, self._target):
                return self._add_stacked(layer, stack, reads[0], write)
        return self._add(layer, reads, write)

    def _add(self, layer: Layer, reads: tuple[Access, ...], write: Access) -> None:
        moves = isinstance(layer, Load | Store)
        cycles = 0 if moves else compute_cycles(layer, len(write.rows), len(write.columns), self._target)
        self._tasks.append(Task(layer, reads, write, cycles, 0))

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
