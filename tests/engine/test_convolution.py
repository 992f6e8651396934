"""The compiled convolutions against sums taken one tap at a time in int64."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dpuflow.dpu.arithmetic import conv_shifts
from dpuflow.dpu.rounding import ACT_LEAKY, ACT_NONE, ACT_RELU, ACT_RELU6, finish_conv
from dpuflow.engine import Engine
from dpuflow.errors import InputError
from dpuflow.graph import GraphBuilder, ops
from tests import needs

ACT_CODES = dict(zip(ops.Act, (ACT_NONE, ACT_RELU, ACT_RELU6, ACT_LEAKY), strict=True))


def sums(op, x, shape):
    total = np.zeros(shape[1:], np.int64)
    for i, j in product(*map(range, op.kernel)):
        weights = op.weights.values[:, i, j].astype(np.int64)
        products = x[0] * weights[:, 0] if op.is_depthwise else x[0] @ weights.T
        walked = shape if isinstance(op, ops.Conv) else x.shape
        rows = np.arange(walked[1]) * op.stride[0] + i * op.dilation[0] - op.pad.top
        columns = np.arange(walked[2]) * op.stride[1] + j * op.dilation[1] - op.pad.left
        reached = x.shape if isinstance(op, ops.Conv) else shape
        good_rows, good_columns = (rows >= 0) & (rows < reached[1]), (columns >= 0) & (columns < reached[2])
        near, far = np.ix_(good_rows, good_columns), np.ix_(rows[good_rows], columns[good_columns])
        if isinstance(op, ops.Conv):
            total[near] += products[far]
        else:
            total[far] += products[near]
    return total


def check(op, x, cut):
    op = replace(op, bias=replace(op.bias, fix_point=op.bias.fix_point + cut + 4))
    builder = GraphBuilder("conv")
    y = builder.add(op, builder.input("x", x.shape, cut + 4), origin="y", fix_point=4)
    shifts = conv_shifts(op, cut + 4, 4)
    bias = op.bias.values.astype(np.int64) >> shifts.bias_dropped
    expected = finish_conv(sums(op, x, y.shape), bias, shifts.bias, cut, ACT_CODES[op.act])
    np.testing.assert_array_equal(Engine(builder.finish(y))({"x": x})["y"][0], expected)
    return expected


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=400)
@given(st.data(), st.sampled_from([ops.Conv, ops.TransposedConv]), st.booleans(), st.sampled_from(ops.Act))
def test_any_convolution_is_exact(data, kind, depthwise, act):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    channels, filters = data.draw(pairs(1, 37))
    kernel, size = data.draw(pairs(1, 4)), data.draw(pairs(1, 23))
    shape = (channels, *kernel, 1) if depthwise else (filters, *kernel, channels)
    weights = rng.integers(-128, 128, shape, np.int8) * (rng.random(shape) < rng.choice([0.02, 1, 1]))
    bias = ops.Parameter(rng.integers(-128, 128, shape[0], np.int8), int(rng.integers(-10, 4)))
    pad = ops.Padding(*rng.integers(0 if kind is ops.Conv else -1, 4, 4).tolist())
    stride, dilation, groups = data.draw(pairs(1, 3)), data.draw(pairs(1, 2)), channels if depthwise else 1
    op = kind(ops.Parameter(weights, 0), bias, stride, pad, dilation, groups, act)
    x = rng.integers(-128, 128, (1, *size, channels), np.int8)
    try:
        assume(min(GraphBuilder("g").add(op, GraphBuilder("g").input("x", x.shape), origin="y").shape) > 0)
    except InputError:
        assume(False)
    check(op, x, int(rng.integers(0, 12)))


@pytest.mark.parametrize("groups", [1, 24])
def test_a_map_of_many_bands_is_exact(groups):
    rng = np.random.default_rng(0)
    weights = ops.Parameter(rng.integers(-128, 128, (24, 3, 3, 24 // groups), np.int8), 0)
    bias = ops.Parameter(rng.integers(-128, 128, 24, np.int8), -4)
    op = ops.Conv(weights, bias, pad=ops.Padding(1, 1, 1, 1), groups=groups)
    check(op, rng.integers(-128, 128, (1, 67, 131, 24), np.int8), 9)


@pytest.mark.parametrize("act", ops.Act)
@pytest.mark.parametrize("cut", [0, 16, 22, 23])
def test_the_largest_sums_are_exact(act, cut):
    """A full weight bank of extreme values, with the largest bias shift."""
    weights = np.full((4, 4, 2, 4096), -128, np.int8)
    weights[1], weights[2, :2] = 127, 127
    bias = ops.Parameter(np.array([127, -128, 1, -1], np.int8), -19)
    x = np.full((1, 4, 3, 4096), -128, np.int8)
    x[0, 0, 2] = 127
    assert check(ops.Conv(ops.Parameter(weights, 0), bias, act=act), x, cut).max() >= 64


def test_large_sums_that_cancel_keep_their_last_bit():
    weights = np.full((1, 1, 8, 4096), 127, np.int8)
    weights[0, 0, 4:] = -127
    x = np.full((1, 1, 8, 4096), 127, np.int8)
    x[0, 0, 0, 0], weights[0, 0, 0, 0], weights[0, 0, 4, 0] = 3, 1, 0
    op = ops.Conv(ops.Parameter(weights, 0), ops.Parameter(np.zeros(1, np.int8), 0))
    assert check(op, x, 0).item() == 3


@pytest.mark.parametrize(("channels", "cut"), [(8, -1), (2**16, 8)])
def test_what_no_dpu_can_compute_is_refused(channels, cut):
    zeros = np.zeros((1, 1, 1, channels), np.int8)
    with pytest.raises(ValueError, match="beyond the DPU"):
        check(ops.Conv(ops.Parameter(zeros, 0), ops.Parameter(np.zeros(1, np.int8), 0)), zeros, cut)


def test_a_processor_without_avx2_gives_the_same(tmp_path):
    code = "from tests.engine.test_convolution import test_a_map_of_many_bands_is_exact as t; t(1); t(24)"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, cwd=needs.ROOT, check=True)
