"""Rough prices in DPU cycles, from shapes alone. They choose between forms and are never reported."""

from math import ceil, prod

from dpuflow.dpu.target import Target
from dpuflow.graph import ops

_DDR_BYTES_PER_CYCLE = 16
_DPU_LAYER = 100

# Assumed for NumPy on a Cortex-A53 beside a DPU at 300 MHz: 1 ns a multiply-add, 5 ns an element,
# 20 us an operator, and 0.3 ms to start the DPU and wait for it.
_HOST_MAC = 0.3
_HOST_ELEMENT = 1.5
_HOST_LAYER = 6_000
LAUNCH = 90_000


def _words(shape: ops.Shape, target: Target) -> int:
    return prod(shape[:-1]) * target.words(shape[-1]) if shape else 1


def dpu_cycles(op: ops.Op, inputs: list[ops.Shape], target: Target) -> float:
    """The busiest of the load, arithmetic and save queues."""
    output = op.shape(*inputs)
    loads, arithmetic = float(sum(_words(shape, target) for shape in inputs)), 0.0
    if isinstance(op, ops.Filter | ops.Pool):
        _, height, width, _ = inputs[0] if isinstance(op, ops.TransposedConv) else output
        rows, taps = target.alu_rows, prod(op.kernel)
        if isinstance(op, ops.Filter) and not op.is_depthwise:
            rows, taps = target.conv_rows, taps * target.words(op.in_channels)
            loads += taps * target.word_bytes * op.out_channels / _DDR_BYTES_PER_CYCLE
        arithmetic = ceil(height / rows) * width * target.words(output[3]) * taps
    return _DPU_LAYER + max(loads, arithmetic, _words(output, target))


def host_cycles(op: ops.Op, inputs: list[ops.Shape]) -> float:
    if isinstance(op, ops.Const | ops.Reshape | ops.Slice):
        return 0
    output = op.shape(*inputs)
    taps = prod(op.kernel) if isinstance(op, ops.Pool) else 1
    return _HOST_LAYER + _HOST_MAC * op.macs(inputs, output) + _HOST_ELEMENT * prod(output) * taps


def crossing_cycles(shape: ops.Shape) -> float:
    """To convert a tensor between float and int8 and copy it to or from the DPU's buffer."""
    return _HOST_ELEMENT * prod(shape)
