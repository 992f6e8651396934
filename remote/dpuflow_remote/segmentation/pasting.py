"""Takes an object's small mask to the frame's pixels."""

from typing import Sequence, Tuple

import cv2
import numpy as np

Window = Tuple[slice, slice]


def mask_in_window(mask: np.ndarray, box: np.ndarray, shape: Sequence[int]) -> Tuple[Window, np.ndarray]:
    """The part of a frame of `shape` that the box covers, and how likely the object is at its pixels.

    As in torchvision, the mask gains a border of zeros, and the box grows to match, in whole pixels.
    """
    padded = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    centre, half = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2 * np.float32(len(padded) / len(mask))
    left, top, right, bottom = (int(edge) for edge in (*(centre - half), *(centre + half)))
    resized = cv2.resize(padded, (max(right - left + 1, 1), max(bottom - top + 1, 1)))
    inside = resized[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    top, left = max(top, 0), max(left, 0)
    return (slice(top, top + inside.shape[0]), slice(left, left + inside.shape[1])), inside


def full_mask(mask: np.ndarray, box: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """True at the object's pixels, in a frame of `shape` (rows, columns)."""
    window, likely = mask_in_window(mask, box, shape)
    whole = np.zeros(shape[:2], bool)
    whole[window] = likely > 0.5
    return whole
