"""Convolutions, pools and dense layers."""

from math import prod

import numpy as np

from dpuflow.graph import Tensor, ops
from dpuflow.importers.onnx.layer import Layer, Unsupported, Value
from dpuflow.importers.onnx.layout import NHWC, View, plain
from dpuflow.importers.onnx.operators.arithmetic import combine
from dpuflow.importers.onnx.operators.registry import Converters

converters = Converters()


def _extent(layer: Layer) -> ops.Pair:
    shape = layer.operands[0].shape
    if len(shape) not in (3, 4):
        raise Unsupported(f"works in {len(shape) - 2} dimensions, and dpuflow takes one or two")
    return (1, shape[2]) if len(shape) == 3 else (shape[2], shape[3])


def _pair(layer: Layer, name: str, default: int = 1) -> ops.Pair:
    vertical, horizontal = [default, default, *layer.attributes.get(name, ())][-2:]
    return vertical, horizontal


def _padding(layer: Layer, totals: list[int]) -> ops.Padding:
    """The stated padding, or under `auto_pad` the two totals shared between the sides."""
    mode = layer.attributes.get("auto_pad", "NOTSET")
    if mode.startswith("SAME") or "output_shape" in layer.attributes:
        top, left = (total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals)
        return ops.Padding(top, totals[0] - top, left, totals[1] - left)
    pads = layer.attributes.get("pads", [0] * 4) if mode != "VALID" else [0] * 4
    return ops.Padding(0, 0, *pads) if len(pads) == 2 else ops.Padding(pads[0], pads[2], pads[1], pads[3])


def _sliding_padding(layer: Layer, kernel: tuple[int, ...]) -> ops.Padding:
    axes = zip(_extent(layer), kernel, _pair(layer, "strides"), _pair(layer, "dilations"), strict=True)
    totals = [max((taps - 1) * gap - (size - 1) % stride, 0) for size, taps, stride, gap in axes]
    return _padding(layer, totals)


def _kernels(layer: Layer) -> np.ndarray:
    _extent(layer)
    weights = layer.weights(1, "weights")
    return weights[:, :, None] if weights.ndim == 3 else weights


def _filter(layer: Layer, kind: type[ops.Filter], kernels: np.ndarray, bias: int, pad: ops.Padding) -> ops.Op:
    given = layer.constant(bias, "bias")
    return kind(
        ops.Parameter(np.ascontiguousarray(kernels.transpose(NHWC))),
        ops.Parameter(np.zeros(len(kernels), np.float32) if given is None else given.astype(np.float32)),
        _pair(layer, "strides"),
        pad,
        _pair(layer, "dilations"),
        layer.attributes.get("group", 1),
    )


@converters.of("Conv")
def convolution(layer: Layer) -> View:
    kernels = _kernels(layer)
    pad = _sliding_padding(layer, kernels.shape[2:])
    return layer.on_map(_filter(layer, ops.Conv, kernels, 2, pad), layer.source)


@converters.of("DeformConv")
def deformable_convolution(layer: Layer) -> View:
    kernels = _kernels(layer)
    op = _filter(layer, ops.DeformConv, kernels, 3, _sliding_padding(layer, kernels.shape[2:]))
    maps = [layer.inputs[0], layer.inputs[2], *layer.inputs[4:]]
    return layer.on_map(op, *(each for each in maps if each is not None))


@converters.of("ConvTranspose")
def transposed_convolution(layer: Layer) -> View:
    stored, groups = _kernels(layer), layer.attributes.get("group", 1)
    kernels = np.concatenate([group.swapaxes(0, 1) for group in np.split(stored, groups)])
    size, stride, extra = np.array(_extent(layer)), _pair(layer, "strides"), _pair(layer, "output_padding", 0)
    full = (size - 1) * stride + (np.array(kernels.shape[2:]) - 1) * _pair(layer, "dilations") + 1 + extra
    wanted = _pair(layer, "output_shape") if "output_shape" in layer.attributes else size * stride
    pad = _padding(layer, np.maximum(full - wanted, 0).tolist())
    if "output_shape" in layer.attributes:
        extra = tuple((extra + np.maximum(wanted - full, 0)).tolist())
    pad = pad._replace(bottom=pad.bottom - extra[0], right=pad.right - extra[1])
    return layer.on_map(_filter(layer, ops.TransposedConv, kernels, 2, pad), layer.source)


