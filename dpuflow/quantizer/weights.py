"""Least-squares weights, rounded so that each rounding error is made up for by the weights that follow.

Arrays are (groups, unknowns, outputs): one group for a dense convolution, one per channel for a depthwise.
Weights turn input integers into output integers. The last unknown is the bias.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dpuflow.dpu.arithmetic import MAX_SHIFT_CUT

_MOST_BIAS_SHIFT = 16  # AMD's compiler allows less than the hardware does
_BLOCK = 64
_DAMPING = 1e-4
_DAMPING_PER_UNKNOWN = 0.1


class Rounded(NamedTuple):
    """They stand for `weights / 2**cut` and `bias * 2**bias_shift / 2**cut`."""

    weights: np.ndarray
    bias: np.ndarray
    cut: int
    bias_shift: int


def _largest_cut(ideal: np.ndarray) -> int:
    """The finest at which nothing saturates."""
    peak = max(np.abs(ideal[:, :-1]).max(), np.abs(ideal[:, -1]).max() / 2**_MOST_BIAS_SHIFT, 1e-9)
    return int(np.clip(np.floor(np.log2(127.49 / peak)), 0, MAX_SHIFT_CUT))


def _bias_shift(ideal: np.ndarray, cut: int) -> int:
    peak = max(np.abs(ideal[:, -1]).max() * 2**cut, 1)
    return int(np.clip(np.ceil(np.log2(peak / 127.49)), 0, _MOST_BIAS_SHIFT))


def _integers(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(np.rint(values), -128), 127)


def round_to_nearest(ideal: np.ndarray, mean_input: np.ndarray | None = None) -> Rounded:
    """Given the mean of each input (groups, weights), the bias makes up for the mean error."""
    cut = _largest_cut(ideal)
    weights, bias = _integers(ideal[:, :-1] * 2**cut), ideal[:, -1:]
    if mean_input is not None:
        bias = bias + mean_input[:, None] @ (ideal[:, :-1] - weights / 2**cut)
    shift = _bias_shift(bias, cut)
    return Rounded(weights, _integers(bias[:, 0] * 2.0 ** (cut - shift)), cut, shift)


def refit_and_round(
    prior: np.ndarray, gram: np.ndarray, moments: np.ndarray, importance: np.ndarray
) -> Rounded:
    """`gram` is X'X of the inputs with a column of ones, and `moments` X' times the errors of `prior`.

    `importance` (groups, outputs) weighs the outputs' squared errors.
    """
    unknowns, rows = gram.shape[1], gram[0, -1, -1]
    energy = np.einsum("gkk->gk", gram)[:, :-1]
    spread = energy - gram[:, -1, :-1] ** 2 / rows
    # The busiest inputs are rounded first, while there are still many others to make up for them.
    order = np.append(np.argsort(spread.sum(0), kind="stable"), unknowns - 1)
    # Directions that few rows have explored stay with the trained weights.
    damping = spread.mean(1, keepdims=True) * (_DAMPING + _DAMPING_PER_UNKNOWN * unknowns / rows)
    energy += damping + energy * 1e-5 + rows * 1e-2
    gram = gram[:, order[:, None], order].astype(float)
    if len(gram) == 1:
        lower = linalg.cholesky(gram[0].T, overwrite_a=True, lower=True, check_finite=False)[None]
        change = linalg.cho_solve((lower[0], True), moments[0, order], check_finite=False)[None]
    else:
        lower, change = np.linalg.cholesky(gram), np.linalg.solve(gram, moments[:, order])
    ideal = prior[:, order] + change
    diagonal = np.einsum("gkk->gk", lower).copy()
    lower /= diagonal[:, None]
    feedback = np.ascontiguousarray(lower.transpose(0, 2, 1), np.float32)

    best, least = None, np.inf
    for cut in range(_largest_cut(ideal), MAX_SHIFT_CUT + 1):
        rounded, left = _round_in_turn(ideal, feedback, cut)
        loss = np.einsum("gk,gko,go", diagonal**2, left**2, importance, optimize=True)
        if best is not None and not loss < least:
            break
        best, least = rounded, loss
    best = best or round_to_nearest(ideal)
    return best._replace(weights=best.weights[:, np.argsort(order[:-1])])


def _round_in_turn(ideal: np.ndarray, feedback: np.ndarray, cut: int) -> tuple[Rounded, np.ndarray]:
    """Babai's nearest plane, from the bias backwards. Also gives the errors that nothing made up for."""
    shift = _bias_shift(ideal, cut)
    wanted = (ideal * 2**cut).astype(np.float32)
    errors, left, integers = np.zeros_like(wanted), np.empty_like(wanted), np.empty_like(wanted)
    unknowns = wanted.shape[1]
    for end in range(unknowns, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        block = wanted[:, start:end] + feedback[:, start:end, end:] @ errors[:, end:]
        for k in range(end - 1, start - 1, -1):
            aim = block[:, k - start] + (feedback[:, k, None, k + 1 : end] @ errors[:, k + 1 : end])[:, 0]
            step = 2**shift if k == unknowns - 1 else 1
            integers[:, k] = _integers(aim / step)
            errors[:, k], left[:, k] = wanted[:, k] - integers[:, k] * step, aim - integers[:, k] * step
    return Rounded(integers[:, :-1], integers[:, -1], cut, shift), left / 2**cut
