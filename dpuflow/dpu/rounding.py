"""The DPU's activation and rounding, shared by the engine and the simulator.

Each function takes integer NumPy arrays or scalars, and can be called from Numba code as it is.
The integers must be wide enough for the intermediate values: int64 always is.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dpuflow.dpu.arithmetic import HARD_SIGMOID_FACTOR

# The values of the instructions' act_type.
ACT_NONE = 0
ACT_RELU = 1
ACT_LEAKY = 3
ACT_RELU6 = 4

_LEAKY_FACTOR = 26
_LEAKY_SHIFT = 8
_RELU6_TOP = 96
# Longer shifts give the same int8 values, and would overflow.
_MOST_RIGHT, _MOST_LEFT = 62, 8

Integers = Any


@register_jitable
def round_to_int8(value: Integers, right: int) -> Integers:
    """floor(value / 2**right + 1/2), saturated; the type stays. A negative `right` shifts left."""
    down, up = min(max(right, 0), _MOST_RIGHT), min(max(-right, 0), _MOST_LEFT)
    rounded = ((value << up) + (1 << down >> 1)) >> down
    return np.minimum(np.maximum(rounded, -128), 127)


@register_jitable
def activate(value: Integers, right: int, act: int) -> Integers:
    """The activation of value / 2**right, rounded once."""
    if act == ACT_LEAKY:
        return round_to_int8(np.maximum(value << _LEAKY_SHIFT, value * _LEAKY_FACTOR), right + _LEAKY_SHIFT)
    rounded = round_to_int8(value, right)
    if act == ACT_NONE:
        return rounded
    return np.minimum(np.maximum(rounded, 0), _RELU6_TOP if act == ACT_RELU6 else 127)


@register_jitable
def finish_conv(total: Integers, bias: Integers, shift_bias: int, shift_cut: int, act: int) -> Integers:
    """A convolution's output, from its sum of products."""
    return activate(2 * total + (bias << shift_bias), shift_cut + 1, act)


@register_jitable
def hard_sigmoid(value: Integers, shift_bias: int, shift_cut: int) -> Integers:
    return np.maximum(round_to_int8(HARD_SIGMOID_FACTOR * (value + (3 << shift_bias)), shift_cut), 0)


@register_jitable
def elew_operand(value: Integers, shift_read: int) -> Integers:
    """An aligned operand of ELEW. It keeps two fraction bits, so a sum has two and a product four."""
    return (value << 2) >> shift_read
