"""Chooses the groups: a shortest path over rough prices for every run of stages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple

from dpuflow.dpu.compiler.layers import Bank, Buffer, Copy, Layer, Load, Network, Store, Table
from dpuflow.dpu.compiler.scheduling.costs import compute_cycles, table_cycles
from dpuflow.dpu.compiler.scheduling.groups import Cut, buffer_words
from dpuflow.dpu.isa import Queue
from dpuflow.dpu.target import BANK_DEPTH

_MOST_WEIGHT_WORDS = BANK_DEPTH * 7 // 8
_MOST_STAGES = 64
"""A longer group gains nothing, and every length has to be priced."""
_MOST_LAYERS = 400
_MOST_STRIPS = 12
_WAITING_WORDS = 700
"""A result of this size usually stays on the chip until the next group reads it."""
_OVERLAP_LOSS = 0.25
"""The share of the less busy unit's work that does not hide behind the other's."""
_GROUP_PRICE = 300


class Room(NamedTuple):
    """The depth of bank that a group may plan to fill. The rest lets the queues run ahead of each other."""

    features: int
    weights: int
    ddr_price: float
    """Of a cycle of traffic, even one that overlaps with arithmetic."""


class _Price(NamedTuple):
    """What a run of stages needs. Each further strip adds the `halo` figures."""

    stages: range
    cycles: list[int]
    """By queue."""
    halo_cycles: list[int]
    waiting_traffic: float
    table_cycles: int
    weights: int
    words: float
    halo_words: float

    def choose(self, room: Room) -> tuple[float, Cut]:
        spare = room.features - self.halo_words
        strips = 1 if self.words <= room.features else ceil(self.words / max(spare, room.features / 4))
        if len(self.stages) > 1 and (
            self.weights > room.weights or (strips > 1 and spare < room.features / 4)
        ):
            return inf, Cut(self.stages, strips)
        busy: list[float] = [
            own + (strips - 1) * halo for own, halo in zip(self.cycles, self.halo_cycles, strict=True)
        ]
        traffic = busy[Queue.LOAD] + busy[Queue.SAVE] - (strips == 1) * self.waiting_traffic
        if strips == 1:
            busy[Queue.LOAD] -= self.waiting_traffic / 2
            busy[Queue.SAVE] -= self.waiting_traffic / 2
        busy[Queue.LOAD] += self.table_cycles
        work = max(busy) + _OVERLAP_LOSS * min(busy[Queue.CONV], busy[Queue.MISC])
        return work + room.ddr_price * traffic + _GROUP_PRICE * strips, Cut(self.stages, strips)


@dataclass
class _Demand:
    """What the readers in a group ask of a layer or buffer, in shares of the map's height and width."""

    ahead: float = 0.0
    """How far beyond the group's last layer it must have got."""
    behind: float = inf
    """The earliest row still to be read, measured from the same place."""
    halo: float = 0.0


