"""The cycles that the scheduler reckons with."""

from functools import lru_cache

from dpuflow.dpu.compiler.ddr import View
from dpuflow.dpu.compiler.layers import Conv, Layer, Table
from dpuflow.dpu.target import Target
from dpuflow.dpu.timing.reference import ISSUE_CYCLES


def compute_cycles(layer: Layer, rows: int, columns: int, target: Target) -> int:
    """For at most one tile of rows."""
    if isinstance(layer, Conv):
        return layer.steps * columns + ISSUE_CYCLES * len(layer.output.words) * layer.columns.phases
    return -(-rows // target.alu_rows) * (layer.steps * columns + ISSUE_CYCLES * (1 + len(layer.inputs)))


def transfer_cycles(view: View, rows: int, columns: int, target: Target) -> int:
    channels, repeat = view.extent[2], min(view.repeat[1], columns)
    return (
        rows * repeat * _row_cycles(-(-columns // repeat), channels, view.pixel_step, target.words(channels))
    )


def table_cycles(table: Table, target: Target) -> int:
    return transfer_cycles(table.view, table.view.extent[0], table.view.extent[1], target)


@lru_cache(maxsize=4096)
def _row_cycles(length: int, channels: int, step: int, words: int) -> int:
    runs = length if step > channels else 1
    return ISSUE_CYCLES + 8 + max(length * words, length * min(step, channels) // 16 + runs)
