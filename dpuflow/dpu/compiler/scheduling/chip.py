"""Keeps blocks in the feature banks like a cache that knows the future, and moves them to and from DDR."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

from dpuflow.dpu.compiler.ddr import Area, Storage, View
from dpuflow.dpu.compiler.ranges import overlap
from dpuflow.dpu.compiler.scheduling.banks import FeatureBanks, Offer, Stretch
from dpuflow.dpu.compiler.scheduling.commands import Command, Place, Transfer, Work
from dpuflow.dpu.compiler.scheduling.contents import Patch, Saves, joined_view, runs
from dpuflow.dpu.compiler.scheduling.costs import transfer_cycles
from dpuflow.dpu.compiler.scheduling.tasks import Access, Block, Task, Window
from dpuflow.dpu.forms import BANK_GROUPS
from dpuflow.dpu.isa import Queue
from dpuflow.dpu.target import Target

# Prices and times are in cycles.
_LEAD = 6000
"""Words should have been free for this long, or their next writer cannot run ahead of the other queues."""
_WAITING_PRICE = 0.5
_EVICTION_PRICE = 0.4
"""Of a cycle spent moving a block that is not needed soon."""
_CROWDING_PRICE = 0.5


@dataclass(eq=False, slots=True)
class _State:
    uses: deque[float] = field(default_factory=deque)
    """When the tasks that are still to use the block will run."""
    patches: list[Patch] = field(default_factory=list)
    place: Place | None = None
    stretch: Stretch | None = None
    fence: Command | None = None


class Chip:
    def __init__(self, tasks: Iterable[Task], target: Target) -> None:
        self.commands: list[Command] = []
        self.clock = 0.0
        self._target = target
        self._groups = [FeatureBanks() for _ in range(BANK_GROUPS)]
        self._states: dict[Block, _State] = defaultdict(_State)
        self._saves: dict[Storage, Saves] = defaultdict(Saves)
        self._sliding: dict[Window, tuple[int, int]] = {}
        """For each sliding window on the chip, its group and the number of its blocks there."""
        moment = 0.0
        for task in tasks:
            moment += task.pace
            for block in task.blocks:
                self._states[block].uses.append(moment)

    def issue(
        self,
        queue: Queue,
        after: list[Command],
        work: Work,
        cycles: int,
        origin: str,
        blocks: Iterable[Block] = (),
    ) -> Command:
        # A SAVE can go as soon as its data is made, however late it is asked for.
        moment = (
            max(command.moment for command in after) + cycles
            if queue is Queue.SAVE
            else self.clock + cycles * (queue is not Queue.LOAD)
        )
        command = Command(queue, after, work, cycles, origin, moment)
        self.commands.append(command)
        for block in blocks:
            if stretch := self._states[block].stretch:
                stretch.users.append(command)
                stretch.moment = max(stretch.moment, moment)
        return command

    def patches(self, access: Access) -> list[tuple[Block, Patch]]:
        return [
            (block, patch)
            for block in access.blocks
            for patch in self._states[block].patches
            if overlap(patch.words, access.words) and overlap(patch.rows, access.rows)
        ]

    def note(self, block: Block, patch: Patch) -> None:
        self._states[block].patches.append(patch)

    def place(self, block: Block) -> Place:
        if place := self._states[block].place:
            return place
        raise ValueError("the block is not on the chip")

    def fence(self, block: Block) -> list[Command]:
        """What a writer of the block must wait for."""
        fence = self._states[block].fence
        return [fence] if fence else []

    def finish(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            uses = self._states[block].uses
            if uses:
                uses.popleft()
            if not uses:
                self._release(block)
                del self._states[block]

    def admit(self, inputs: list[Block], output: Block | None) -> None:
        """Finds room for all of these at once."""
        blocks = [*inputs, *filter(None, [output])]
        if all(self._admit(block, blocks, loaded=block is not output) for block in blocks):
            return
        # The blocks that are here already leave no gap large enough, so start from empty banks.
        for banks in self._groups:
            for stretch in banks.stretches:
                if stretch.block:
                    self._evict(stretch.block)
        for block in dict.fromkeys(blocks):
            group = int(block not in inputs)
            stretches = self._groups[group].stretches
            self._take(block, group, Offer(0, 0, _needed(stretches, block.size)))

    def load(self, access: Access) -> list[Command]:
        """Brings in what is missing, and returns the commands that wrote what is accessed."""
        found = self.patches(access)
        for block in access.blocks:
            missing = [patch for own, patch in found if own is block and not patch.writer]
            for run in runs(missing, self._target.word_bytes):
                view = joined_view([patch.view for patch in run if patch.view])
                waits = self.fence(block) + self.saves_into(view, run[0].rows, run[0].columns)
                command = self.transfer(Queue.LOAD, waits, block, run[0], view)
                for patch in run:
                    patch.writer = command
        return list(dict.fromkeys(patch.writer for _, patch in found if patch.writer))

    def back_up(self, block: Block, patches: Sequence[Patch]) -> None:
        """Saves those that are nowhere in DDR."""
        word_bytes = self._target.word_bytes
        for run in runs([patch for patch in patches if not patch.view], word_bytes):
            first, channels = run[0], (run[-1].words.stop - run[0].words.start) * word_bytes
            dense = View.fresh(Area.WORKSPACE, (len(first.rows), len(first.columns), channels))
            view = View.dense(
                dense.storage, dense.extent, -dense.address(first.rows.start, first.columns.start)
            )
            self.transfer(Queue.SAVE, [patch.writer for patch in run if patch.writer], block, first, view)
            for patch in run:
                start = (patch.words.start - first.words.start) * word_bytes
                patch.view = view.channels(start, start + len(patch.words) * word_bytes)

    def transfer(self, queue: Queue, after: list[Command], block: Block, start: Patch, view: View) -> Command:
        work = Transfer(self.place(block), start.rows, start.columns, start.words.start, view)
        cycles = transfer_cycles(view, len(start.rows), len(start.columns), self._target)
        command = self.issue(queue, after, work, cycles, start.origin, [block])
        if queue is Queue.SAVE:
            self._saves[view.storage].add(view.span(start.rows, start.columns), command)
        return command

    def saves_into(self, view: View, rows: range, columns: range) -> list[Command]:
        return self._saves[view.storage].into(view.span(rows, columns)) if view.storage in self._saves else []

    def _admit(self, block: Block, pinned: list[Block], loaded: bool) -> bool:
        if self._states[block].place:
            return True
        lead = _LEAD + loaded * block.size * self._target.conv_rows

        def waiting(moment: float) -> float:
            age = self.clock - moment
            return _WAITING_PRICE * (lead * lead / (lead + 3 * age) if age > 0 else lead - age)

        def eviction(stretch: Stretch, holder: Block) -> tuple[float, float]:
            return (inf, inf) if holder in pinned else self._eviction(stretch, self._states[holder])

        window = block.window
        groups = [self._sliding[window][0]] if window in self._sliding else range(len(self._groups))
        offers = {group: self._groups[group].best_offer(block.size, eviction, waiting) for group in groups}
        group = min(offers, key=lambda group: offers[group].price + window.is_sliding * self._crowding(group))
        if offers[group].price == inf:
            return False
        self._take(block, group, offers[group])
        return True

    def _crowding(self, group: int) -> float:
        """Sliding windows cannot change their group, so they are spread evenly."""
        words = sum(
            w.row_words * (2 + w.buffer.rows_per_bank)
            for w, (own, _) in self._sliding.items()
            if own == group
        )
        return _CROWDING_PRICE * words * self._target.conv_rows

    def _eviction(self, stretch: Stretch, state: _State) -> tuple[float, float]:
        moving = stretch.size * self._target.conv_rows
        unsaved = [patch.writer.moment for patch in state.patches if patch.writer and not patch.view]
        urgency = 1 + 2 * (_LEAD + 4 * moving) / (state.uses[0] - self.clock + _LEAD / 8)
        price = _EVICTION_PRICE * moving * (1 + bool(unsaved)) * urgency
        return price, max(stretch.moment, max(unsaved, default=-inf) + moving)

    def _take(self, block: Block, group: int, offer: Offer) -> None:
        banks, state = self._groups[group], self._states[block]
        for old in banks.offered(offer):
            if old.block:
                self._evict(old.block)
        state.stretch, waits = banks.take(offer, block)
        banks.join_gaps(self.clock - 2 * _LEAD, self._fence_for)
        state.place = Place(block, group, state.stretch.address)
        state.fence = self._fence_for(waits)
        state.stretch.users.append(state.fence)
        if block.window.is_sliding:
            self._sliding[block.window] = (group, self._sliding.get(block.window, (group, 0))[1] + 1)

    def _fence_for(self, commands: list[Command]) -> Command:
        self.commands.append(Command(None, commands))
        return self.commands[-1]

    def _evict(self, block: Block) -> None:
        patches = self._states[block].patches
        self.back_up(block, patches)
        for patch in patches:
            patch.writer = None
        self._release(block)

    def _release(self, block: Block) -> None:
        state = self._states[block]
        if not state.stretch:
            return
        state.stretch.block = None
        state.stretch = state.place = state.fence = None
        if block.window in self._sliding:
            group, count = self._sliding.pop(block.window)
            if count > 1:
                self._sliding[block.window] = (group, count - 1)


def _needed(stretches: list[Stretch], size: int) -> int:
    total = 0
    return next(
        count for count, stretch in enumerate(stretches, 1) if (total := total + stretch.size) >= size
    )
