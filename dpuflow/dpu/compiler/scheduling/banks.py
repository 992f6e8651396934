"""Gives out the words of the banks, and remembers who used them last."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from dpuflow.dpu.compiler.layers import Table
from dpuflow.dpu.compiler.scheduling.commands import Command
from dpuflow.dpu.compiler.scheduling.tasks import Block
from dpuflow.dpu.target import BANK_DEPTH

_NO_OFFER = (inf, inf)
_SLIVER = 8
_SPLIT_PRICE = 0.3
"""For each word of a block that cuts a gap in two."""


@dataclass(eq=False, slots=True)
class Stretch:
    """Words of a feature bank group. Addresses wrap, so it may run past the end."""

    address: int
    size: int
    block: Block | None = None
    users: list[Command] = field(default_factory=list)
    """The commands that must end before these words are written again."""
    moment: float = -inf


class Offer(NamedTuple):
    price: float
    first: int
    stretches: int


class FeatureBanks:
    def __init__(self) -> None:
        self.stretches = [Stretch(0, BANK_DEPTH)]

    def best_offer(
        self,
        size: int,
        eviction: Callable[[Stretch, Block], tuple[float, float]],
        waiting: Callable[[float], float],
    ) -> Offer:
        """`eviction` gives the price of emptying a stretch, and when it is free. `waiting` prices that."""
        stretches, latest = self.stretches, self._oldest_gap(size)
        terms = [
            _NO_OFFER if own.moment > latest else eviction(own, own.block) if own.block else (0.0, own.moment)
            for own in stretches
        ]
        count, lowest, best = len(stretches), inf, (0, 0)
        for first, stretch in enumerate(stretches):
            if terms[first][0] >= lowest:
                continue
            splits = count > 1 and not (stretch.block or stretches[first - 1].block)
            price, moment, missing, index = _SPLIT_PRICE * size * splits, -inf, size, first - count
            while missing > 0 and price < lowest:
                more, free = terms[index]
                price += more
                moment = free if free > moment else moment
                missing -= stretches[index].size
                index += 1
            if price < lowest and (price := price + waiting(moment)) < lowest:
                lowest, best = price, (first, index + count - first)
        return Offer(lowest, *best)

    def _oldest_gap(self, size: int) -> float:
        """Since when a gap that needs no split has been free. Words that were used later cost more."""
        pairs = zip(self.stretches[-1:] + self.stretches, self.stretches, strict=False)
        fitting = (own.moment for before, own in pairs if before.block and not own.block and own.size >= size)
        return min(fitting, default=inf)

    def join_gaps(self, rested: float, fence: Callable[[list[Command]], Command]) -> None:
        """Makes one of neighbouring gaps that were free by then, or too small to matter alone."""
        joined = self.stretches[:1]
        for stretch in self.stretches[1:]:
            last = joined[-1]
            older = last if last.moment < stretch.moment else stretch
            if (
                last.block
                or stretch.block
                or (max(last.moment, stretch.moment) > rested and older.size > _SLIVER)
            ):
                joined.append(stretch)
            else:
                size, moment = last.size + stretch.size, max(last.moment, stretch.moment)
                joined[-1] = Stretch(last.address, size, None, [fence(last.users + stretch.users)], moment)
        self.stretches = joined

    def offered(self, offer: Offer) -> list[Stretch]:
        return (self.stretches[offer.first :] + self.stretches[: offer.first])[: offer.stretches]

    def take(self, offer: Offer, block: Block) -> tuple[Stretch, list[Command]]:
        """The block's stretch, and the commands that its writers must wait for. The offer must be empty."""
        turned = self.stretches[offer.first :] + self.stretches[: offer.first]
        taken, kept = turned[: offer.stretches], turned[offer.stretches :]
        stretch = Stretch(taken[0].address, block.size, block)
        if spare := sum(old.size for old in taken) - block.size:
            address = (stretch.address + block.size) % BANK_DEPTH
            kept.insert(0, Stretch(address, spare, None, taken[-1].users, taken[-1].moment))
        self.stretches = [*kept, stretch]
        return stretch, list(dict.fromkeys(user for old in taken for user in old.users))


@dataclass(eq=False)
class Resident:
    """A table in its ring. `start` counts every word ever given out."""

    table: Table
    start: int
    users: list[Command] = field(default_factory=list)


class ParameterRing:
    def __init__(self) -> None:
        self._residents: deque[Resident] = deque()
        self._latest: dict[Table, Resident] = {}
        self._end = 0

    def find(self, table: Table) -> Resident | None:
        resident = self._latest.get(table)
        return resident if resident and resident.start + BANK_DEPTH >= self._end else None

    def admit(self, table: Table) -> tuple[Resident, list[Command]]:
        """The table's place, and the commands that its LOAD must wait for."""
        resident = self._latest[table] = Resident(table, self._end)
        self._end += table.words
        waits = list(self._overwritten())
        self._residents.append(resident)
        return resident, waits

    def _overwritten(self) -> Iterator[Command]:
        while self._residents and (oldest := self._residents[0]).start + BANK_DEPTH < self._end:
            yield from oldest.users
            if oldest.start + oldest.table.words + BANK_DEPTH > self._end:
                return
            self._residents.popleft()
