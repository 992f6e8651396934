"""Catches a recipe that scales pixels which the model scales again."""

import numpy as np

from dpuflow.errors import InputError
from dpuflow.graph import Graph, ops
from dpuflow.model import Preprocessing

_PIXEL_DIVISOR = 32
"""Only pixels from 0 to 255 are divided by more than this."""


def refuse_double_scaling(graph: Graph, preprocessing: Preprocessing) -> None:
    scale, shift = _own_scaling(graph)
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    if not (len(mean) in (1, len(scale)) and len(std) in (1, len(scale))):
        return
    both_divide = std.min() > _PIXEL_DIVISOR and np.abs(scale).max() < 1 / _PIXEL_DIVISOR
    both_centre = mean.any() and np.allclose(shift, -mean / std, rtol=0.01)
    if both_divide or both_centre:
        raise InputError(
            f"{graph.name}: its first layers already compute x * {scale[0]:.4g} + {shift[0]:.4g}, and the "
            "pre-processing would scale the pixels a second time. Give it mean = [0], with std = [1] if the "
            "model takes pixels from 0 to 255, or std = [255] if from 0 to 1"
        )


def _own_scaling(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The constant scale and shift that the input goes through before anything else reads it."""
    channels = graph.inputs[0].shape[-1]
    scale, shift, users = np.ones(channels), np.zeros(channels), graph.users[graph.inputs[0].name]
    while len(users) == 1 and isinstance(op := users[0].op, ops.ScaleShift):
        scale, shift = scale * op.scale, shift * op.scale + op.shift
        users = graph.users[users[0].name]
    return scale, shift
