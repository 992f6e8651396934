"""The tiles of a group's layers, and which of them each one reads. All its strips have the same."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from dpuflow.dpu.compiler.layers import Layer, Load, Store, Walk
from dpuflow.dpu.compiler.ranges import chunks, covering
from dpuflow.dpu.compiler.scheduling.groups import Group


class Tile(NamedTuple):
    made: range
    read: range
    under: range
    """The numbers of the sources' tiles that hold the rows read."""


class Flow:
    def __init__(
        self, group: Group, exports: Mapping[Store, list[Layer]], fetches: Mapping[Layer, Load]
    ) -> None:
        self.exports, self.fetches = exports, fetches
        self.sources = self._ordered_sources(group)
        rows = group.network.target.conv_rows
        self.tiles = {
            layer: _tiles(
                layer.rows, layer.output.buffer.height, (*layer.inputs, layer.output)[0].buffer.height, rows
            )
            for layer in self.sources
        }
        shares = self._input_shares()
        self.results = sorted(
            (
                (layer, number)
                for layer in (*group.wanted, *exports)
                for number in range(len(self.tiles[layer]))
            ),
            key=lambda key: (shares[key[0]][key[1]], not isinstance(key[0], Store)),
        )
        """The tiles that leave the group, in the order in which they can be made."""

    def _ordered_sources(self, group: Group) -> dict[Layer, list[Layer]]:
        """The longest chain goes first, and the ALU before CONV, so that little waits for the rest."""
        depths: dict[Layer, int] = dict.fromkeys(self.fetches.values(), 0)
        ordered: dict[Layer, list[Layer]] = {load: [] for load in self.fetches.values()}
        own = [(layer, group.network.sources[layer]) for layer in group.layers]
        for layer, sources in (*own, *self.exports.items()):
            inside = [s for s in dict.fromkeys(self.fetches.get(s, s) for s in sources) if s in depths]
            ordered[layer] = sorted(inside, key=lambda source: (-depths[source], -source.queue))
            depths[layer] = max((depths[source] for source in inside), default=0) + (layer.stage is not None)
        return ordered

    def _input_shares(self) -> dict[Layer, list[float]]:
        """How much of the group's input has been read by the time each tile can be made."""
        shares: dict[Layer, list[float]] = {}
        for layer, sources in self.sources.items():
            tiles = self.tiles[layer]
            if sources:
                latest = [max(own) for own in zip(*(shares[source] for source in sources), strict=True)]
                shares[layer] = [latest[tile.under[-1]] for tile in tiles]
            else:
                shares[layer] = [tile.made.stop / layer.output.buffer.height for tile in tiles]
        return shares


@lru_cache(maxsize=256)
def _tiles(walk: Walk, height: int, input_height: int, rows: int) -> tuple[Tile, ...]:
    pairs = ((made, walk.reads(made, input_height)) for made in chunks(range(height), rows))
    return tuple(Tile(made, read, covering(read, rows)) for made, read in pairs)
