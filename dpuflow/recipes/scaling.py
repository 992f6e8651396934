"""Catches a recipe that scales pixels which the model scales again.

A refusal has no way round it, and a batch norm that was trained on the input looks like any other scaling.
So only the usual normalisations of pictures count as evidence.
"""

import numpy as np

from dpuflow.errors import InputError
from dpuflow.graph import Graph, ops
from dpuflow.model import Preprocessing

_PIXEL_DIVISOR = 32
"""Only pixels from 0 to 255 are divided by more than this."""
_PIXEL_MEANS = (64, 192)
_UNIT_MEANS = (0.38, 0.56)
"""Of pictures from 0 to 1: those of ImageNet, CLIP and CIFAR, and a half."""
_UNIT_STDS = (0.19, 0.51)
_MOVES = ops.Gather | ops.Pad | ops.Reshape | ops.Resize | ops.Slice | ops.SpaceToDepth | ops.Transpose


def refuse_double_scaling(graph: Graph, preprocessing: Preprocessing) -> None:
    scale, shift = _own_scaling(graph)
    if not scale.all():
        return
    own_mean, own_std = -shift / scale, 1 / scale
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    centres, divides = mean.any(), std.min() > _PIXEL_DIVISOR
    centres_pixels = _within(own_mean, _PIXEL_MEANS)
    takes_pixels = centres_pixels or np.abs(own_std).min() > _PIXEL_DIVISOR
    takes_unit = _within(own_mean, _UNIT_MEANS) and _within(own_std, _UNIT_STDS)
    repeats = centres and np.isclose(np.mean(own_mean / own_std), mean.mean() / std.mean(), rtol=0.01)
    if (takes_pixels and divides) or (centres and (centres_pixels or takes_unit)) or repeats:
        fault = "scale the pixels a second time"
    elif takes_unit and not divides:
        fault = "hand them values far above 1"
    else:
        return
    remedy = "std = [1]" if takes_pixels else "std = [255]"
    if not (takes_pixels or takes_unit):
        remedy = "std = [1] if the model takes pixels from 0 to 255, or std = [255] if from 0 to 1"
    raise InputError(
        f"{graph.name}: its first layers already compute (x - {own_mean[0]:z.4g}) / {own_std[0]:.4g}, "
        f"and the pre-processing (pixel - {mean[0]:.4g}) / {std[0]:.4g} would {fault}. "
        f"Under [preprocessing], give mean = [0] and {remedy}"
    )


def _within(values: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= values.min() and values.max() <= bounds[1])


def _own_scaling(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The first constant scale and shift of the input, if nothing but moves of its values come before."""
    scale, shift, users = np.ones(1), np.zeros(1), graph.users[graph.inputs[0].name]
    while len(users) == 1 and isinstance(users[0].op, _MOVES):
        users = graph.users[users[0].name]
    while len(users) == 1 and isinstance(op := users[0].op, ops.ScaleShift):
        scale, shift = scale * op.scale, shift * op.scale + op.shift
        users = graph.users[users[0].name]
    return scale, shift