@converters.of("MaxPool", "AveragePool")
def pool(layer: Layer) -> View:
    if _pair(layer, "dilations") != (1, 1):
        raise Unsupported("is dilated, and dpuflow's pools are not")
    source, kernel, stride = layer.source, _pair(layer, "kernel_shape"), _pair(layer, "strides")
    pad = _sliding_padding(layer, kernel)
    below = beside = 0
    if layer.attributes.get("ceil_mode"):
        height, width = _extent(layer)
        below = _overhang(height + pad.top, pad.bottom, kernel[0], stride[0])
        beside = _overhang(width + pad.left, pad.right, kernel[1], stride[1])
    whole = pad._replace(bottom=pad.bottom + below, right=pad.right + beside)
    if layer.kind == "MaxPool":
        return layer.on_map(ops.MaxPool(kernel, stride, whole), source)
    counts = bool(layer.attributes.get("count_include_pad"))
    if not (below or beside):
        return layer.on_map(ops.AvgPool(kernel, stride, pad, counts or not any(pad)), source)
    if counts and any(pad):  # The stated padding counts, and the overhang never does.
        source = layer.on_map(ops.Pad(((0, 0), (pad.top, pad.bottom), (pad.left, pad.right), (0, 0))), source)
        whole = ops.Padding(0, below, 0, beside)
    return layer.on_map(ops.AvgPool(kernel, stride, whole, counts_padding=False), source)


def _overhang(end: int, after: int, kernel: int, stride: int) -> int:
    """How far ceil_mode's last window passes the padding. It must start before the data's `end`."""
    last = -(-(end + after - kernel) // stride) * stride
    return last + kernel - end - after if last < end else 0


@converters.of("Gemm")
def general_product(layer: Layer) -> View:
    left, right, *bias = layer.operands
    left = _swapped(left) if layer.attributes.get("transA") else left
    right = _swapped(right) if layer.attributes.get("transB") else right
    alpha, beta = layer.attributes.get("alpha", 1.0), layer.attributes.get("beta", 1.0)
    result = _product(layer, left, right)
    if alpha != 1:
        result = combine(layer, "Mul", result, alpha)
    for term in bias:
        scaled = combine(layer, "Mul", term, beta) if isinstance(term, View) else term * beta
        result = combine(layer, "Add", result, scaled)
    return result


@converters.of("MatMul")
def matrix_product(layer: Layer) -> View:
    return _product(layer, *layer.operands)


def _swapped(matrix: Value) -> Value:
    axes = (*range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2)
    return matrix.transposed(axes) if isinstance(matrix, View) else matrix.transpose(axes)


def _product(layer: Layer, left: Value, right: Value) -> View:
    if isinstance(left, View) and isinstance(right, np.ndarray) and right.ndim == 2:
        return _dense(layer, left, right.T.astype(np.float32))
    if min(left.ndim, right.ndim) < 2:
        raise Unsupported("multiplies by a vector, and dpuflow needs a matrix there")
    rank = max(left.ndim, right.ndim)
    return layer.apply(ops.MatMul(), plain(rank), layer.with_rank(left, rank), layer.with_rank(right, rank))


def _dense(layer: Layer, view: View, weights: np.ndarray) -> View:
    """A convolution: over the whole map that a flatten came from, or else 1x1 over every row."""
    outputs, features = weights.shape
    if features != view.shape[-1]:
        raise Unsupported(f"has weights for {features} features, and gets {view.shape[-1]}")
    shape, source = (*view.shape[:-1], outputs), view.tensor
    if view.size == features and len(source.shape) == 4 and source.shape[0] == 1:
        maker = next((node for node in reversed(layer.builder.nodes) if node.output is source), None)
        kernels = weights.reshape(outputs, *source.shape[1:])
        if maker and isinstance(maker.op, ops.Transpose) and maker.op.order[0] == 0:
            kernels = kernels.transpose(np.argsort(maker.op.order))
            source = Tensor(maker.inputs[0], (1, *kernels.shape[1:]))
    else:
        rows = view.shape[:-1]
        grid = rows if len(rows) == 3 and rows[0] == 1 else (1, 1, prod(rows))
        source = layer.stored(view, plain(view.ndim), (*grid, features))
        kernels = weights.reshape(outputs, 1, 1, features)
    op = ops.Conv(ops.Parameter(np.ascontiguousarray(kernels)), ops.Parameter(np.zeros(outputs, np.float32)))
    return View(layer.add(op, source), shape, plain(len(shape)))
