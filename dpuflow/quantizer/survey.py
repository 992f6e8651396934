"""One pass of the float network: each channel's range, and its values at a sample of pixels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from dpuflow.errors import InputError
from dpuflow.exporters.onnx import FloatRunner
from dpuflow.graph import Graph, GraphBuilder, Node, ops
from dpuflow.quantizer.ceilings import Ceiling
from dpuflow.quantizer.channels import Channels, is_gated, width

Sample = Mapping[str, np.ndarray]

_PLAIN_ROWS = 4096
_ROWS_PER_WEIGHT = 24
_FILTER_ROWS = (16_000, 32_000)
_MOST_VALUES = 256 * 2**20


class Seen:
    """One tensor over the calibration images. For a convolution, these are its sums before the activation."""

    def __init__(self, channels: int, rows_per_image: int) -> None:
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.pixels: list[np.ndarray] = []
        self._rows_per_image = rows_per_image
        self._values: list[tuple[np.ndarray, np.ndarray]] = []

    def record(self, tensor: np.ndarray, rng: np.random.Generator) -> None:
        channels = len(self.low)
        lines = tensor.reshape(tensor.shape[1] if tensor.ndim == 4 else 1, -1)  # NumPy is slow on short rows
        self.low = np.minimum(self.low, lines.min(0).reshape(-1, channels).min(0))
        self.high = np.maximum(self.high, lines.max(0).reshape(-1, channels).max(0))
        rows = tensor.reshape(-1, channels)
        pixels = np.sort(rng.choice(len(rows), min(self._rows_per_image, len(rows)), replace=False))
        scale = np.maximum(np.maximum(self.high, -self.low), 1e-30).astype(np.float32)
        self.pixels.append(pixels)
        with np.errstate(invalid="ignore"):
            self._values.append(((rows[pixels] / scale).astype(np.float16), scale))

    def values(self, image: int) -> np.ndarray:
        """A row for each of `pixels[image]`."""
        fractions, scale = self._values[image]
        return fractions.astype(np.float32) * scale

    def rows(self, about: int = _PLAIN_ROWS) -> np.ndarray:
        """Spread over all the images."""
        step = max(sum(map(len, self.pixels)) // about, 1)
        parts = enumerate(self._values)
        return np.concatenate([kept[i % min(step, len(kept)) :: step] * scale for i, (kept, scale) in parts])


def activated(node: Node | None, sums: np.ndarray, ceiling: Ceiling | None) -> np.ndarray:
    """A tensor's values, from what `Seen` holds of it."""
    if node is None or node.host_reason is not None or not isinstance(node.op, ops.Filter):
        return sums
    slope = {ops.Act.NONE: 1, ops.Act.LEAKY: ops.DPU_LEAKY_SLOPE}.get(node.op.act, 0)
    return np.minimum(np.maximum(sums, sums * slope), ceiling.value if ceiling else np.inf)


def survey(
    channels: Channels, ceilings: Mapping[str, Ceiling], samples: Iterable[Sample], count: int
) -> dict[str, Seen]:
    graph = channels.graph
    wanted = dict.fromkeys(
        [*channels.computed, *(n.inputs[0] for n in graph.nodes if is_gated(n))], _PLAIN_ROWS
    )
    wanted |= _filter_rows(channels, count)
    seen = {name: Seen(width(graph, name), -(-rows // count)) for name, rows in wanted.items()}
    if not seen:
        return seen
    reference, sums = _before_activations(channels, ceilings)
    runner, rng = FloatRunner(reference, [sums.get(name, name) for name in seen]), np.random.default_rng(0)
    for sample in samples:
        tensors = runner(sample)
        for name, record in seen.items():
            record.record(tensors[sums.get(name, name)], rng)
            if not np.isfinite(record.high - record.low).all():
                layer = graph.producers[name].origin if name in graph.producers else name
                raise InputError(
                    f"{graph.name}: layer '{layer}' gives values that are not finite on a calibration image. "
                    "Check the weights and the pre-processing."
                )
    return seen


def _filter_rows(channels: Channels, count: int) -> dict[str, int]:
    """Many times as many equations as a filter has weights, as far as the memory for all of them allows."""
    rows, values = {}, 0
    for node in channels.filters:
        _, height, columns, made = node.output.shape
        weights = channels.graph.macs(node) // node.output.size
        rows[node.name] = min(
            int(np.clip(_ROWS_PER_WEIGHT * weights, *_FILTER_ROWS)), count * height * columns
        )
        values += rows[node.name] * made
    share = min(_MOST_VALUES / max(values, 1), 1)
    return {name: max(int(wanted * share), 1) for name, wanted in rows.items()}


def _before_activations(channels: Channels, ceilings: Mapping[str, Ceiling]) -> tuple[Graph, dict[str, str]]:
    """The float graph with activations as nodes of their own, and the names of the sums before them."""
    graph, sums = channels.graph, {}
    builder, filters = GraphBuilder(graph.name, graph.tensors), set(channels.filters)
    for node in graph.nodes:
        if node in filters and isinstance(node.op, ops.Filter) and node.op.act is not ops.Act.NONE:
            linear = replace(node.op, act=ops.Act.NONE)
            sums[node.name] = builder.add(linear, *graph.operands(node), origin=f"{node.name}_sums").name
            activation: ops.Op = ops.Unary(ops.Function.RELU)
            if node.op.act is ops.Act.LEAKY:
                activation = ops.LeakyRelu(np.array([ops.DPU_LEAKY_SLOPE], np.float32))
            elif node.name in ceilings:
                activation = ops.Clip(0, ceilings[node.name].value)
            node = replace(node, op=activation, inputs=(sums[node.name],))
        builder.nodes.append(node)
    return replace(graph, nodes=tuple(builder.nodes)), sums
