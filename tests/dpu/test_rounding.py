from fractions import Fraction
from math import floor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpuflow.dpu import rounding

ACTS = {
    rounding.ACT_NONE: lambda v: v,
    rounding.ACT_RELU: lambda v: max(v, 0),
    rounding.ACT_LEAKY: lambda v: v if v > 0 else v * Fraction(26, 256),
    rounding.ACT_RELU6: lambda v: min(max(v, 0), 96),
}


@given(st.integers(-5000, 5000), st.integers(-3, 8) | st.integers(-90, 90), st.sampled_from(list(ACTS)))
def test_activation_then_one_rounding_with_halves_up(start, right, act):
    values = np.arange(start, start + 40)
    exact = [floor(ACTS[act](value / Fraction(2) ** right) + Fraction(1, 2)) for value in values.tolist()]
    assert rounding.activate(values, right, act).tolist() == np.clip(exact, -128, 127).tolist()
