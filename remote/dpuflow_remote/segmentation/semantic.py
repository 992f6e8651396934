"""From maps of class scores to the class of every pixel of the frame."""

from functools import lru_cache
from typing import Callable, Tuple

import numpy as np

from ..boxes import Thresholds
from ..fixed import quantize
from ..kernels import Kernels
from ..plan import Plan
from ..prediction import Prediction, Scene
from .sampling import WEIGHT_BITS, Taps, linear_taps


def label_maps(plan: Plan, kernels: Kernels) -> Callable[[Scene, Thresholds], Prediction]:
    step = plan.decode

    def label_map(name: str, scene: Scene) -> np.ndarray:
        scores, fix_point, place = scene.values[name][0], plan.tensors[name].fix_point, scene.place
        if scores.shape[2] == 1:
            level = quantize(np.full(scores.shape, step["threshold"], np.float32), fix_point)
            scores = np.concatenate((level, scores), axis=2)
        spans = ((place.top, place.height), (place.left, place.width))
        rows, columns = (
            _taps(*axis, step["align_corners"], fix_point is not None)
            for axis in zip(scene.frame.shape, spans, step["size"][::-1], scores.shape)
        )
        return kernels.resize_argmax(scores, rows, columns)

    def decode(scene: Scene, thresholds: Thresholds) -> Prediction:
        return scene.prediction._replace(
            label_maps=np.stack([label_map(name, scene) for name in step["inputs"]])
        )

    return decode


@lru_cache(maxsize=32)
def _taps(
    pixels: int, span: Tuple[int, int], extent: int, cells: int, align_corners: bool, whole: bool
) -> Taps:
    """The frame's `pixels` lie at `span` in the network's `extent`, over which a map has `cells`."""
    centres = span[0] + (np.arange(pixels) + 0.5) * span[1] / pixels
    positions = centres * cells / extent - 0.5
    if align_corners:
        positions = (centres - 0.5) * (cells - 1) / max(extent - 1, 1)
    return linear_taps(positions, np.array(cells), 1 << WEIGHT_BITS, whole)
