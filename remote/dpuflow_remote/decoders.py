"""From the first network's outputs to a prediction. DECODERS has one for each kind of decode step."""

from typing import Callable, Dict

import numpy as np

from .boxes import Thresholds
from .engines.onnx import to_nchw
from .fixed import exponential_table
from .kernels import Kernels
from .plan import Plan
from .pose.pvnet import PvnetDecoder
from .prediction import Prediction, Scene
from .preprocess import boxes_in_frame
from .segmentation import rcnn, semantic

TOP_CLASSES = 5

Decoder = Callable[[Scene, Thresholds], Prediction]


def _boxes(plan: Plan, kernels: Kernels) -> Decoder:
    def decode(scene: Scene, thresholds: Thresholds) -> Prediction:
        boxes, scores, labels = kernels.detect(scene.values, thresholds)
        boxes = boxes_in_frame(boxes, scene.place, scene.frame.shape[1], scene.frame.shape[0])
        return scene.prediction._replace(boxes=boxes, scores=scores, labels=labels)

    return decode


def _classes(plan: Plan, kernels: Kernels) -> Decoder:
    name = plan.decode["inputs"][0]
    fix_point = plan.tensors[name].fix_point
    table = None if fix_point is None else exponential_table(fix_point)

    def decode(scene: Scene, thresholds: Thresholds) -> Prediction:
        raw = scene.values[name].reshape(-1)
        scores = kernels.softmax(raw, table) if plan.decode["softmax"] else kernels.dequantize(raw, fix_point)
        labels = np.argsort(-scores, kind="mergesort")[:TOP_CLASSES]
        return scene.prediction._replace(scores=scores[labels], labels=labels)

    return decode


def _raw(plan: Plan, kernels: Kernels) -> Decoder:
    def decode(scene: Scene, thresholds: Thresholds) -> Prediction:
        outputs = {
            name: to_nchw(kernels.dequantize(scene.values[name], plan.tensors[name].fix_point))
            for name in plan.decode["inputs"]
        }
        return scene.prediction._replace(outputs=outputs)

    return decode


DECODERS: Dict[str, Callable[[Plan, Kernels], Decoder]] = {
    "boxes": _boxes,
    "classes": _classes,
    "raw": _raw,
    "keypoints": PvnetDecoder,
    "label_maps": semantic.label_maps,
    "proposals": rcnn.proposals,
}
