"""Dilated and transposed convolutions as plain ones, each of which makes a regular part of the output."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from dpuflow.dpu import rounding
from dpuflow.dpu.arithmetic import conv_shifts
from dpuflow.dpu.compiler.ddr import WHOLE, Region
from dpuflow.dpu.compiler.lowering.builder import Builder
from dpuflow.dpu.compiler.lowering.channelwise import depthwise
from dpuflow.dpu.compiler.lowering.dense import convolve
from dpuflow.dpu.compiler.lowering.kernel import Kernel, Window
from dpuflow.dpu.compiler.lowering.padding import padded
from dpuflow.dpu.compiler.lowering.phases import Mosaic, Phase, dilated_phases, transposed_phases
from dpuflow.dpu.compiler.lowering.values import Value
from dpuflow.dpu.compiler.ranges import as_slice
from dpuflow.dpu.target import BANK_DEPTH
from dpuflow.graph import ops

# From a fix point of 5 up, saturation does the rest of ReLU6.
_ACTS = {
    ops.Act.NONE: rounding.ACT_NONE,
    ops.Act.RELU: rounding.ACT_RELU,
    ops.Act.RELU6: rounding.ACT_RELU,
    ops.Act.LEAKY: rounding.ACT_LEAKY,
}
_SMALL_PHASE_PIXELS = 64
_FEW_PHASES = 16
_MOST_PHASES = 400
"""More take too long to schedule."""


def lower_filter(
    builder: Builder, op: ops.Filter, value: Value, size: ops.Pair, fix_points: ops.Pair, conv_share: float
) -> Iterator[tuple[Value, Region]]:
    shifts = conv_shifts(op, *fix_points)
    fields = {"shift_cut": shifts.cut, "shift_bias": shifts.bias, "act_type": _ACTS[op.act]}
    bias = op.bias.values >> min(shifts.bias_dropped, 7)
    phases_along = transposed_phases if isinstance(op, ops.TransposedConv) else dilated_phases
    phases = [list(phases_along(op, axis, value.extent[axis], size[axis])) for axis in (0, 1)]
    mosaics = dict(_mosaics(op, phases, size, builder.word_bytes))
    for axis, mosaic in mosaics.items():
        value, phases[axis] = mosaic.gather(builder, value), [mosaic.phase]
    for rows, columns in product(*phases):
        source, window = _window(builder, value, rows, columns)
        weights = op.weights.values[:, rows.taps][:, :, columns.taps]
        if not weights.size:
            weights = np.zeros(
                (len(weights), rows.walk.kernel, columns.walk.kernel, weights.shape[3]), np.int8
            )
        kernel = Kernel(weights, bias, fields, window)
        made = (
            depthwise(builder, source, kernel, conv_share)
            if op.is_depthwise
            else convolve(builder, source, kernel)
        )
        for mosaic in reversed(mosaics.values()):
            made = mosaic.scatter(builder, made)
        yield (
            made,
            (WHOLE, WHOLE, WHOLE) if mosaics else (as_slice(rows.outputs), as_slice(columns.outputs), WHOLE),
        )


def _mosaics(
    op: ops.Filter, phases: list[list[Phase]], size: ops.Pair, word_bytes: int
) -> Iterator[tuple[int, Mosaic]]:
    """A wide dilation has many small phases, and each alone would load all the weights for a few pixels."""
    count = len(phases[0]) * len(phases[1])
    are_small = count > _FEW_PHASES and size[0] * size[1] <= _SMALL_PHASE_PIXELS * count
    weights_stay = op.weights.values.size <= BANK_DEPTH * word_bytes**2
    if (
        are_small
        and (count > _MOST_PHASES or not weights_stay)
        and isinstance(op, ops.Conv)
        and op.stride == (1, 1)
    ):
        yield from ((axis, Mosaic(own, axis)) for axis, own in enumerate(phases) if len(own) > 1)


def _window(builder: Builder, value: Value, rows: Phase, columns: Phase) -> tuple[Value, Window]:
    """The input of one phase, such that every window has a real tap, as the padding fields need."""
    window = Window(rows.walk, columns.walk, (len(rows.outputs), len(columns.outputs)))
    spans = [phase.walk.under(range(len(phase.outputs))) for phase in (rows, columns)]
    corner, size = (rows.walk.pad, columns.walk.pad), (len(spans[0]), len(spans[1]))
    if not (rows.inputs and columns.inputs):
        corner = size
    elif (len(rows.inputs), len(columns.inputs)) != value.extent[:2]:
        value = builder.load(builder.in_ddr(value)[as_slice(rows.inputs), as_slice(columns.inputs), WHOLE])
    if all(_has_real_taps(phase) for phase in (rows, columns)):
        return value, window
    unpadded = replace(window, rows=rows.walk._replace(pad=0), columns=columns.walk._replace(pad=0))
    return builder.load(padded(builder, value, corner, size)), unpadded


def _has_real_taps(phase: Phase) -> bool:
    ends = (range(len(phase.outputs))[:1], range(len(phase.outputs))[-1:])
    return phase.walk.pad >= 0 and all(phase.walk.reads(end, len(phase.inputs)) for end in ends)
