"""Executes instructions: gathers an instruction's spans, has its unit compute, and scatters the result."""

import numpy as np

from dpuflow.dpu.isa import AluMode, Opcode
from dpuflow.dpu.listing import Listing
from dpuflow.dpu.simulator import units
from dpuflow.dpu.simulator.jit import entry, inner, int32, int64, uint64
from dpuflow.dpu.simulator.memory import Ddr
from dpuflow.dpu.simulator.spans import (
    READ_BANK,
    READ_CONSTANT,
    RESULT,
    SCRATCH_CELLS,
    WINDOW,
    WRITE_BANK,
    WRITE_DDR,
)
from dpuflow.dpu.simulator.units import LARGEST, fill, mask_channels
from dpuflow.dpu.target import BANK_DEPTH

# Once instruction i has read undefined memory, what comes of it carries the mark _FIRST_MARK + i.
_NEVER_WRITTEN = LARGEST + 1
_FIRST_MARK = LARGEST + 2

_LOAD, _SAVE, _CONV, _ALU, _ELEW = map(int, (Opcode.LOAD, Opcode.SAVE, Opcode.CONV, Opcode.ALU, Opcode.ELEW))
_MAX = int(AluMode.MAX)


class Core:
    def __init__(self, listing: Listing, ddr: Ddr) -> None:
        self._listing, self._ddr = listing, ddr
        lanes = listing.target.word_bytes
        self._banks = np.full((listing.target.bias_bank + 1) * BANK_DEPTH * lanes, _NEVER_WRITTEN, np.int32)
        self._shifts = listing.instructions["shift_read"][listing.operands]
        self._cells = np.zeros(SCRATCH_CELLS, np.int32)
        self._narrow = np.zeros((lanes + 1) * BANK_DEPTH * lanes, np.int16)
        self._lane_state = np.zeros((2, BANK_DEPTH * lanes), np.int32)

    def execute(self, indices: np.ndarray, spans: np.ndarray) -> None:
        listing, ddr = self._listing, self._ddr
        save, reader = _execute(
            listing.instructions, self._shifts, indices, spans, listing.target.word_bytes,
            self._banks, ddr.data, ddr.written, ddr.bounds, self._cells, self._narrow, self._lane_state,
        )  # fmt: skip
        if save >= 0:
            loaded = listing.opcodes[reader] == Opcode.LOAD
            source = (
                "DDR that was never written or is outside its segment"
                if loaded
                else "a bank word that was never written"
            )
            problem = f"instruction {save} saves undefined data: instruction {reader} read {source}"
            raise listing.fault(problem, *dict.fromkeys((save, reader)))


@inner
def _move_bank(span: np.void, lanes: int, mark: int, banks: np.ndarray, cells: np.ndarray) -> None:
    for pixel in range(span["count"]):
        address, left = span["address"] + pixel * span["step"], int64(span["width"])
        cell = span["cell"] + pixel * span["pitch"]
        while left:
            address %= BANK_DEPTH
            words = min(left, BANK_DEPTH - address)
            start = (span["memory"] * BANK_DEPTH + address) * lanes
            if span["kind"] == READ_BANK:
                for offset in range(words * lanes):
                    value = banks[uint64(start + offset)]
                    cells[uint64(cell + offset)] = mark if value == _NEVER_WRITTEN else value
            else:
                for offset in range(words * lanes):
                    banks[uint64(start + offset)] = cells[uint64(cell + offset)]
            address, left, cell = address + words, left - words, cell + words * lanes


@inner
def _read_ddr(
    span: np.void,
    op: np.void,
    mark: int,
    data: np.ndarray,
    written: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
) -> None:
    for pixel in range(span["count"]):
        start = span["address"] + pixel * span["step"]
        to_cell = span["cell"] + pixel * span["pitch"] - start
        low, high = max(start, int64(span["low"])), min(start + span["width"], int64(span["high"]))
        if span["kind"] == READ_CONSTANT:
            fill(cells, to_cell + low, high - low, int64(op["const_value"]))
            continue
        base, end = bounds[span["memory"]], bounds[span["memory"] + 1]
        for address in range(low, high):
            byte = uint64(base + address)
            cells[uint64(to_cell + address)] = data[byte] if base + address < end and written[byte] else mark


@inner
def _write_ddr(
    span: np.void, data: np.ndarray, written: np.ndarray, bounds: np.ndarray, cells: np.ndarray
) -> int:
    """Returns the largest cell, which is a mark if any is."""
    largest = int32(0)
    for pixel in range(span["count"]):
        start, cell = (
            bounds[span["memory"]] + span["address"] + pixel * span["step"],
            span["cell"] + pixel * span["pitch"],
        )
        for offset in range(span["width"]):
            value = cells[uint64(cell + offset)]
            data[uint64(start + offset)], written[uint64(start + offset)] = value, True
            largest = max(largest, value)
    return largest


@entry
def _execute(
    instructions: np.ndarray,
    shifts: np.ndarray,
    indices: np.ndarray,
    spans: np.ndarray,
    lanes: int,
    banks: np.ndarray,
    data: np.ndarray,
    written: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
    narrow: np.ndarray,
    lane_state: np.ndarray,
) -> tuple[int, int]:
    """The first SAVE of undefined data and the instruction that first read it, or -1 twice."""
    at = 0
    for position in range(len(indices)):
        index = indices[position]
        op, mark = instructions[index], _FIRST_MARK + index
        opcode, channels = op["opcode"], op["channel_group"] * lanes
        pitch = (op["channel"] + lanes - 1) // lanes * lanes
        rows = (op["valid_pixel_parallel"] - 1) * op["stride_h"] + op["kernel_h"]
        pixels = rows * ((op["length"] - 1) * op["stride_w"] + op["kernel_w"])
        padding = -128 if op["exec_mode"] == _MAX else 0
        if opcode == _LOAD:
            fill(cells, int64(RESULT), op["length"] * pitch, int64(0))
        elif opcode == _CONV or opcode == _ALU:  # noqa: SIM109
            fill(cells, int64(WINDOW), pixels * channels, padding)
        computed = False
        while at < len(spans) and spans[at]["position"] == position:
            span = spans[at]
            at += 1
            if span["kind"] >= WRITE_BANK and not computed:
                computed = True
                if opcode == _CONV or opcode == _ALU:  # noqa: SIM109
                    mask_channels(
                        cells, int64(WINDOW), pixels, channels, int64(op["channel_offset"]), padding
                    )
                if opcode == _CONV:
                    units.conv(op, lanes, cells, narrow, lane_state)
                elif opcode == _ALU:
                    units.alu(op, lanes, cells, lane_state)
                elif opcode == _ELEW:
                    units.elew(op, lanes, cells, shifts[index])
                elif op["argmax"]:
                    units.argmax(op, pitch, cells)
            if span["kind"] == READ_BANK or span["kind"] == WRITE_BANK:
                _move_bank(span, lanes, mark, banks, cells)
            elif span["kind"] != WRITE_DDR:
                _read_ddr(span, op, mark, data, written, bounds, cells)
            else:
                largest = _write_ddr(span, data, written, bounds, cells)
                if largest > LARGEST:
                    return index, largest - _FIRST_MARK
    return -1, -1
