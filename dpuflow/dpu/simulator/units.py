"""What CONV, ALU and ELEW compute, on the scratch buffer.

A cell holds an int8 value, or above that range a mark that it is undefined. A result that depends on an
undefined cell takes over its mark. A weight of zero ends the dependence.
"""

import numpy as np

from dpuflow.dpu.isa import AluMode, ElewType
from dpuflow.dpu.rounding import activate, elew_operand, finish_conv, hard_sigmoid, round_to_int8
from dpuflow.dpu.simulator.jit import inner, int32, int64, uint64
from dpuflow.dpu.simulator.spans import BIAS, RESULT, WEIGHTS, WINDOW

LARGEST = 127

_DEPTHWISE, _UNBIASED = int(AluMode.DEPTHWISE), int(AluMode.DEPTHWISE_UNBIASED)
_PRELU, _LEAKY, _HARD_SIGMOID = int(AluMode.PRELU), int(AluMode.LEAKY), int(AluMode.HARD_SIGMOID)
_AVERAGE, _MULTIPLY = int(AluMode.AVERAGE), int(ElewType.MULTIPLY)
_ARGMAX_POSITION = 2


@inner
def fill(cells: np.ndarray, start: int, count: int, value: int) -> None:
    for offset in range(count):
        cells[uint64(start + offset)] = value


@inner
def mask_channels(cells: np.ndarray, start: int, pixels: int, channels: int, masked: int, value: int) -> None:
    masked = min(masked, channels)
    for pixel in range(pixels if masked else 0):
        fill(cells, start + (pixel + 1) * channels - masked, masked, value)


@inner
def _narrow(cells: np.ndarray, start: int, count: int, narrow: np.ndarray, to: int) -> int:
    """Copies cells to int16, which the processor multiplies fastest, and returns the largest."""
    largest = int32(0)
    for offset in range(count):
        cell = cells[uint64(start + offset)]
        narrow[uint64(to + offset)] = cell
        largest = cell if cell > largest else largest
    return largest


@inner
def _right_shift(field: int, flag: int) -> int:
    """These fields say left by their value, or with the flag set right by the rest."""
    return field - flag if field >= flag else -field


