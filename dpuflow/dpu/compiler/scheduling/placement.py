"""Turns tasks into commands. A command waits for those whose words or bytes it reads or overwrites."""

from collections.abc import Iterator, Sequence

from dpuflow.dpu.compiler.layers import Bank, Buffer, Copy, Elementwise, Load, Operand, Store, Table
from dpuflow.dpu.compiler.ranges import common, shifted
from dpuflow.dpu.compiler.scheduling.banks import ParameterRing, Resident
from dpuflow.dpu.compiler.scheduling.chip import Chip
from dpuflow.dpu.compiler.scheduling.commands import Command, Compute, TableLoad
from dpuflow.dpu.compiler.scheduling.contents import Patch
from dpuflow.dpu.compiler.scheduling.costs import compute_cycles, table_cycles
from dpuflow.dpu.compiler.scheduling.tasks import Block, Task, Window
from dpuflow.dpu.isa import Queue
from dpuflow.dpu.target import BANK_DEPTH, Target


def place(groups: Sequence[Sequence[Task]], target: Target) -> Iterator[list[Command]]:
    """The commands of each group, in an order in which they could run one by one."""
    placer = _Placer(Chip((task for tasks in groups for task in tasks), target), target)
    return map(placer.run, groups)


class _Placer:
    def __init__(self, chip: Chip, target: Target) -> None:
        self._chip, self._target = chip, target
        self._rings = {bank: ParameterRing() for bank in Bank}

    def run(self, tasks: Sequence[Task]) -> list[Command]:
        chip, first = self._chip, len(self._chip.commands)
        for task in tasks:
            layer, (blocks, rows, columns, words) = task.layer, task.write
            chip.clock += task.pace
            if isinstance(layer, Load):
                chip.note(blocks[0], Patch(rows, columns, words, layer.origin, view=layer.view))
            elif isinstance(layer, Store):
                self._store(task, layer)
            elif isinstance(layer, Copy) and not all(
                patch.writer for _, patch in chip.patches(task.reads[0])
            ):
                self._copy_through_ddr(task)
            else:
                self._compute(task)
            chip.finish(task.blocks)
        return chip.commands[first:]

    def _compute(self, task: Task) -> None:
        chip, layer, (blocks, rows, columns, words) = self._chip, task.layer, task.write
        inputs = [block for read in task.reads for block in read.blocks]
        chip.admit(inputs, blocks[0])
        after = [writer for read in task.reads for writer in chip.load(read)] + chip.fence(blocks[0])
        tables = [self._table(entry.table, layer.origin) for entry in layer.parameters]
        after += [resident.users[0] for resident in tables]
        places = tuple(tuple(map(chip.place, read.blocks)) for read in task.reads)
        addresses = tuple(resident.start % BANK_DEPTH for resident in tables)
        work = Compute(layer, rows, columns, places, chip.place(blocks[0]), addresses)
        command = chip.issue(layer.queue, after, work, task.cycles, layer.origin, [*inputs, *blocks])
        for resident in tables:
            resident.users.append(command)
        chip.note(blocks[0], Patch(rows, columns, words, layer.origin, writer=command))

    def _table(self, table: Table, origin: str) -> Resident:
        """Its first user is the LOAD."""
        ring = self._rings[table.bank]
        if resident := ring.find(table):
            return resident
        resident, waits = ring.admit(table)
        waits += self._chip.saves_into(table.view, range(table.view.extent[0]), range(table.view.extent[1]))
        work = TableLoad(table, resident.start % BANK_DEPTH)
        resident.users.append(
            self._chip.issue(Queue.LOAD, waits, work, table_cycles(table, self._target), origin)
        )
        return resident

    def _copy_through_ddr(self, task: Task) -> None:
        chip, (source,), (blocks, rows, columns, words) = self._chip, task.reads, task.write
        patches, word_bytes = [patch for _, patch in chip.patches(source)], self._target.word_bytes
        chip.back_up(source.blocks[0], patches)
        for patch in patches:
            taken = common(patch.words, source.words)
            lanes = shifted(taken, -patch.words.start)
            view = patch.view and patch.view.channels(lanes.start * word_bytes, lanes.stop * word_bytes)
            moved = shifted(taken, words.start - source.words.start)
            chip.note(blocks[0], Patch(rows, columns, moved, task.layer.origin, view=view))

    def _store(self, task: Task, layer: Store) -> None:
        chip, (blocks, rows, columns, words) = self._chip, task.write
        patches, word_bytes = [patch for _, patch in chip.patches(task.write)], self._target.word_bytes
        relayed = any(not patch.writer or patch.writer.queue is Queue.LOAD for patch in patches)
        scratch = Window(Buffer(1, 1, 1), columns[:1], words[:1]).block(0) if relayed else None
        chip.admit(list(blocks), scratch)
        after = chip.load(task.write)
        if scratch:
            after = [self._relay(task, scratch, after)]
        chip.transfer(Queue.SAVE, after, blocks[0], Patch(rows, columns, words, layer.origin), layer.view)
        for patch in patches:
            lanes = shifted(patch.words, -words.start)
            inside = lanes.start >= 0 and lanes.stop * word_bytes <= layer.view.extent[2]
            if inside and patch.columns == columns and not patch.view:
                patch.view = layer.view.channels(lanes.start * word_bytes, lanes.stop * word_bytes)

    def _relay(self, task: Task, scratch: Block, after: list[Command]) -> Command:
        """No LOAD of AMD's signals a SAVE, so a one-word ELEW passes the token on."""
        chip, (blocks, rows, columns, words) = self._chip, task.write
        word = Operand(blocks[0].window.buffer, words[:1])
        layer = Elementwise(origin=task.layer.origin, inputs=(word,), output=word)
        work = Compute(layer, rows[:1], columns[:1], ((chip.place(blocks[0]),),), chip.place(scratch), ())
        cycles = compute_cycles(layer, 1, 1, self._target)
        command = chip.issue(
            Queue.MISC, after + chip.fence(scratch), work, cycles, layer.origin, [*blocks, scratch]
        )
        chip.finish([scratch])
        return command