class _Pricer:
    """Prices a run of stages while it grows towards the input."""

    def __init__(self, network: Network, last: int) -> None:
        self._network = network
        self._last_stage = network.stages[last][0].stage or 0
        self._tile = network.target.conv_rows
        self._demands: dict[Layer, _Demand] = {}
        self._held: dict[Buffer, _Demand] = {}
        self._held_words: dict[Buffer, tuple[float, float]] = {}
        self._charged: dict[Layer, tuple[Queue, int, int, float]] = {}
        self._tables: set[Table] = set()
        self._weights: Counter[Bank] = Counter()
        self._cycles, self._halo_cycles = [0] * len(Queue), [0] * len(Queue)
        self._waiting = self._words = self._halo_words = self._tile_words = 0.0
        self._table_cycles = 0
        self.barrier = 0
        """The latest stage whose results the run takes from DDR. That stage cannot join it."""

    def price(self, stages: range) -> _Price:
        weights = max(self._weights.values(), default=0)
        words = self._words + self._tile_words
        cycles = (self._cycles.copy(), self._halo_cycles.copy())
        return _Price(stages, *cycles, self._waiting, self._table_cycles, weights, words, self._halo_words)

    @property
    def size(self) -> int:
        return len(self._charged)

    def add(self, layer: Layer) -> None:
        target, buffer = self._network.target, layer.output.buffer
        demand = self._demands.setdefault(layer, _Demand())
        self.barrier = max([self.barrier, *(store.stage or 0 for store in self._network.stores[layer])])
        if isinstance(layer, Load | Store):
            self._charge(layer, layer.queue, self._transfer(layer), demand.halo)
        else:
            tiles = -(-buffer.height // self._tile)
            self._charge(
                layer,
                layer.queue,
                tiles * compute_cycles(layer, self._tile, buffer.width, target),
                demand.halo,
            )
        if layer.stage is not None and self._network.last_use.get(layer, 0) > self._last_stage:
            self._cycles[Queue.SAVE] += self._transfer(layer)
            self._waiting += self._may_wait(layer)
        for table in {entry.table for entry in layer.parameters} - self._tables:
            self._tables.add(table)
            self._weights[table.bank] += table.words
            self._table_cycles += table_cycles(table, target)
        if not isinstance(layer, Copy | Load):
            operands = (*layer.inputs, layer.output)
            self._tile_words = max(self._tile_words, 1.5 * sum(self._line(b, len(w)) for b, w in operands))
        for source in self._network.sources[layer]:
            self._ask(source, layer, demand)

    def _ask(self, source: Layer, reader: Layer, demand: _Demand) -> None:
        buffer, rows = source.output.buffer, reader.rows
        line = self._tile * buffer.rows_per_bank
        below = ceil(max(0, rows.kernel - rows.pad - rows.stride) / self._tile) * self._tile
        ahead = demand.ahead + below / buffer.height
        behind = demand.ahead - ceil(rows.pad / line) * line / buffer.height
        halo = demand.halo + max(0, reader.columns.kernel - reader.columns.stride) / buffer.width
        for asked in (self._demands.setdefault(source, _Demand()), self._held.setdefault(buffer, _Demand())):
            asked.ahead, asked.behind, asked.halo = (
                max(asked.ahead, ahead),
                min(asked.behind, behind),
                max(asked.halo, halo),
            )
        if source.stage is None:
            self.add(source)
        else:
            # Until the run grows to include it, it is read back from DDR.
            self._charge(
                source, Queue.LOAD, self._transfer(source), self._demands[source].halo, self._may_wait(source)
            )
        self._hold(buffer)

    def _hold(self, buffer: Buffer) -> None:
        held, line = self._held[buffer], self._tile * buffer.rows_per_bank
        gathering = 0.5 * (buffer.rows_per_bank > 1 or len(self._network.writers[buffer]) > 1)
        lines = min((held.ahead - held.behind) * buffer.height / line + gathering, ceil(buffer.height / line))
        words = lines * self._line(buffer, len(self._network.written[buffer]))
        before = self._held_words.get(buffer, (0.0, 0.0))
        self._held_words[buffer] = (words, words * min(held.halo, 1))
        self._words += words - before[0]
        self._halo_words += self._held_words[buffer][1] - before[1]

    def _charge(self, layer: Layer, queue: Queue, cycles: int, halo: float, waiting: float = 0) -> None:
        """Replaces whatever the layer was charged before."""
        if before := self._charged.get(layer):
            self._cycles[before[0]] -= before[1]
            self._halo_cycles[before[0]] -= before[2]
            self._waiting -= before[3]
        halo_cycles = int(cycles * min(halo, 1))
        self._cycles[queue] += cycles
        self._halo_cycles[queue] += halo_cycles
        self._waiting += waiting
        self._charged[layer] = (queue, cycles, halo_cycles, waiting)

    def _line(self, buffer: Buffer, words: int) -> int:
        return buffer.rows_per_bank * buffer.width * words

    def _transfer(self, layer: Layer) -> int:
        buffer, words = layer.output
        return buffer.height * buffer.width * len(words)

    def _may_wait(self, layer: Layer) -> float:
        return 0.9 * self._transfer(layer) * (buffer_words(layer.output.buffer, self._tile) <= _WAITING_WORDS)


class Cutter:
    def __init__(self, network: Network) -> None:
        self._prices = [
            price for last in range(len(network.stages)) for price in _runs_ending_at(network, last)
        ]

    def cuts(self, room: Room) -> tuple[Cut, ...]:
        return cheapest_path(price.choose(room) for price in self._prices)


def cheapest_path(priced: Iterable[tuple[float, Cut]]) -> tuple[Cut, ...]:
    """The cuts that cover all the stages at the lowest total price."""
    totals, last_cuts = {0: 0.0}, {}
    for price, cut in sorted(priced, key=lambda choice: choice[1].stages.stop):
        total = totals.get(cut.stages.start, inf) + price
        if total < totals.get(cut.stages.stop, inf):
            totals[cut.stages.stop], last_cuts[cut.stages.stop] = total, cut
    path = [last_cuts[max(last_cuts)]]
    while path[-1].stages.start:
        path.append(last_cuts[path[-1].stages.start])
    return tuple(reversed(path))


def plain_cuts(network: Network) -> tuple[Cut, ...]:
    """Every stage by itself."""
    return tuple(Cut(range(stage, stage + 1), 1) for stage in range(len(network.stages)))


def _runs_ending_at(network: Network, last: int) -> Iterator[_Price]:
    pricer = _Pricer(network, last)
    for first in range(last, max(last - _MOST_STAGES, -1), -1):
        if first < last and (network.stages[first][0].stage or 0) <= pricer.barrier:
            return
        for layer in reversed(network.stages[first]):
            pricer.add(layer)
        price = pricer.price(range(first, last + 1))
        yield price
        too_wide = price.words > _MOST_STRIPS * BANK_DEPTH or price.halo_words > BANK_DEPTH
        if too_wide or price.weights > _MOST_WEIGHT_WORDS or pricer.size > _MOST_LAYERS:
            return
