"""A filter without dilation, over an output of a given size."""

from dataclasses import dataclass

import numpy as np

from dpuflow.dpu.compiler.layers import Walk
from dpuflow.dpu.limits import rows_per_bank
from dpuflow.dpu.target import Target
from dpuflow.graph import ops

STAGE_WORDS = 512
"""The weights of one stage: a quarter of a bank, so that those of the next can be on their way."""


@dataclass(frozen=True)
class Window:
    rows: Walk
    columns: Walk
    size: ops.Pair

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    def for_banks(self, target: Target) -> "Window":
        """Sets the strides that a single output row or column leaves free."""
        shared = rows_per_bank(self.rows.kernel, self.rows.stride, self.size[0], target)
        columns = self.columns if self.size[1] > 1 else self.columns._replace(stride=1)
        return Window(self.rows._replace(stride=shared), columns, self.size)


@dataclass(frozen=True, eq=False)
class Kernel:
    weights: np.ndarray
    """Outputs, rows, columns and inputs; a depthwise kernel has one input."""
    bias: np.ndarray
    fields: dict[str, int]
    window: Window


def in_words(values: np.ndarray, word_bytes: int) -> np.ndarray:
    """Splits the first axis into words and lanes, filling the last word with zeros."""
    filled = np.zeros((-(-len(values) // word_bytes) * word_bytes, *values.shape[1:]), np.int8)
    filled[: len(values)] = values
    return filled.reshape(-1, word_bytes, *values.shape[1:])
