"""A calibrated camera, in OpenCV's model."""

from typing import NamedTuple, Optional, Tuple

import cv2
import numpy as np

from .errors import RunError

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}


class Camera(NamedTuple):
    matrix: np.ndarray
    """3x3, in pixels. The middle of the first pixel is at (0, 0)."""
    distortion: Optional[np.ndarray] = None
    size: Optional[Tuple[int, int]] = None
    """The width and height of the frames that it was calibrated on."""


def pinhole_camera(fx: float, fy: float, cx: float, cy: float) -> Camera:
    return Camera(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float))


def nominal_camera(width: int, height: int) -> Camera:
    """A lens of about 58 degrees, for work whose poses nobody reads, and for rendering."""
    focal = 0.9 * max(width, height)
    return pinhole_camera(focal, focal, (width - 1) / 2, (height - 1) / 2)._replace(size=(width, height))


def project(points: np.ndarray, pose: np.ndarray, camera: Camera) -> np.ndarray:
    """The pixels at which the camera sees a mesh's points."""
    seen = points @ pose[:, :3].T + pose[:, 3]
    matrix, still = np.asarray(camera.matrix, float), np.zeros(3)
    return cv2.projectPoints(seen, still, still, matrix, camera.distortion)[0].reshape(-1, 2)


def projected_box(points: np.ndarray, pose: np.ndarray, camera: Camera, frame: np.ndarray) -> np.ndarray:
    """As a detector's: cut off at the frame, and measured from the corner of its first pixel."""
    pixels = (project(points, pose, camera) + 0.5).clip(0, frame.shape[1::-1])
    return np.concatenate([pixels.min(axis=0), pixels.max(axis=0)])


def checked_camera(camera: Optional[Camera], frame: np.ndarray) -> Camera:
    if camera is None:
        raise RunError("a pose needs the camera's intrinsics: give predict() or the Model a Camera")
    height, width = frame.shape[:2]
    if camera.size and tuple(camera.size) != (width, height):
        raise RunError(
            f"the camera was calibrated at {camera.size[0]}x{camera.size[1]}, and the frame is "
            f"{width}x{height}. Give the intrinsics for that size"
        )
    return camera
