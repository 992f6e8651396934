"""Whether INT8 gives float's answers, with both run as the board's interpreter runs them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from dpuflow_remote import Prediction
from dpuflow_remote.interpreter import Interpreter
from faster_coco_eval.core.mask import iou

from dpuflow.build.summary import Agreement, Detections
from dpuflow.images import read_image
from dpuflow.progress import Progress

_IMAGES = 16
_SAME_BOX_IOU = 0.5


def compare(
    exact: Interpreter, int8: Interpreter, paths: Sequence[Path], progress: Progress
) -> Agreement | None:
    """None for raw outputs, which hold no answers to compare."""
    kind = exact.plan.kind
    if kind == "raw":
        return None
    paths, pairs = paths[:: max(len(paths) // _IMAGES, 1)][:_IMAGES], []
    for frame in map(read_image, paths):
        pairs.append((exact.predict(frame), int8.predict(frame)))
        progress("Comparing predictions", len(pairs), len(paths))
    if kind == "classes":
        same = sum(int(expected.labels[0] == given.labels[0]) for expected, given in pairs)
        return Agreement(images=len(paths), same_top1=same)
    overlaps = [overlap for pair in pairs for overlap in matched_overlaps(*pair)]
    detections = Detections(
        in_float=sum(len(expected.boxes) for expected, _ in pairs),
        in_int8=sum(len(given.boxes) for _, given in pairs),
        in_both=len(overlaps),
        mean_iou=round(float(np.mean(overlaps)), 3) if overlaps else None,
    )
    return Agreement(images=len(paths), detections=detections)


def matched_overlaps(expected: Prediction, given: Prediction) -> Iterator[float]:
    """The IoU of each expected box with the given one of its class that it claims, best score first."""
    if not (len(expected.boxes) and len(given.boxes)):
        return
    overlaps = iou(_xywh(expected.boxes), _xywh(given.boxes), [0] * len(given.boxes))
    overlaps = overlaps * (expected.labels[:, None] == given.labels)
    for row in overlaps:
        if row.max() >= _SAME_BOX_IOU:
            yield float(row.max())
            overlaps[:, row.argmax()] = 0


def _xywh(corners: np.ndarray) -> np.ndarray:
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]], dtype=float)
