"""Calibrates INT8, and keeps in float the layers that it would harm most."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from dpuflow_remote.engines.onnx import OnnxEngine
from dpuflow_remote.plan import Arrays
from onnx import helper

from dpuflow.errors import InputError
from dpuflow.exporters.onnx.qdq import Ranges, rounded_tensors, with_qdq
from dpuflow.heads import output_ranges
from dpuflow.model import Model
from dpuflow.plan import check_model
from dpuflow.progress import Progress, step

LEAST_SNR_DB = 22.0
"""Of the outputs, against float."""
_MOST_IMAGES = 128
_COMPARED = 6
_PEAK_QUANTILE = 0.9
"""Of the pictures' peaks: one odd picture does not coarsen the steps for all."""
_SAME_RANGE = ("MaxPool", "Resize")


@dataclass(frozen=True)
class Int8:
    onnx: onnx.ModelProto
    layers: dict[str, list[str]]
    """The INT8 convolutions, with the tensors that are rounded for each."""
    ranges: Ranges
    report: dict[str, Any]


def quantize(
    model: Model, exported: onnx.ModelProto, samples: Sequence[Arrays], for_tensorrt: bool, progress: Progress
) -> Int8:
    candidates = rounded_tensors(exported, for_tensorrt)
    if not candidates:
        raise InputError(
            f"{model.graph.name}: has no hidden convolution for INT8; choose another --precision"
        )
    ranges = _calibrate(exported, _spread(samples, _MOST_IMAGES), progress)
    meter = _Meter(model, exported, list(_spread(samples, _COMPARED)))

    def noise(names: Sequence[str]) -> float:
        trial = with_qdq(exported, {name: candidates[name] for name in names}, ranges, for_tensorrt)
        return float(np.mean(list(meter.noise(trial, for_tensorrt).values())))

    with step(progress, "Choosing the INT8 layers"):
        chosen = harmless_layers(list(candidates), noise, 10 ** (-LEAST_SNR_DB / 10))
    layers = {name: candidates[name] for name in chosen}
    quantized = with_qdq(exported, layers, ranges, for_tensorrt)
    report = _report(model, layers, meter.noise(quantized, for_tensorrt))
    return Int8(quantized, layers, ranges, report)


def harmless_layers(layers: list[str], noise: Callable[[Sequence[str]], float], allowed: float) -> list[str]:
    """Drops the noisiest layers until the rest are within `allowed`.

    Noise from different layers roughly adds up, so halving the noisiest group finds them in few trials.
    """
    kept, groups = layers, [(-noise(layers), layers)]
    total = -groups[0][0]
    while total > allowed and groups:
        share, group = heapq.heappop(groups)
        if len(group) > 1:
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                heapq.heappush(groups, (-noise(half), half))
            continue
        kept = [name for name in kept if name != group[0]]
        total += share
        if total <= 2 * allowed:
            total = noise(kept)
    return kept


def _spread(samples: Sequence[Arrays], most: int) -> Sequence[Arrays]:
    return samples[:: -(-len(samples) // most)]


def _calibrate(exported: onnx.ModelProto, samples: Sequence[Arrays], progress: Progress) -> Ranges:
    """The probe reduces each tensor inside the network, so that only two numbers of it are kept."""
    probe = onnx.ModelProto()
    probe.CopyFrom(exported)
    names = [exported.graph.input[0].name, *(node.output[0] for node in exported.graph.node)]
    ends = [f"{name}/{end}" for name in names for end in ("Min", "Max")]
    for end in ends:
        name, _, kind = end.rpartition("/")
        probe.graph.node.append(helper.make_node(f"Reduce{kind}", [name], [f"{end}imum"], keepdims=0))
        probe.graph.output.add(name=f"{end}imum")
    engine, peaks = OnnxEngine(probe.SerializeToString(), [f"{end}imum" for end in ends]), []
    for sample in samples:
        peaks.append(np.reshape(list(engine.run(sample).values()), (-1, 2)) * (-1, 1))
        progress("Calibrating", len(peaks), len(samples))
    if not np.isfinite(peaks).all():
        raise InputError(
            f"{exported.graph.name}: gives values that are not finite on a calibration image. "
            "Check the weights and the pre-processing."
        )
    bounds = np.quantile(peaks, _PEAK_QUANTILE, axis=0, method="higher") * (-1, 1)
    ranges = {name: (low, high) for name, (low, high) in zip(names, bounds.tolist(), strict=True)}
    for node in exported.graph.node:
        if node.op_type in _SAME_RANGE:  # The integers then pass through as they are.
            ranges[node.output[0]] = ranges[node.input[0]]
    return ranges


class _Meter:
    """Each output's squared error as a share of its variance, over the values that the head tells apart."""

    def __init__(self, model: Model, exported: onnx.ModelProto, samples: list[Arrays]) -> None:
        self._names, self._samples = list(dict.fromkeys(model.graph.outputs)), samples
        self._relevant = output_ranges(check_model(model)[1], model.graph)
        self._expected = self._outputs(exported, for_tensorrt=False)

    def noise(self, trial: onnx.ModelProto, for_tensorrt: bool) -> dict[str, float]:
        given = self._outputs(trial, for_tensorrt)
        return {
            name: float(np.square(given[name] - rows).mean() / (_variance(rows) + 1e-20))
            for name, rows in self._expected.items()
        }

    def _outputs(self, model: onnx.ModelProto, for_tensorrt: bool) -> Arrays:
        engine = OnnxEngine(model.SerializeToString(), self._names, fuse_int8=not for_tensorrt)
        results, outputs = engine.run_batch(self._samples), {}
        for name in self._names:
            rows = np.concatenate([result[name].reshape(-1, result[name].shape[-1]) for result in results])
            relevant = self._relevant.get(name)
            outputs[name] = rows.clip(relevant.low, relevant.high) if relevant else rows
        return outputs


def _variance(rows: np.ndarray) -> float:
    """A channel's mean is its bias, and no signal. A classifier has too few rows to tell it."""
    return float(rows.var(0).mean() if len(rows) > _COMPARED else rows.var())


def _report(model: Model, layers: dict[str, list[str]], noise: dict[str, float]) -> dict[str, Any]:
    graph, in_int8 = model.graph, {name.rpartition("/")[0] for name in layers}
    macs = {node: graph.macs(node) for node in graph.nodes if graph.macs(node)}
    in_float = [node for node in macs if node.name not in in_int8]
    share = sum(macs[node] for node in in_float) / sum(macs.values())
    warning = "INT8 harms this model, so most of its work stays in float. Expect little gain in speed."
    return {
        "outputs": [
            {"name": name, "snr_db": round(float(-10 * np.log10(ratio + 1e-12)), 1)}
            for name, ratio in noise.items()
        ],
        "layers": [],
        "float_layers": list(dict.fromkeys(node.origin for node in in_float)),
        "float_share": round(share, 3),
        "warnings": [warning] if share > 0.5 else [],
    }
