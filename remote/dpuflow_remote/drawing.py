"""Draws a prediction on its frame."""

import colorsys
import unicodedata
from typing import Sequence, Tuple

import cv2
import numpy as np

from .prediction import Prediction

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_RATIO = 0.618034


def annotate(frame: np.ndarray, prediction: Prediction, classes: Sequence[str]) -> np.ndarray:
    """A copy of the BGR frame with the boxes, or with a classifier's best classes in the corner."""
    picture = frame.copy()
    scale = max(0.35, max(frame.shape[:2]) / 1400)
    for rank in reversed(range(len(prediction.labels))):
        label = int(prediction.labels[rank])
        colour = _colour(label)
        left, top = 0, round((rank + 1) * 36 * scale)
        if len(prediction.boxes):
            left, top, right, bottom = (round(value) for value in prediction.boxes[rank].tolist())
            cv2.rectangle(picture, (left, top), (right, bottom), colour, max(1, round(3 * scale)))
        # OpenCV's fonts hold ASCII alone.
        name = unicodedata.normalize("NFKD", classes[label]).encode("ascii", "ignore").decode().strip()
        _caption(picture, f"{name or label} {prediction.scores[rank]:.2f}", left, top, colour, scale)
    return picture


def _colour(label: int) -> Tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.65, 1))


def _caption(
    picture: np.ndarray, text: str, left: int, bottom: int, colour: Tuple[int, ...], scale: float
) -> None:
    weight = max(1, round(1.5 * scale))
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, weight)
    left, bottom = max(0, min(left, picture.shape[1] - width)), max(bottom, height + descent + 2)
    cv2.rectangle(picture, (left, bottom - height - descent - 2), (left + width, bottom), colour, cv2.FILLED)
    cv2.putText(picture, text, (left, bottom - descent), _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
