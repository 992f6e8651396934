"""What passes between groups: on the chip if both lay a buffer out alike, and else through DDR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dpuflow.dpu.compiler.ddr import Area, View
from dpuflow.dpu.compiler.layers import Buffer, Layer, Load, Operand, Store
from dpuflow.dpu.compiler.ranges import common
from dpuflow.dpu.compiler.scheduling.groups import Group


class Crossings:
    """For each group, the stores that it adds with the layers that they save, and the loads that it adds."""

    def __init__(self, groups: Sequence[Group]) -> None:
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
