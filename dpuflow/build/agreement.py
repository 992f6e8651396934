"""Whether INT8 gives float's answers, with both run as the board's interpreter runs them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from dpuflow_remote import Prediction
from dpuflow_remote.decoders import given_by
from dpuflow_remote.interpreter import Interpreter
from dpuflow_remote.optics import nominal_camera
from dpuflow_remote.segmentation.pasting import full_mask
from faster_coco_eval.core.mask import iou

from dpuflow.build.summary import Agreement, Detections
from dpuflow.images import read_image
from dpuflow.overlap import overlap_of, pixel_counts
from dpuflow.progress import Progress, counted

_IMAGES = 16
_SAME_BOX_IOU = 0.5


def compared_pictures(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: max(len(paths) // _IMAGES, 1)][:_IMAGES]


def compare(
    exact: Interpreter, int8: Interpreter, paths: Sequence[Path], progress: Progress
) -> Agreement | None:
    """None for raw outputs, which hold no answers to compare."""
    kind = given_by(exact.plan)
    if kind == "raw":
        return None
    paths, pairs = compared_pictures(paths), []
    for frame in counted(progress, "Comparing predictions", map(read_image, paths), len(paths)):
        camera = nominal_camera(*frame.shape[1::-1])
        pairs.append((exact.predict(frame, camera), int8.predict(frame, camera)))
    if kind == "classes":
        same = sum(int(expected.labels[0] == given.labels[0]) for expected, given in pairs)
        return Agreement(images=len(paths), same_top1=same)
    if kind == "label_maps":
        counts = np.sum([_pixel_counts(*pair, exact.plan.decode["counts"]) for pair in pairs], axis=0)
        return Agreement(images=len(paths), pixels=overlap_of(counts, exact.classes))
    of_masks = [overlap for pair in pairs for overlap in _mask_overlaps(*pair)]
    overlaps = [overlap for pair in pairs for overlap in matched_overlaps(*pair)]
    detections = Detections(
        in_float=sum(len(expected.boxes) for expected, _ in pairs),
        in_int8=sum(len(given.boxes) for _, given in pairs),
        in_both=len(overlaps),
        mean_iou=round(float(np.mean(overlaps)), 3) if overlaps else None,
        mean_mask_iou=round(float(np.mean(of_masks)), 3) if of_masks else None,
    )
    return Agreement(images=len(paths), detections=detections)


def matched_overlaps(expected: Prediction, given: Prediction) -> Iterator[float]:
    """The IoU of each expected box with the given one of its class that it claims, best score first."""
    return (overlap for _, _, overlap in _matches(expected, given))


def _matches(expected: Prediction, given: Prediction) -> Iterator[tuple[int, int, float]]:
    if not (len(expected.boxes) and len(given.boxes)):
        return
    overlaps = iou(_xywh(expected.boxes), _xywh(given.boxes), [0] * len(given.boxes))
    overlaps = overlaps * (expected.labels[:, None] == given.labels)
    for rank, row in enumerate(overlaps):
        if row.max() >= _SAME_BOX_IOU:
            yield rank, int(row.argmax()), float(row.max())
            overlaps[:, row.argmax()] = 0


def _mask_overlaps(expected: Prediction, given: Prediction) -> Iterator[float]:
    if expected.masks is None or given.masks is None:
        return
    for one, other, _ in _matches(expected, given):
        shape = np.ceil(np.maximum(expected.boxes[one], given.boxes[other])[:1:-1]).astype(int).tolist()
        first = full_mask(expected.masks[one], expected.boxes[one], shape)
        second = full_mask(given.masks[other], given.boxes[other], shape)
        if union := np.count_nonzero(first | second):
            yield np.count_nonzero(first & second) / union


def _pixel_counts(expected: Prediction, given: Prediction, classes: Sequence[int]) -> np.ndarray:
    maps = (np.asarray(own.label_maps) for own in (expected, given))
    return np.hstack([pixel_counts(*own) for own in zip(*maps, classes, strict=True)])


def _xywh(corners: np.ndarray) -> np.ndarray:
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]], dtype=float)
