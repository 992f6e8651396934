"""A calibrated camera, in OpenCV's model."""

from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np


class Camera(NamedTuple):
    matrix: np.ndarray
    """3x3, in pixels. The middle of the first pixel is at (0, 0)."""
    distortion: Optional[np.ndarray] = None
    size: Optional[Tuple[int, int]] = None
    """The width and height of the frames that it was calibrated on."""


def nominal_camera(width: int, height: int) -> Camera:
    """A lens of about 58 degrees, for work whose poses nobody reads, and for rendering."""
    focal = 0.9 * max(width, height)
    matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return Camera(matrix, None, (width, height))


def project(points: np.ndarray, pose: np.ndarray, camera: Camera) -> np.ndarray:
    """The pixels at which the camera sees a mesh's points."""
    seen = points @ pose[:, :3].T + pose[:, 3]
    matrix, still = np.asarray(camera.matrix, float), np.zeros(3)
    return cv2.projectPoints(seen, still, still, matrix, camera.distortion)[0].reshape(-1, 2)
