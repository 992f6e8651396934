"""Dilated and transposed convolutions as plain ones, each of which makes a regular part of the output."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import gcd
from typing import NamedTuple

import numpy as np

from dpuflow.dpu import rounding
from dpuflow.dpu.arithmetic import conv_shifts
from dpuflow.dpu.compiler.ddr import WHOLE, Region
from dpuflow.dpu.compiler.layers import Walk
from dpuflow.dpu.compiler.lowering.builder import Builder
from dpuflow.dpu.compiler.lowering.channelwise import depthwise
from dpuflow.dpu.compiler.lowering.dense import convolve
from dpuflow.dpu.compiler.lowering.kernel import Kernel, Window
from dpuflow.dpu.compiler.lowering.padding import padded
from dpuflow.dpu.compiler.lowering.values import Value
from dpuflow.graph import ops

# From a fix point of 5 up, saturation does the rest of ReLU6.
_ACTS = {
    ops.Act.NONE: rounding.ACT_NONE,
    ops.Act.RELU: rounding.ACT_RELU,
    ops.Act.RELU6: rounding.ACT_RELU,
    ops.Act.LEAKY: rounding.ACT_LEAKY,
}


class _Phase(NamedTuple):
    """Along one axis: these outputs come from these inputs, by these taps of the kernel."""

    outputs: range
    inputs: range
    taps: range
    walk: Walk


def lower_filter(
    builder: Builder, op: ops.Filter, value: Value, size: ops.Pair, fix_points: ops.Pair, conv_share: float
) -> Iterator[tuple[Value, Region]]:
    shifts = conv_shifts(op, *fix_points)
    fields = {"shift_cut": shifts.cut, "shift_bias": shifts.bias, "act_type": _ACTS[op.act]}
    bias = op.bias.values >> min(shifts.bias_dropped, 7)
    phases = _transposed_phases if isinstance(op, ops.TransposedConv) else _dilated_phases
    for rows, columns in product(*(phases(op, axis, value.extent[axis], size[axis]) for axis in (0, 1))):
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
        yield made, (_slice(rows.outputs), _slice(columns.outputs), WHOLE)


def _dilated_phases(op: ops.Filter, axis: int, inputs: int, outputs: int) -> Iterator[_Phase]:
    stride, pad, kernel = op.stride[axis], op.pad[2 * axis], op.kernel[axis]
    dilation = op.dilation[axis] if kernel > 1 else 1
    shared = gcd(stride, dilation)
    for first in range(min(dilation // shared, outputs)):
        skipped, start = divmod(first * stride - pad, dilation)
        walk = Walk(kernel, stride // shared, -skipped)
        yield _Phase(
            range(first, outputs, dilation // shared), range(start, inputs, dilation), range(kernel), walk
        )


def _transposed_phases(op: ops.Filter, axis: int, inputs: int, outputs: int) -> Iterator[_Phase]:
    stride, pad, kernel = op.stride[axis], op.pad[2 * axis], op.kernel[axis]
    for first in range(min(stride, outputs)):
        last_input, lowest_tap = divmod(first + pad, stride)
        taps = range(lowest_tap, kernel, stride)[::-1]
        length = max(1, len(taps))
        yield _Phase(
            range(first, outputs, stride), range(inputs), taps, Walk(length, 1, length - 1 - last_input)
        )


def _slice(items: range) -> slice:
    return slice(items.start, items.stop, items.step)


def _window(builder: Builder, value: Value, rows: _Phase, columns: _Phase) -> tuple[Value, Window]:
    """The input of one phase, such that every window has a real tap, as the padding fields need."""
    window = Window(rows.walk, columns.walk, (len(rows.outputs), len(columns.outputs)))
    spans = [phase.walk.under(range(len(phase.outputs))) for phase in (rows, columns)]
    corner, size = (rows.walk.pad, columns.walk.pad), (len(spans[0]), len(spans[1]))
    if not (rows.inputs and columns.inputs):
        corner = size
    elif (len(rows.inputs), len(columns.inputs)) != value.extent[:2]:
        value = builder.load(builder.in_ddr(value)[_slice(rows.inputs), _slice(columns.inputs), WHOLE])
    if all(_has_real_taps(phase) for phase in (rows, columns)):
        return value, window
    unpadded = replace(window, rows=rows.walk._replace(pad=0), columns=columns.walk._replace(pad=0))
    return builder.load(padded(builder, value, corner, size)), unpadded


def _has_real_taps(phase: _Phase) -> bool:
    ends = (range(len(phase.outputs))[:1], range(len(phase.outputs))[-1:])
    return phase.walk.pad >= 0 and all(phase.walk.reads(end, len(phase.inputs)) for end in ends)
