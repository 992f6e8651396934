"""SiLU, Mish and hard-swish as x times a gate made of ramps, fitted to each channel's own inputs.

A ramp, `clip(slope*x + offset, 0, 1)`, is a 1x1 depthwise with ReLU whose top is int8's. The gate is one ramp
or the mean of two.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from dpuflow.dpu.target import Target
from dpuflow.graph import Graph, GraphBuilder, Node, Tensor, ops
from dpuflow.quantizer.ceilings import per_channel
from dpuflow.quantizer.channels import is_gated
from dpuflow.quantizer.filters import with_integers
from dpuflow.quantizer.scales import GATE_FIX
from dpuflow.quantizer.survey import Seen
from dpuflow.quantizer.weights import round_to_nearest

_X = np.linspace(-8, 8, 65)
_CURVES = {
    ops.Function.SILU: _X * expit(_X),
    ops.Function.MISH: _X * np.tanh(np.logaddexp(0, _X)),
    ops.Function.HARD_SWISH: _X * (_X / 6 + 0.5).clip(0, 1),
}
# (slope, offset) of each ramp, where the search starts.
_STARTS = {
    ops.Function.SILU: ([(0.18, 0.5)], [(0.3, 0.5), (0.13, 0.5)]),
    ops.Function.MISH: ([(0.22, 0.62)], [(0.42, 0.6), (0.16, 0.66)]),
    ops.Function.HARD_SWISH: ([(1 / 6, 0.5)],),
}
_PRICE = 1.0
"""A second ramp must take this many percent off the error for each percent that it adds to the cycles."""


@dataclass(frozen=True)
class Gate:
    ramps: np.ndarray
    """(channels, ramps, slope and offset)."""
    errors: np.ndarray
    """The variance of each channel's error. The layers that follow absorb its mean."""
    cycles: int


def choose_gates(
    graph: Graph,
    seen: Mapping[str, Seen],
    sensitivity: Mapping[str, np.ndarray],
    noise: float,
    target: Target,
) -> dict[str, Gate]:
    """`noise` is the squared error that the outputs will have anyway."""
    options = {}
    for node in graph.nodes:
        if is_gated(node) and isinstance(node.op, ops.Unary):
            density = _density(seen[node.inputs[0]].rows())
            fits = [_fit(_CURVES[node.op.function], density, start) for start in _STARTS[node.op.function]]
            options[node.name] = [Gate(*fit, _cycles(node.output, fit[0].shape[1], target)) for fit in fits]
    chosen = {name: gates[0] for name, gates in options.items()}
    macs = sum(graph.macs(node) for node in graph.nodes if node.host_reason is None)
    cycles = macs / (target.conv_rows * target.word_bytes**2) + sum(gate.cycles for gate in chosen.values())
    error = noise + sum(sensitivity[name] @ gates[-1].errors for name, gates in options.items())
    for name, (cheap, *dearer) in options.items():
        for gate in dearer:
            saved = sensitivity[name] @ (cheap.errors - gate.errors)
            if saved * cycles > _PRICE * error * (gate.cycles - cheap.cycles):
                chosen[name] = gate
    return chosen


def costliest_gates(graph: Graph, target: Target) -> dict[str, Gate]:
    gates = {}
    for node in graph.nodes:
        if is_gated(node) and isinstance(node.op, ops.Unary):
            start, channels = _STARTS[node.op.function][-1], node.output.shape[3]
            ramps, errors = _fit(_CURVES[node.op.function], _density(_X[:, None]), start)
            cycles = _cycles(node.output, len(start), target)
            gates[node.name] = Gate(ramps.repeat(channels, 0), errors.repeat(channels), cycles)
    return gates


def _cycles(tensor: Tensor, ramps: int, target: Target) -> int:
    """Each ramp is a pass of CONV, and comes with a sum or a product: two operands through ELEW."""
    _, height, columns, channels = tensor.shape
    passes = -(-height // target.conv_rows) + 2 * -(-height // target.alu_rows)
    return ramps * passes * columns * target.words(channels)


def _density(rows: np.ndarray) -> np.ndarray:
    """(channels, points of _X). A little weight everywhere keeps a fit sane where no image reached."""
    bins = np.rint((rows.clip(_X[0], _X[-1]) - _X[0]) / (_X[1] - _X[0])).astype(int)
    channels = rows.shape[1]
    counts = np.bincount((bins + np.arange(channels) * len(_X)).ravel(), minlength=channels * len(_X))
    return 0.97 * counts.reshape(channels, -1) / len(rows) + 0.03 / len(_X)


def _fit(
    curve: np.ndarray, density: np.ndarray, start: list[tuple[float, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Newton for all channels at once; a channel takes a step only if that helps it."""

    def centred(values: np.ndarray) -> np.ndarray:
        return values - values @ density[:, :, None]

    def evaluate(ramps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lines = ramps @ np.array([_X, np.ones_like(_X)])
        misses = centred((curve - _X * lines.clip(0, 1).mean(1))[:, None])
        return lines, misses, (misses[:, 0] ** 2 * density).sum(1)

    ramps = np.tile(start, (len(density), 1, 1))
    damping = np.full((len(density), 1, 1), 1e-3)
    for _ in range(10):
        lines, misses, errors = evaluate(ramps)
        rising = ((lines > 0) & (lines < 1)) * _X / len(start)
        jacobian = centred(np.stack([rising * _X, rising], 2).reshape(len(density), -1, len(_X)))
        weighted = jacobian * density[:, None]
        normal = weighted @ jacobian.transpose(0, 2, 1) + damping * np.eye(2 * len(start))
        trial = ramps + np.linalg.solve(normal, weighted @ misses.transpose(0, 2, 1)).reshape(ramps.shape)
        better = (evaluate(trial)[2] < errors)[:, None, None]
        ramps, damping = np.where(better, trial, ramps), np.where(better, damping, damping * 8)
    return ramps, evaluate(ramps)[2]


def add_gate(builder: GraphBuilder, node: Node, gate: Gate, source: Tensor, input_gain: np.ndarray) -> None:
    """Appends the DPU operators for `node`, whose output and whose input `source` have their fix points."""

    def add(op: ops.Op, *inputs: Tensor, part: str) -> Tensor:
        return builder.add(op, *inputs, origin=node.origin, name=f"{node.name}_{part}", fix_point=GATE_FIX)

    parts = []
    for slopes, offsets in gate.ramps.transpose(1, 2, 0):
        ideal = np.stack([slopes / input_gain, offsets], 1)[:, :, None] * 2**GATE_FIX
        shape = per_channel(0, 0, len(slopes), ops.Act.RELU)
        # Two ramps are each read as half of what they are, so that their sum is their mean.
        fix_point = GATE_FIX + gate.ramps.shape[1] - 1
        op = with_integers(shape, round_to_nearest(ideal), source.fix_point or 0, fix_point)
        parts.append(
            builder.add(op, source, origin=node.origin, name=f"{node.name}_ramp", fix_point=fix_point)
        )
    factor = parts[0] if len(parts) == 1 else add(ops.Add(), *parts, part="gate")
    builder.nodes.append(replace(node, op=ops.Mul(), inputs=(source.name, factor.name)))