@inner
def conv(op: np.void, lanes: int, cells: np.ndarray, narrow: np.ndarray, lane_state: np.ndarray) -> None:
    channels = op["channel_group"] * lanes
    run = op["kernel_w"] * channels
    size = op["kernel_h"] * run
    row_cells = (op["length"] - 1) * op["stride_w"] * channels + run
    patch = lanes * size
    mask_channels(cells, int64(WEIGHTS), patch // channels, channels, int64(op["channel_offset"]), int64(0))
    for lane in range(lanes):
        lane_state[0, lane] = max(
            _narrow(cells, WEIGHTS + lane * size, size, narrow, lane * size), cells[BIAS + lane]
        )
    result = RESULT
    for y in range(op["valid_pixel_parallel"]):
        for x in range(op["length"]):
            corner = WINDOW + y * op["stride_h"] * row_cells + x * op["stride_w"] * channels
            largest = int32(0)
            for row in range(op["kernel_h"]):
                largest = max(
                    largest, _narrow(cells, corner + row * row_cells, run, narrow, patch + row * run)
                )
            for lane in range(0, lanes, 2):
                even = odd = int32(0)
                for tap in range(size):
                    value = narrow[uint64(patch + tap)]
                    even = int32(even + value * narrow[uint64(lane * size + tap)])
                    odd = int32(odd + value * narrow[uint64((lane + 1) * size + tap)])
                lane_state[1, lane], lane_state[1, lane + 1] = even, odd
            for lane in range(lanes):
                value = finish_conv(
                    int64(lane_state[1, lane]),
                    int64(cells[BIAS + lane]),
                    op["shift_bias"],
                    op["shift_cut"],
                    op["act_type"],
                )
                cells[result + lane] = lane_state[0, lane] if lane_state[0, lane] > LARGEST else value
            for tap in range(size if largest > LARGEST else 0):
                cell = cells[corner + tap // run * row_cells + tap % run]
                for lane in range(lanes if cell > LARGEST else 0):
                    if narrow[lane * size + tap]:
                        cells[result + lane] = cell
            result += lanes


@inner
def alu(op: np.void, lanes: int, cells: np.ndarray, lane_state: np.ndarray) -> None:
    channels, mode = op["channel_group"] * lanes, op["exec_mode"]
    row_cells = ((op["length"] - 1) * op["stride_w"] + op["kernel_w"]) * channels
    result = RESULT
    for y in range(op["valid_pixel_parallel"]):
        for x in range(op["length"]):
            corner = WINDOW + y * op["stride_h"] * row_cells + x * op["stride_w"] * channels
            for lane in range(channels):
                lane_state[0, lane], lane_state[1, lane] = -128, 0
            for row in range(op["kernel_h"]):
                for column in range(op["kernel_w"]):
                    pixel = corner + row * row_cells + column * channels
                    weights = WEIGHTS + (row * op["kernel_w"] + column) * channels
                    if mode == _DEPTHWISE or mode == _UNBIASED:  # noqa: SIM109
                        for lane in range(channels):
                            cell, weight = cells[uint64(pixel + lane)], cells[uint64(weights + lane)]
                            lane_state[0, lane] = max(
                                lane_state[0, lane], max(cell, weight) if weight else weight
                            )
                            lane_state[1, lane] += cell * weight
                    else:
                        for lane in range(channels):
                            cell = cells[uint64(pixel + lane)]
                            lane_state[0, lane] = max(lane_state[0, lane], cell)
                            lane_state[1, lane] += cell
            for lane in range(channels):
                largest, total = lane_state[0, lane], int64(lane_state[1, lane])
                parameter = (
                    cells[BIAS + lane]
                    if mode == _DEPTHWISE
                    else cells[WEIGHTS + lane]
                    if mode == _PRELU
                    else int32(0)
                )
                mark = max(largest, parameter)
                cells[result + lane] = (
                    mark if mark > LARGEST else _finish_alu(op, total, int64(largest), int64(parameter))
                )
            result += channels


@inner
def _finish_alu(op: np.void, total: int, largest: int, parameter: int) -> int:
    """`parameter` is the channel's bias or PReLU slope. Only a depthwise heeds act_type."""
    mode = op["exec_mode"]
    if mode == _DEPTHWISE or mode == _UNBIASED:  # noqa: SIM109
        return finish_conv(total, parameter, op["shift_bias"], op["shift_cut"], op["act_type"])
    if mode == _HARD_SIGMOID:
        return hard_sigmoid(total, op["shift_bias"], int64(op["shift_cut"]))
    if mode == _PRELU or mode == _LEAKY:  # noqa: SIM109
        value = total if total >= 0 else total * (parameter if mode == _PRELU else op["multi_factor"])
        right = _right_shift(op["shift_prelu_n"] if value < 0 else op["shift_prelu_p"], int64(32))
    else:
        value = total * op["multi_factor"] if mode == _AVERAGE else largest
        right = _right_shift(op["shift_cut"], int64(8))
    return round_to_int8(value, right)


@inner
def elew(op: np.void, lanes: int, cells: np.ndarray, shifts: np.ndarray) -> None:
    size = op["valid_pixel_parallel"] * op["length"] * op["channel_group"] * lanes
    multiplies = op["elew_type"] == _MULTIPLY
    right = _right_shift(op["shift_write"], int64(16)) + (4 if multiplies else 2)
    for offset in range(size):
        total, mark = int64(multiplies), int32(0)
        for operand in range(op["num"]):
            cell = cells[uint64(WINDOW + operand * size + offset)]
            aligned = elew_operand(int64(cell), shifts[operand])
            total = total * aligned if multiplies else total + aligned
            mark = max(mark, cell)
        cells[uint64(RESULT + offset)] = mark if mark > LARGEST else activate(total, right, op["act_type"])


@inner
def argmax(op: np.void, pitch: int, cells: np.ndarray) -> None:
    for pixel in range(RESULT, RESULT + op["length"] * pitch, pitch):
        best = pixel
        for cell in range(pixel, pixel + op["channel"]):
            best = cell if cells[cell] > cells[best] else best
        wants_position = op["argmax"] == _ARGMAX_POSITION and cells[best] <= LARGEST
        cells[pixel] = np.int8(best - pixel) if wants_position else cells[best]
