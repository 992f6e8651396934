"""Along one axis, a dilated or transposed convolution is several plain ones: its phases."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from dpuflow.dpu.compiler.ddr import Area, View, along
from dpuflow.dpu.compiler.layers import Walk
from dpuflow.dpu.compiler.lowering.builder import Builder
from dpuflow.dpu.compiler.lowering.values import Value
from dpuflow.dpu.compiler.ranges import as_slice, shifted
from dpuflow.graph import ops


class Phase(NamedTuple):
    """These outputs come from these inputs, by these taps of the kernel."""

    outputs: range
    inputs: range
    taps: range
    walk: Walk


def dilated_phases(op: ops.Filter, axis: int, inputs: int, outputs: int) -> Iterator[Phase]:
    stride, pad, kernel = op.stride[axis], op.pad[2 * axis], op.kernel[axis]
    dilation = op.dilation[axis] if kernel > 1 else 1
    shared = gcd(stride, dilation)
    for first in range(min(dilation // shared, outputs)):
        skipped, start = divmod(first * stride - pad, dilation)
        walk = Walk(kernel, stride // shared, -skipped)
        yield Phase(
            range(first, outputs, dilation // shared), range(start, inputs, dilation), range(kernel), walk
        )


def transposed_phases(op: ops.Filter, axis: int, inputs: int, outputs: int) -> Iterator[Phase]:
    stride, pad, kernel = op.stride[axis], op.pad[2 * axis], op.kernel[axis]
    for first in range(min(stride, outputs)):
        last_input, lowest_tap = divmod(first + pad, stride)
        taps = range(lowest_tap, kernel, stride)[::-1]
        length = max(1, len(taps))
        yield Phase(
            range(first, outputs, stride), range(inputs), taps, Walk(length, 1, length - 1 - last_input)
        )


class Mosaic:
    """Phases of stride 1 with the same taps, laid end to end so that one convolution makes them all.

    Neighbours share their padding. The outputs whose windows straddle two phases are dropped.
    """

    def __init__(self, phases: Sequence[Phase], axis: int) -> None:
        self._axis = axis
        self._inputs: list[tuple[range | None, range]] = []
        self._outputs: list[tuple[range | None, range]] = []
        filled = end = 0
        for phase in phases:
            window = phase.walk.under(range(len(phase.outputs)))
            real = phase.walk.reads(range(len(phase.outputs)), len(phase.inputs))
            start = max(filled, end - (real.start - window.start)) if real else filled
            self._outputs.append((shifted(range(len(phase.outputs)), start), phase.outputs))
            end = max(end, start + len(window))
            if real:
                place = shifted(real, start - window.start)
                self._inputs += [(None, range(filled, place.start)), (phase.inputs[as_slice(real)], place)]
                filled = place.stop
        self._inputs.append((None, range(filled, end)))
        taps = phases[0].taps
        self.phase = Phase(range(end - len(taps) + 1), range(end), taps, Walk(len(taps)))

    def gather(self, builder: Builder, value: Value) -> Value:
        return self._moved(builder, value, self._inputs)

    def scatter(self, builder: Builder, made: Value) -> Value:
        return self._moved(builder, made, self._outputs)

    def _moved(self, builder: Builder, value: Value, moves: list[tuple[range | None, range]]) -> Value:
        """Each move is what to take, or None for zeros, and where to put it."""
        extent, stored = list(value.extent), builder.in_ddr(value)
        extent[self._axis] = sum(len(place) for _, place in moves)
        view = View.fresh(Area.WORKSPACE, (extent[0], extent[1], extent[2]))
        for taken, place in moves:
            if place:
                part = view[along(self._axis, as_slice(place))]
                source = stored[along(self._axis, as_slice(taken))] if taken else None
                builder.store(builder.load(source) if source else builder.zeros(part), part)
        return builder.load(view)
