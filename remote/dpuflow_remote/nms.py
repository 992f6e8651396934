"""Non-maximum suppression whose work is bounded by the detections that are wanted."""

from typing import List

import numpy as np

_CHUNK = 192


def suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, nms: float, limit: int) -> np.ndarray:
    """The indices of the best `limit` boxes that no better box of their class overlaps by more than `nms`.

    Of equal scores, the earlier is the better.
    """
    order = np.argsort(-scores, kind="mergesort")
    kept: List[int] = []
    for start in range(0, len(order), _CHUNK):
        chunk = order[start : start + _CHUNK]
        if kept:
            chunk = chunk[~_conflicts(boxes, labels, np.array(kept), chunk, nms).any(axis=0)]
        conflicts = _conflicts(boxes, labels, chunk, chunk, nms)
        beaten = np.zeros(len(chunk), bool)
        for position, index in enumerate(chunk.tolist()):
            if not beaten[position]:
                kept.append(index)
                if len(kept) == limit:
                    return np.array(kept)
                beaten |= conflicts[position]
    return np.array(kept, np.int64)


def _conflicts(
    boxes: np.ndarray, labels: np.ndarray, better: np.ndarray, worse: np.ndarray, nms: float
) -> np.ndarray:
    first, second = boxes[better].T[:, :, np.newaxis], np.ascontiguousarray(boxes[worse].T)
    width = np.maximum(np.minimum(first[2], second[2]) - np.maximum(first[0], second[0]), 0)
    height = np.maximum(np.minimum(first[3], second[3]) - np.maximum(first[1], second[1]), 0)
    shared = width * height
    union = _area(first) + _area(second) - shared
    return (shared > np.float32(nms) * union) & (labels[better][:, np.newaxis] == labels[worse])


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])
