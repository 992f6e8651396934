"""The DDR that a program sees: its segments, and which of their bytes hold anything."""

from collections.abc import Mapping

import numpy as np

from dpuflow.dpu.program import Port, Program
from dpuflow.errors import CheckFailed, InputError, suggestion

_SEGMENTS = 8
_MAX_BYTES = 1 << 31


class Ddr:
    """Segment n is `data[bounds[n]:bounds[n + 1]]`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        segments = program.segments
        sizes = [segments[number].size if number in segments else 0 for number in range(_SEGMENTS)]
        if min(sizes) < 0 or sum(sizes) > _MAX_BYTES or not segments.keys() <= set(range(_SEGMENTS)):
            raise InputError(f"'{program.name}' must have segments 0 to 7, of at most 2 GiB in all")
        self.bounds = np.cumsum([0, *sizes])
        self.data = np.zeros(self.bounds[-1], np.int8)
        self.written = np.zeros(self.bounds[-1], np.bool_)
        for number, segment in segments.items():
            content = np.frombuffer(segment.data, np.int8)[: segment.size]
            self._segment(self.data, number)[: len(content)] = content
            self._segment(self.written, number)[: len(content)] = True

    def _segment(self, memory: np.ndarray, number: int) -> np.ndarray:
        return memory[self.bounds[number] : self.bounds[number + 1]]

    def _tensor(self, memory: np.ndarray, port: Port) -> np.ndarray:
        try:
            return np.ndarray(
                port.tensor.shape,
                memory.dtype,
                self._segment(memory, port.segment),
                port.address,
                port.strides,
            )
        except (IndexError, TypeError, ValueError):
            raise self._fault(
                f"tensor '{port.tensor.name}' does not lie inside segment {port.segment}"
            ) from None

    def _fault(self, problem: str) -> CheckFailed:
        return CheckFailed(f"DPU program '{self._program.name}': {problem}")

    def write_inputs(self, inputs: Mapping[str, np.ndarray]) -> None:
        for port in self._program.inputs:
            name, shape = port.tensor.name, port.tensor.shape
            if name not in inputs:
                raise InputError(
                    f"input '{name}' is missing. {suggestion(name, inputs) if inputs else ''}".rstrip()
                )
            value = inputs[name]
            if value.dtype != np.int8 or value.shape != shape:
                raise InputError(f"input '{name}' must be int8 {shape}, and is {value.dtype} {value.shape}")
            self._tensor(self.data, port)[...] = value
            self._tensor(self.written, port)[...] = True

    def read_outputs(self) -> dict[str, np.ndarray]:
        for port in self._program.outputs:
            written = self._tensor(self.written, port)
            if not written.all():
                first = [int(axis) for axis in np.unravel_index(written.argmin(), written.shape)]
                count = written.size - np.count_nonzero(written)
                raise self._fault(
                    f"{count} values of output '{port.tensor.name}' are never written, from {first} on"
                )
        return {port.tensor.name: self._tensor(self.data, port).copy() for port in self._program.outputs}
