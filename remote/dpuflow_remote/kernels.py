"""The hot loops of a plan, in NumPy. `native.py` replaces them with C that gives the same numbers."""

from typing import Optional

import numpy as np

from . import fixed
from .boxes import BoxDecoder, Detections, Thresholds
from .operators import spatial
from .plan import Arrays, Plan
from .preprocess import Preprocessor
from .segmentation import sampling
from .segmentation.sampling import Taps


class Kernels:
    name = "numpy"

    def __init__(self, plan: Plan) -> None:
        if "regions" not in plan.preprocess:
            self.preprocess = Preprocessor(plan.preprocess, plan.tensors[plan.preprocess["output"]])
        self._plan = plan
        self._decoder: Optional[BoxDecoder] = None

    def detect(self, values: Arrays, thresholds: Thresholds) -> Detections:
        self._decoder = self._decoder or BoxDecoder(self._plan.decode, self._plan.tensors)
        return self._decoder(values, thresholds)

    def look_up(self, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        return fixed.look_up(table, values)

    def dequantize(self, values: np.ndarray, fix_point: Optional[int]) -> np.ndarray:
        return fixed.dequantize(values, fix_point)

    def softmax(self, logits: np.ndarray, table: Optional[np.ndarray]) -> np.ndarray:
        return fixed.softmax(logits, table)

    def resize_argmax(self, scores: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
        return sampling.resize_argmax(scores, rows, columns)

    def pool_regions(
        self, features: np.ndarray, rows: Taps, columns: Taps, shift: int, to_int8: bool
    ) -> np.ndarray:
        return sampling.pool_regions(features, rows, columns, shift, to_int8)

    def sample_bilinear(self, x: np.ndarray, points: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return spatial.sample_bilinear(x, points, mask)
