"""Spells a schedule's steps as instructions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from dpuflow.dpu import isa
from dpuflow.dpu.compiler.ddr import Storage, View
from dpuflow.dpu.compiler.handshake import Step
from dpuflow.dpu.compiler.layers import Bank, Conv, Elementwise, Move, Rearrange
from dpuflow.dpu.compiler.ranges import chunks
from dpuflow.dpu.compiler.scheduling.commands import Compute, Place, TableLoad, Transfer
from dpuflow.dpu.isa import Opcode, Queue
from dpuflow.dpu.limits import WINDOW_LINES
from dpuflow.dpu.target import BANK_DEPTH, Target
from dpuflow.progress import Progress, counted

Instruction = tuple[Opcode, dict[str, int]]

_BATCH_STEPS = 4096
"""Instructions take fifty times the memory until they are encoded."""
_BASES = ("bank_addr_in", "bank_addr_in_1", "bank_addr_in_2", "bank_addr_in_3")
_INITS = (Opcode.CONVINIT, Opcode.ALUINIT, Opcode.ELEWINIT)
_SHIFT_TO_ZERO = 24
"""Eight bits to the right, which rounds every int8 to 0."""
_LONGEST_MOVE = isa.largest(Opcode.LOAD, "length")
_LONGEST_DDR_STEP = isa.largest(Opcode.LOAD, "jump_read")
_LONGEST_BANK_STEP = isa.largest(Opcode.LOAD, "jump_write")


def emit(
    steps: Sequence[Step], addresses: Mapping[Storage, int], target: Target, progress: Progress
) -> tuple[bytes, tuple[str, ...]]:
    """The machine code, and the user's layer of each instruction."""
    speller, code, origins = _Speller(addresses, target), [], list[str]()
    batches = list(chunks(range(len(steps)), _BATCH_STEPS))
    for batch in counted(progress, "Writing instructions", batches, len(batches)):
        own = steps[batch.start : batch.stop]
        spelt = [list(speller.spell(step)) for step in own]
        origins += [step.origin for step, listing in zip(own, spelt, strict=True) for _ in listing]
        code.append(_encoded(spelt, [step.takes for step in own], [step.gives for step in own]))
    return b"".join([*code, _encoded([[(Opcode.END, {})]], [0], [0])]), (*origins, origins[-1])


def _encoded(listings: list[list[Instruction]], takes: list[int], gives: list[int]) -> bytes:
    """A listing's first instruction that is no INIT takes its tokens, and its last gives them."""
    instructions = isa.assemble(chain.from_iterable(listings))
    ends = np.cumsum([0, *map(len, listings)])
    working = np.flatnonzero(~np.isin(instructions["opcode"], _INITS))
    instructions["dpdon"] = instructions["dpdby"] = 1 << isa.queues(instructions)
    instructions["dpdon"][working[np.searchsorted(working, ends[:-1])]] |= np.array(takes, np.int32)
    instructions["dpdby"][ends[1:] - 1] |= np.array(gives, np.int32)
    return isa.encode(instructions)


