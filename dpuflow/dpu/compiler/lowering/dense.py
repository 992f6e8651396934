"""Convolutions over all input channels, on CONV."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpuflow.dpu.compiler.ddr import WHOLE, Area, View
from dpuflow.dpu.compiler.layers import Bank, Conv, Entry, Operand, Walk
from dpuflow.dpu.compiler.lowering.builder import Builder
from dpuflow.dpu.compiler.lowering.kernel import STAGE_WORDS, Kernel, Window, in_words
from dpuflow.dpu.compiler.lowering.padding import padded
from dpuflow.dpu.compiler.lowering.values import Value
from dpuflow.dpu.compiler.ranges import shares
from dpuflow.dpu.limits import MAX_PIXEL_WORDS, stride_folds, window_words
from dpuflow.dpu.target import BANK_DEPTH

_TABLE_WORDS = 128
"""Small enough that work starts soon after the first weights are asked for."""


def convolve(builder: Builder, value: Value, kernel: Kernel) -> Value:
    window = kernel.window
    folds = stride_folds((window.rows.stride, window.columns.stride), window.size)
    if folds != (1, 1):
        value, kernel = _fold_strides(builder, value, kernel, folds)
    elif overlapped := _overlap_pixels(builder, value, kernel):
        value, kernel = overlapped
    if _has_too_many_gaps(builder, value, kernel.window):
        value = builder.packed(value)

    window = kernel.window.for_banks(builder.target)
    source = builder.gather(tuple(p.operand(builder.word_bytes) for p in value.pieces), window.rows.stride)
    weights = in_words(_spread_inputs(kernel.weights, value, builder.word_bytes), builder.word_bytes)
    bias = in_words(kernel.bias, builder.word_bytes)
    depth = weights[0, 0].size // builder.word_bytes
    pieces = []
    for words in _stages(len(weights), depth):
        channels = len(kernel.bias[words.start * builder.word_bytes : words.stop * builder.word_bytes])
        piece, stage = builder.new_piece(window.size, channels), builder.new_stage()
        biases = builder.table(Bank.BIAS, bias[None, words.start : words.stop])
        for part in _tables(len(words), depth, builder.weight_words):
            table = builder.table(
                Bank.CONV_WEIGHTS, weights[words.start :][part.start : part.stop].swapaxes(0, 1)
            )
            builder.add(
                Conv(
                    origin=builder.origin,
                    inputs=(source,),
                    output=Operand(piece.buffer, part),
                    stage=stage,
                    rows=window.rows,
                    columns=window.columns,
                    parameters=(Entry(table, 0, depth), Entry(biases, part.start)),
                    fields=kernel.fields,
                )
            )
        pieces.append(piece)
    return Value(tuple(pieces))


def _stages(words: int, depth: int) -> list[range]:
    most = min(MAX_PIXEL_WORDS, max(1, STAGE_WORDS * 5 // 4 // depth))
    return shares(range(words), -(-words // most))


def _tables(words: int, depth: int, earlier: int) -> Iterator[range]:
    """A program's first tables are small, since no earlier work hides the time that they take to load."""
    start = 0
    while start < words:
        most = min(_TABLE_WORDS, max(_TABLE_WORDS // 8, (earlier + start * depth) // 2))
        stop = min(words, start + max(1, most // depth))
        yield range(start, stop)
        start = stop


def _spread_inputs(weights: np.ndarray, value: Value, word_bytes: int) -> np.ndarray:
    """Puts each input channel's weights on the lane where the gathered buffer has that channel."""
    words = [len(piece.operand(word_bytes).words) for piece in value.pieces]
    spread = np.zeros((*weights.shape[:-1], sum(words) * word_bytes), np.int8)
    start = 0
    for (channels, piece), taken in zip(value.spans(), words, strict=True):
        lane = start + piece.lanes.start % word_bytes
        spread[..., lane : lane + len(channels)] = weights[..., channels.start : channels.stop]
        start += taken * word_bytes
    return spread


def _has_too_many_gaps(builder: Builder, value: Value, window: Window) -> bool:
    words = sum(len(piece.operand(builder.word_bytes).words) for piece in value.pieces)
    needed = builder.target.words(value.extent[2])
    kernel, stride = (window.rows.kernel, window.columns.kernel), (window.rows.stride, window.columns.stride)
    depth = words * max(window.taps, window_words(kernel, stride, window.size[0], builder.target))
    return words > needed and (words > min(1.5 * needed, MAX_PIXEL_WORDS) or depth > BANK_DEPTH)


def _overlap_pixels(builder: Builder, value: Value, kernel: Kernel) -> tuple[Value, Kernel] | None:
    """Fills the lanes of a thin input: LOAD packs the columns under a few outputs into one pixel."""
    view, walk, target = builder.view_of(value), kernel.window.columns, builder.target
    height, width, channels = value.extent
    if not (view and view.is_dense and view.storage.area is Area.INPUTS and target.has_channel_augmentation):
        return None
    words = target.words(walk.kernel * channels)
    if words > 2 or walk.kernel < walk.stride or words >= walk.kernel * target.words(channels):
        return None
    spare = words * builder.word_bytes // channels - walk.kernel
    phases = min(1 + spare // walk.stride, kernel.window.size[1], 4)
    span = (phases - 1) * walk.stride + walk.kernel
    before = walk.pad * channels
    wide = replace(
        view,
        offset=view.offset - before,
        extent=(height, -(-kernel.window.size[1] // phases), span * channels),
        pixel_step=phases * walk.stride * channels,
        real=range(before, before + width * channels),
    )
    weights = np.zeros((len(kernel.weights), phases, kernel.window.rows.kernel, span, channels), np.int8)
    for phase in range(phases):
        weights[:, phase, :, phase * walk.stride :][:, :, : walk.kernel] = kernel.weights
    window = replace(kernel.window, columns=Walk(phases=phases))
    return builder.load(wide), replace(kernel, weights=weights.reshape(*weights.shape[:3], -1), window=window)


def _fold_strides(
    builder: Builder, value: Value, kernel: Kernel, folds: tuple[int, int]
) -> tuple[Value, Kernel]:
    """Takes blocks of pixels as one, which leaves a stride that CONV is known to handle."""
    walks = [
        Walk(-(-walk.kernel // fold), max(1, walk.stride // fold))
        for walk, fold in zip((kernel.window.rows, kernel.window.columns), folds, strict=True)
    ]
    height, width = (
        walk.under(range(size)).stop for walk, size in zip(walks, kernel.window.size, strict=True)
    )
    corner = (kernel.window.rows.pad, kernel.window.columns.pad)
    view = padded(builder, value, corner, (height * folds[0], width * folds[1]))
    channels = value.extent[2]
    blocks: View = replace(
        view, extent=(view.extent[0], width, folds[1] * channels), pixel_step=folds[1] * channels
    )
    rows = [builder.load(blocks[slice(row, None, folds[0]), WHOLE, WHOLE]) for row in range(folds[0])]

    weights = np.zeros(
        (len(kernel.weights), walks[0].kernel * folds[0], walks[1].kernel * folds[1], channels), np.int8
    )
    weights[:, : kernel.weights.shape[1], : kernel.weights.shape[2]] = kernel.weights
    weights = weights.reshape(len(weights), walks[0].kernel, folds[0], walks[1].kernel, -1).swapaxes(2, 3)
    folded = replace(
        kernel,
        weights=weights.reshape(*weights.shape[:3], -1),
        window=Window(walks[0], walks[1], kernel.window.size),
    )
    return Value.joined(piece for row in rows for piece in row.pieces), folded
