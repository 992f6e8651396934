"""Windows that keep channels apart: pools and depthwise convolutions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dpuflow.dpu import rounding
from dpuflow.dpu.arithmetic import average_factor
from dpuflow.dpu.compiler.layers import Alu, Bank, Conv, Entry, Layer, Walk
from dpuflow.dpu.compiler.lowering.builder import Builder
from dpuflow.dpu.compiler.lowering.dense import convolve
from dpuflow.dpu.compiler.lowering.kernel import STAGE_WORDS, Kernel, Window, in_words
from dpuflow.dpu.compiler.lowering.values import Piece, Value
from dpuflow.dpu.compiler.ranges import chunks, shares
from dpuflow.dpu.isa import AluMode
from dpuflow.dpu.limits import stride_folds, window_words
from dpuflow.dpu.target import BANK_DEPTH

_ROW_WORDS = 160
"""A layer takes about this much of each row: enough to hide the cost of issuing, yet quick to pass on."""
_RIGHT_SHIFT = 8
_MOST_BITS = 31
"""This far to the right, the largest sum of a pool rounds to 0."""


def max_pool(builder: Builder, value: Value, window: Window, right: int) -> Value:
    fields = {"exec_mode": AluMode.MAX, "shift_cut": _pool_shift(right)}
    if window.rows.stride * window.columns.kernel + window.rows.kernel < window.taps and window.size[0] > 1:
        across = Window(Walk(), window.columns, (value.extent[0], window.size[1]))
        value = _pool(builder, value, across, fields | {"shift_cut": _pool_shift(0)})
        window = replace(window, columns=Walk())
    return _pool(builder, value, window, fields)


def average_pool(builder: Builder, value: Value, window: Window, right: int) -> Value:
    factor, shift = average_factor((window.rows.kernel, window.columns.kernel))
    fields = {"exec_mode": AluMode.AVERAGE, "multi_factor": factor, "shift_cut": _pool_shift(shift + right)}
    return _pool(builder, value, window, fields)


def _pool_shift(right: int) -> int:
    # Seven bits to the left saturate all but 0. AMD's programs say "no shift" with 0, never with 8.
    return _RIGHT_SHIFT + min(right, _MOST_BITS) if right > 0 else min(-right, _RIGHT_SHIFT - 1)


def _pool(builder: Builder, value: Value, window: Window, fields: Mapping[str, int]) -> Value:
    parts = _parts(builder, builder.aligned(value), window)
    stage = builder.new_stage()
    return Value(tuple(_layer(builder, Alu, piece, window, stage, fields) for _, piece in parts))


def depthwise(builder: Builder, value: Value, kernel: Kernel, conv_share: float) -> Value:
    """CONV takes this share of the channels, a word at a time with a diagonal kernel.

    It makes more rows at once than the ALU, and only it has leaky ReLU.
    """
    value, window, word_bytes = builder.aligned(value), kernel.window, builder.word_bytes
    needs_conv = kernel.fields["act_type"] == rounding.ACT_LEAKY
    if window == Window(Walk(), Walk(), value.extent[:2]) and not needs_conv:
        return _scale_and_shift(builder, value, kernel)
    words = [
        (own[part.start : part.stop], Piece(piece.buffer, piece.lanes[part.start : part.stop]))
        for own, piece in value.spans()
        for part in chunks(range(len(own)), word_bytes)
    ]
    if stride_folds((window.rows.stride, window.columns.stride), window.size) != (1, 1):
        if needs_conv:
            return Value.joined(piece for word in words for piece in _as_dense(builder, *word, kernel).pieces)
        conv_share = 0
    on_alu = 0 if needs_conv else len(words) - round(conv_share * len(words))
    pieces = (
        list(_on_alu(builder, Value.joined(piece for _, piece in words[:on_alu]), kernel)) if on_alu else []
    )
    for part in chunks(range(on_alu, len(words)), max(1, STAGE_WORDS // 2 // window.taps)):
        pieces += _on_conv(builder, words[part.start : part.stop], kernel)
    return Value(tuple(pieces))


def _diagonal(weights: np.ndarray) -> np.ndarray:
    return weights * np.eye(len(weights), dtype=np.int8)[:, None, None, :]


def _as_dense(builder: Builder, channels: range, piece: Piece, kernel: Kernel) -> Value:
    own = slice(channels.start, channels.stop)
    return convolve(
        builder,
        Value((piece,)),
        replace(kernel, weights=_diagonal(kernel.weights[own]), bias=kernel.bias[own]),
    )


def _on_conv(builder: Builder, words: list[tuple[range, Piece]], kernel: Kernel) -> Iterator[Piece]:
    def word_of(values: np.ndarray, channels: range) -> np.ndarray:
        return in_words(values[channels.start : channels.stop], builder.word_bytes)[0]

    weights = np.stack([_diagonal(word_of(kernel.weights, channels)) for channels, _ in words], axis=1)
    table = builder.table(Bank.CONV_WEIGHTS, weights)
    biases = builder.table(
        Bank.BIAS, np.stack([word_of(kernel.bias, channels) for channels, _ in words])[None]
    )
    stage, taps = builder.new_stage(), kernel.window.taps
    for index, (_, piece) in enumerate(words):
        parameters = (Entry(table, index * taps, taps), Entry(biases, index))
        yield _layer(builder, Conv, piece, kernel.window, stage, kernel.fields, parameters)


def _on_alu(builder: Builder, value: Value, kernel: Kernel) -> Iterator[Piece]:
    stage, depth = builder.new_stage(), 0
    for channels, piece in _parts(builder, value, kernel.window):
        fields, parameters = _alu_arithmetic(builder, kernel, channels)
        if depth and depth + parameters[0].table.words > STAGE_WORDS:
            stage, depth = builder.new_stage(), 0
        depth += parameters[0].table.words
        yield _layer(builder, Alu, piece, kernel.window, stage, fields, parameters)


def _scale_and_shift(builder: Builder, value: Value, kernel: Kernel) -> Value:
    """A 1x1 kernel is too little work to be worth cutting up for CONV, or parting from its input's stage."""
    pieces = []
    for channels, piece in value.spans():
        source = piece.operand(builder.word_bytes)
        fields, parameters = _alu_arithmetic(builder, kernel, channels)
        layer = partial(Alu, inputs=(source,), parameters=parameters, fields=fields)
        pieces.append(
            builder.make(layer, kernel.window.size, len(channels), stage=builder.stage_beside(source))
        )
    return Value(tuple(pieces))