class _Speller:
    def __init__(self, addresses: Mapping[Storage, int], target: Target) -> None:
        self._addresses, self._target = addresses, target
        self._tile = target.conv_rows
        self._in_force: dict[Opcode, dict[str, int]] = {}

    def spell(self, step: Step) -> Iterator[Instruction]:
        match work := step.work:
            case TableLoad():
                return self._table(work)
            case Transfer():
                return self._transfer(work, step.queue is Queue.LOAD)
            case Compute(layer=Conv()):
                return self._conv(work)
            case Compute(layer=Rearrange() as layer):
                return self._rearrange(work, layer.moves)
            case Compute(layer=Elementwise() as layer):
                return self._elementwise(work, layer.shifts)
        return self._alu(work)

    def _bank(self, place: Place, row: int) -> int:
        return place.group * self._tile + row // place.block.window.buffer.rows_per_bank % self._tile

    @staticmethod
    def _address(place: Place, row: int, column: int, word: int) -> int:
        window = place.block.window
        pixel = row % window.buffer.rows_per_bank * len(window.columns) + column - window.columns.start
        return (place.address + pixel * len(window.words) + word - window.words.start) % BANK_DEPTH

    def _ddr(self, view: View, row: int, column: int) -> dict[str, int]:
        address = self._addresses[view.storage] + view.address(row, column)
        return {"reg_id": view.storage.area, "ddr_addr": address, "channel": view.extent[2]}

    def _table(self, work: TableLoad) -> Iterator[Instruction]:
        view, target = work.table.view, self._target
        banks = {
            Bank.CONV_WEIGHTS: target.feature_banks,
            Bank.ALU_WEIGHTS: target.alu_weight_bank,
            Bank.BIAS: target.bias_bank,
        }
        steps = {"jump_read": view.extent[2], "jump_write": target.words(view.extent[2])}
        for row in range(view.extent[0]):
            for part in chunks(range(view.extent[1]), _LONGEST_MOVE):
                place = {
                    "bank_id": banks[work.table.bank] + row,
                    "bank_addr": (work.address + part.start * steps["jump_write"]) % BANK_DEPTH,
                }
                yield Opcode.LOAD, self._ddr(view, row, part.start) | place | steps | {"length": len(part)}

    def _transfer(self, work: Transfer, loading: bool) -> Iterator[Instruction]:
        place, rows, columns, word, view = work
        repeat = view.repeat[1]
        bank_step, ddr_step = len(place.block.window.words) * repeat, view.pixel_step
        parts = [columns[phase::repeat] for phase in range(min(repeat, len(columns)))]
        if bank_step > _LONGEST_BANK_STEP or ddr_step > _LONGEST_DDR_STEP:
            parts = list(chunks(columns, 1))
        for part in parts:
            jumps = (
                (ddr_step, bank_step)
                if len(part) > 1
                else (view.extent[2], self._target.words(view.extent[2]))
            )
            read, write = jumps if loading else jumps[::-1]
            common = {"length": len(part), "jump_read": read, "jump_write": write} | self._side_padding(
                view, part
            )
            for row in rows:
                bank = {
                    "bank_id": self._bank(place, row),
                    "bank_addr": self._address(place, row, part[0], word),
                }
                yield Opcode.LOAD if loading else Opcode.SAVE, self._ddr(view, row, part[0]) | bank | common

    def _side_padding(self, view: View, columns: range) -> dict[str, int]:
        if view.real is None:
            return {}
        channels = view.extent[2]
        overhangs = [
            over for column in columns if (over := column * view.pixel_step + channels - view.real.stop) > 0
        ]
        return {
            "pad_start": max(0, view.real.start - columns[0] * view.pixel_step),
            "pad_end": overhangs[0] + -channels % self._target.word_bytes if overhangs else 0,
            "pad_idx": max(1, len(overhangs)),
        }

    def _init(self, opcode: Opcode, fields: dict[str, int]) -> Iterator[Instruction]:
        if self._in_force.get(opcode) != fields:
            self._in_force[opcode] = fields
            yield opcode, fields

    def _row_runs(self, work: Compute, most: int) -> Iterator[range]:
        """As many rows as the unit makes and the base addresses reach."""
        rows, walk = work.rows, work.layer.rows
        line = self._tile * walk.stride
        while rows:
            reach = (walk.under(rows[:1]).start // line + WINDOW_LINES) * line
            count = min(most, (reach + walk.pad - walk.kernel) // walk.stride + 1 - rows.start)
            yield rows[:count]
            rows = rows[count:]

    def _window(self, work: Compute, rows: range, columns: range) -> tuple[dict[str, int], dict[str, int]]:
        """The fields that CONV and ALU share: those of the INIT, and those of the instruction."""
        layer, places = work.layer, work.inputs[0]
        (buffer, words), window = layer.inputs[0], places[0].block.window
        down, across = layer.rows.under(rows), layer.columns.under(range(columns[0], columns[-1] + 1))
        init = {
            "kernel_h": layer.rows.kernel,
            "kernel_w": layer.columns.kernel,
            "stride_h": layer.rows.stride,
            "stride_w": layer.columns.stride,
            "stride_offset_in": down.start % layer.rows.stride,
            "jump_read": len(window.words),
            "jump_read_endl": window.row_words if buffer.rows_per_bank > 1 else 1,
            "jump_write": len(work.output.block.window.words) * columns.step,
        }
        own = {
            "bank_id_in": self._bank(places[0], down.start),
            "bank_id_out": self._bank(work.output, rows.start),
            "pad_top": max(0, -down.start),
            "pad_left": max(0, -across.start),
            "pad_bottom": layer.rows.kernel - 1 - max(0, down.stop - buffer.height),
            "pad_right": layer.columns.kernel - 1 - max(0, across.stop - buffer.width),
        }
        first_line = down.start // (self._tile * buffer.rows_per_bank)
        bases = {
            place.block.line - first_line: self._address(place, 0, across.start, words.start)
            for place in places
        }
        return init | dict(layer.fields), own | {name: bases.get(lap, 0) for lap, name in enumerate(_BASES)}

    @staticmethod
    def _parameters(work: Compute, word: int, skip: int = 0) -> dict[str, int]:
        entries = zip(
            ("bank_addr_weights", "bank_addr_bias"),
            work.tables,
            work.layer.parameters,
            (skip, 0),
            strict=False,
        )
        return {
            name: (start + e.offset + word * e.step + more) % BANK_DEPTH for name, start, e, more in entries
        }

    def _conv(self, work: Compute) -> Iterator[Instruction]:
        layer, output = work.layer, work.output
        shared, phases = layer.output.buffer.rows_per_bank, layer.columns.phases
        for rows in self._row_runs(work, self._tile):
            for columns in (work.columns[phase::phases] for phase in range(min(phases, len(work.columns)))):
                init, own = self._window(work, rows, columns)
                init |= {
                    "valid_pixel_parallel": len(rows),
                    "stride_out": shared,
                    "stride_offset_out": rows.start % shared,
                    "jump_write_endl": output.block.window.row_words if shared > 1 else 1,
                }
                yield from self._init(Opcode.CONVINIT, init)
                own |= {"length": len(columns), "channel_group": len(layer.inputs[0].words)}
                skip = columns[0] % phases * layer.parameters[0].step // phases
                for index, word in enumerate(layer.output.words):
                    address = {"bank_addr_out": self._address(output, 0, columns[0], word)}
                    yield Opcode.CONV, own | address | self._parameters(work, index, skip)

    def _alu(self, work: Compute) -> Iterator[Instruction]:
        words = work.layer.output.words
        for rows in self._row_runs(work, self._target.alu_rows):
            init, own = self._window(work, rows, work.columns)
            yield from self._init(
                Opcode.ALUINIT, init | {"length": len(work.columns), "channel_group": len(words)}
            )
            own["bank_addr_out"] = self._address(work.output, 0, work.columns[0], words.start)
            yield Opcode.ALU, own | self._parameters(work, 0) | {"valid_pixel_parallel": len(rows)}

    def _elementwise(self, work: Compute, shifts: tuple[int, ...]) -> Iterator[Instruction]:
        """Rows that share a bank in the output are made in separate passes, which skip banks as they read."""
        layer, column = work.layer, work.columns[0]
        shared = work.output.block.window.buffer.rows_per_bank
        most = max(1, min(self._target.alu_rows, self._tile // shared))
        for rows in (run for phase in range(shared) for run in chunks(work.rows[phase::shared], most)):
            for number, ((place,), operand) in enumerate(zip(work.inputs, layer.inputs, strict=True)):
                own = {
                    "id": number,
                    "jump_bank": shared if len(rows) > 1 else 1,
                    "shift_read": shifts[number],
                }
                yield Opcode.ELEWINIT, self._operand(place, rows[0], column, operand.words) | own
            yield Opcode.ELEW, self._result(work, rows[0], work.columns, len(rows)) | dict(layer.fields)

    def _rearrange(self, work: Compute, moves: tuple[Move, ...]) -> Iterator[Instruction]:
        """Moves that differ only in going from and to the next bank share an instruction."""
        buffer, words = work.layer.inputs[0]
        places = {place.block.line: place for place in work.inputs[0]}
        runs: dict[tuple[int, ...], list[list[tuple[int, Move, dict[str, int]]]]] = defaultdict(list)
        for move in sorted(moves, key=lambda move: move.row):
            place = places[move.source_row // (self._tile * buffer.rows_per_bank)]
            operand = self._operand(place, move.source_row, move.source_column, words)
            bank, address = (
                self._bank(work.output, move.row),
                self._address(work.output, move.row, move.columns[0], 0),
            )
            alike = runs[
                operand["bank_id_in"] - bank, operand["bank_addr_in"], address, len(move.columns), move.zero
            ]
            if not (alike and alike[-1][-1][0] == bank - 1 and len(alike[-1]) < self._target.alu_rows):
                alike.append([])
            alike[-1].append((bank, move, operand))
        for run in (run for alike in runs.values() for run in alike):
            _, move, operand = run[0]
            yield Opcode.ELEWINIT, operand
            yield (
                Opcode.ELEW,
                self._result(work, move.row, move.columns, len(run))
                | {"shift_write": move.zero * _SHIFT_TO_ZERO},
            )

    def _operand(self, place: Place, row: int, column: int, words: range) -> dict[str, int]:
        return {
            "bank_id_in": self._bank(place, row),
            "bank_addr_in": self._address(place, row, column, words.start),
            "jump_read": len(place.block.window.words),
        }

    def _result(self, work: Compute, row: int, columns: range, rows: int) -> dict[str, int]:
        words = work.layer.output.words
        return {
            "bank_id_out": self._bank(work.output, row),
            "bank_addr_out": self._address(work.output, row, columns[0], words.start),
            "jump_write": len(work.output.block.window.words),
            "length": len(columns),
            "channel_group": len(words),
            "num": len(work.inputs),
            "valid_pixel_parallel": rows,
        }