def _alu_arithmetic(
    builder: Builder, kernel: Kernel, channels: range
) -> tuple[dict[str, int], tuple[Entry, Entry]]:
    own = slice(channels.start, channels.stop)
    weights = in_words(kernel.weights[own, :, :, 0], builder.word_bytes).transpose(2, 3, 0, 1)
    table = builder.table(Bank.ALU_WEIGHTS, weights[None])
    biases = builder.table(Bank.BIAS, in_words(kernel.bias[own], builder.word_bytes)[None])
    fields = kernel.fields | {"exec_mode": AluMode.DEPTHWISE, "jump_read_weights": biases.words}
    return fields, (Entry(table), Entry(biases))


def _parts(builder: Builder, value: Value, window: Window) -> Iterator[tuple[range, Piece]]:
    kernel, stride = (window.rows.kernel, window.columns.kernel), (window.rows.stride, window.columns.stride)
    column = max(window.taps, window_words(kernel, stride, window.size[0], builder.target))
    most = max(1, min(_ROW_WORDS // value.extent[1], BANK_DEPTH // 4 // column))
    for channels, piece in value.spans():
        words = builder.target.words(len(channels))
        for part in shares(range(words), -(-words // most)):
            own = slice(part.start * builder.word_bytes, part.stop * builder.word_bytes)
            yield channels[own], Piece(piece.buffer, piece.lanes[own])


def _layer(
    builder: Builder,
    kind: type[Layer],
    source: Piece,
    window: Window,
    stage: int,
    fields: Mapping[str, int],
    parameters: tuple[Entry, ...] = (),
) -> Piece:
    window = window.for_banks(builder.target)
    return builder.make(
        kind,
        window.size,
        len(source.lanes),
        inputs=(builder.gather((source.operand(builder.word_bytes),), window.rows.stride),),
        stage=stage,
        rows=window.rows,
        columns=window.columns,
        parameters=parameters,
        fields=fields,
    )
